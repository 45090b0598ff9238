"""A message's content, between the wire and the core."""

from collections.abc import Sequence
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.items import Audio, File, Image, Logprob, OpaquePart, Part, Refusal, Text, text_of
from gateway.models import chat as wire
from gateway.protocols.choices import PROTOCOL
from gateway.protocols.wire import file_url, with_native


def parts_from_wire(content: str | Sequence[wire.Part | wire.RefusalPart] | None) -> list[Part]:
    if isinstance(content, str):
        return [Text(content)]
    return [_part_from_wire(part) for part in content or ()]


def _part_from_wire(part: wire.Part | wire.RefusalPart | dict[str, Any]) -> Part:
    core: Part
    match part:
        case wire.TextPart():
            core = Text(part.text)
        case wire.RefusalPart():
            return Refusal(part.refusal)
        case wire.ImagePart():
            core = Image(part.image_url.url, detail=part.image_url.detail)
        case wire.AudioPart():
            core = Audio(part.input_audio.data, part.input_audio.format)
        case wire.FilePart(file=file):
            if not (file.file_data or file.file_id):
                raise GatewayError("A file part needs 'file_data' or 'file_id'.", param="messages")
            url = file_url(file.file_data, file.filename) if file.file_data else None
            core = File(url, file.file_id, file.filename)
        case dict():
            return OpaquePart(native={PROTOCOL: part})
    if part.prompt_cache_breakpoint is not None:
        core.native = {PROTOCOL: {"prompt_cache_breakpoint": part.prompt_cache_breakpoint}}
    return core


def part_to_wire(part: Part) -> Any:
    struct: wire.Part
    match part:
        case Image(url=str(url)):
            detail: Any = part.detail
            struct = wire.ImagePart(image_url=wire.ImageUrl(url=url, detail=detail))
        case Audio():
            struct = wire.AudioPart(input_audio=wire.InputAudio(data=part.data, format=part.format))
        case File(url=None):
            struct = wire.FilePart(file=wire.InputFile(file_id=part.file_id, filename=part.name))
        case File(url=str(url)) if url.startswith("data:"):
            struct = wire.FilePart(file=wire.InputFile(file_data=url, filename=part.name or "file"))
        case Image() | File():
            what = "an image by its file id" if isinstance(part, Image) else "a file by its URL"
            raise GatewayError(f"This model cannot be given {what}. Send the content inline.", param="input")
        case OpaquePart() if whole := part.native_to(PROTOCOL):
            return whole
        case _:
            struct = wire.TextPart(text=text_of([part]))
    return with_native(PROTOCOL, struct, part)


def logprobs_to_wire(logprobs: list[Logprob] | None) -> wire.Logprobs | None:
    def fields(p: Logprob) -> dict[str, Any]:
        return {"token": p.token, "logprob": p.logprob, "bytes": p.bytes or list(p.token.encode())}

    if not logprobs:
        return None
    return wire.Logprobs(
        content=[
            wire.Logprob(**fields(p), top_logprobs=[wire.TopLogprob(**fields(t)) for t in p.top])
            for p in logprobs
        ]
    )
