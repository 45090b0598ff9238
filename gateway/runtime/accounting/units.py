"""What a request that is no turn uses beside tokens, as far as the request itself tells."""

import io
import wave
from contextlib import suppress

from gateway.core.prices import Units
from gateway.core.turn import ImageTask, RouteTask, Upload

COMPRESSED_BYTES_PER_SECOND = 16_000  # 128 kbit/s
MIN_WAV_BYTES_PER_SECOND = 8000  # a telephone's, so that a wrong header does not use a budget up


async def estimate_units(task: RouteTask | ImageTask) -> Units:
    if isinstance(task, ImageTask):
        return Units(images=task.n)
    if task.protocol == "image_edit":
        return Units(images=task.fields.get("n") or 1)
    if task.protocol == "transcription" and isinstance(audio := task.fields.get("file"), Upload):
        return Units(audio_seconds=audio.size / await _bytes_per_second(audio))
    if task.protocol == "speech":
        return Units(characters=sum(map(len, task.inputs)))
    return Units(searches=int(task.protocol in ("rerank", "ranking")))


async def _bytes_per_second(audio: Upload) -> int:
    start = await anext(audio.chunks(), b"")
    with suppress(wave.Error, EOFError, RuntimeError), wave.open(io.BytesIO(start)) as file:
        rate: int = file.getframerate() * file.getnchannels() * file.getsampwidth()
        return max(rate, MIN_WAV_BYTES_PER_SECOND)
    return COMPRESSED_BYTES_PER_SECOND
