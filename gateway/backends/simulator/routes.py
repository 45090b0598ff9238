"""The simulator's answers on a model server's rarer routes."""

import io
import time
import wave
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from time import monotonic
from typing import Any
from zlib import crc32

from msgspec import Struct

from gateway.backends.simulator.media import sides_of
from gateway.backends.simulator.pacing import Engine
from gateway.backends.simulator.threads import SMALL, compute
from gateway.backends.simulator.videos import FRAMES_PER_SECOND, MAX_SECONDS, VideoJob
from gateway.core.backend import Backend, Drawing, Payload, Plan
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.turn import ImageTask, RouteTask, Turn, Upload
from gateway.fields.output import text_in
from gateway.protocols.images import server as images
from gateway.protocols.model_server.server import as_list
from gateway.protocols.wire import data_frame, encode
from gateway.tokens import Tokenizer, count_prompt, prompt_tokens

Answer = AsyncGenerator[Payload | Usage, None]

MAX_PASSAGES = 10_000
MAX_SPEECH_CHARACTERS = 4096
AUDIO_BYTES_PER_TOKEN = 10_000  # three tokens for a second of 16 kHz WAV
SAMPLES_PER_CHARACTER = 1600  # 15 characters a second, at 24 kHz

_EVENTS = "text/event-stream"
_MODERATION_CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit", "illicit/violent"),
    *("self-harm", "self-harm/intent", "self-harm/instructions", "sexual", "sexual/minors"),
    *("violence", "violence/graphic"),
)


class SimulatedRoutes(Struct):
    model: Backend  # the simulator, for the text and the pictures
    engine: Engine
    tokenizer: Tokenizer
    fail_by_chance: Callable[[], None]

    def plan(self, task: RouteTask) -> Plan:
        answer, honours = _ANSWERS[task.protocol]
        ignored = dict.fromkeys([name for name in task.fields if name not in honours.split()], "ignored")
        return Plan(task, partial(answer, self), ignored)

    async def rerank(self, task: RouteTask, ctx: Context) -> Answer:
        fields = task.fields
        if ("texts" in fields) == ("documents" in fields):
            raise GatewayError("Send either 'documents' or 'texts'.", param="documents")
        ranked, usage = await self._rank(task)
        ranked, passages = ranked[: fields.get("top_n") or None], task.inputs[1:]
        if "texts" in fields:
            with_text = fields.get("return_text")
            yield _json(
                [{"index": i, "score": s} | ({"text": passages[i]} if with_text else {}) for i, s in ranked]
            )
        else:
            results: list[dict[str, Any]] = [{"index": i, "relevance_score": score} for i, score in ranked]
            for result in results if fields.get("return_documents") else ():
                result["document"] = {"text": passages[result["index"]]}
            yield _json(
                {"id": ctx.id, "model": ctx.request.model, "results": results, "usage": _counts(usage)}
            )
        yield usage

    async def ranking(self, task: RouteTask, ctx: Context) -> Answer:
        ranked, usage = await self._rank(task)
        # NIM names the score `logit`, and AIPerf's mock `relevance_score`.
        rankings = [{"index": index, "logit": score, "relevance_score": score} for index, score in ranked]
        yield _json({"id": ctx.id, "model": ctx.request.model, "rankings": rankings, "usage": _counts(usage)})
        yield usage

    async def moderate(self, task: RouteTask, ctx: Context) -> Answer:
        """Nothing is flagged. A list of texts has a result for each, and a list of parts has one."""
        arrived, options, given = monotonic(), self.engine.options, as_list(task.fields["input"])
        count = _checked_count(len(given) if all(isinstance(each, str) for each in given) else 1, "input")
        usage = await self._read(
            task, arrived, options.embedding_base_latency + options.embedding_per_input_latency * count
        )
        result = {
            "flagged": False,
            "categories": dict.fromkeys(_MODERATION_CATEGORIES, False),
            "category_scores": dict.fromkeys(_MODERATION_CATEGORIES, 0.0),
            "category_applied_input_types": {name: ["text"] for name in _MODERATION_CATEGORIES},
        }
        yield _json({"id": ctx.id, "model": ctx.request.model, "results": [result] * count})
        yield usage

    async def retrieve_images(self, task: RouteTask, ctx: Context) -> Answer:
        arrived, options = monotonic(), self.engine.options
        urls = [str(each.get("url", "")) for each in task.fields["input"]]
        ms = options.image_retrieval_per_image_latency * _checked_count(len(urls), "input")
        usage = await self._read(task, arrived, options.image_retrieval_base_latency + ms)
        data = [
            {"index": index, "bounding_boxes": {"table": [_box_in(url)]}} for index, url in enumerate(urls)
        ]
        yield _json({"data": data, "usage": {"images_size_mb": sum(map(len, urls)) * 3 / 4 / 2**20}})
        yield usage

    async def transcribe(self, task: RouteTask, ctx: Context) -> Answer:
        audio = task.fields["file"]
        if not (isinstance(audio, Upload) and audio.size):
            raise GatewayError("'file' must be one uploaded file that is not empty.", param="file")
        form = _one_of(task, "response_format", "json", "text")
        length = {"min_tokens": audio.size // AUDIO_BYTES_PER_TOKEN + 1}
        turn = Turn(model=task.model, prompt="".join(task.inputs), seed=audio.checksum, extra=length)
        pieces: list[str] = []
        usage = Usage()
        async with aclosing(self._write(turn, ctx)) as events:
            async for event in events:
                if isinstance(event, Usage):
                    usage += event
                    yield event
                    continue
                pieces.append(event)
                if task.stream:
                    yield Payload(_EVENTS, data_frame({"type": "transcript.text.delta", "delta": event}))
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        text = "".join(pieces)
        whole = {"text": text, "usage": {"type": "tokens", **counts, "total_tokens": usage.total_tokens}}
        if task.stream:
            yield Payload(_EVENTS, data_frame({"type": "transcript.text.done", **whole}))
        else:
            yield (
                _json(whole) if form == "json" else Payload("text/plain; charset=utf-8", text.encode(), True)
            )

    async def speak(self, task: RouteTask, ctx: Context) -> Answer:
        """Silence, as long as the text would take to say."""
        arrived, [text] = monotonic(), task.inputs
        form = _one_of(task, "response_format", "wav", "pcm")
        _one_of(task, "stream_format", "audio")
        if not 0 < len(text) <= MAX_SPEECH_CHARACTERS:
            raise GatewayError(f"'input' must have 1 to {MAX_SPEECH_CHARACTERS} characters.", param="input")
        usage = await self._read(task, arrived, self.engine.options.ttft)
        samples = bytes(2 * SAMPLES_PER_CHARACTER * len(text))
        yield Payload(f"audio/{form}", _wav_of(samples) if form == "wav" else samples, is_whole=True)
        yield usage

    async def edit_image(self, task: RouteTask, ctx: Context) -> Answer:
        fields = task.fields
        if not (
            pictures := [each for name in ("image", "images", "url") for each in as_list(fields.get(name))]
        ):
            raise GatewayError("Missing required parameter: 'image'.", param="image")
        _one_of(task, "response_format", "b64_json")
        settings = {
            name: fields[name] for name in ("n", "size", "output_format", "partial_images") if name in fields
        }
        seed = crc32(str([each.checksum if isinstance(each, Upload) else each for each in pictures]).encode())
        drawing = ImageTask(
            model=task.model, stream=task.stream, prompt=fields["prompt"], seed=seed, **settings
        )
        usage = Usage()

        async def drawings() -> AsyncGenerator[Drawing | Usage, None]:
            nonlocal usage
            async with aclosing(self.model.draw(drawing, ctx)) as events:
                async for event in events:
                    usage = event if isinstance(event, Usage) else usage
                    yield event

        if task.stream:
            async with aclosing(images.frames(drawing, drawings())) as frames:
                async for frame in frames:  # an edit's events differ from a generation's only in their names
                    yield Payload(_EVENTS, frame.replace(b"image_generation.", b"image_edit.", 2))
        else:
            yield Payload("application/json", await images.body(drawings()), is_whole=True)
        yield usage

    async def start_video(self, task: RouteTask, ctx: Context) -> Answer:
        """Each frame takes the time of one token."""
        options, seconds = self.engine.options, str(task.fields.get("seconds", 4))
        if not (seconds.isdecimal() and len(seconds) < 5 and 1 <= int(seconds) <= MAX_SECONDS):
            raise GatewayError(f"'seconds' must be a whole number from 1 to {MAX_SECONDS}.", param="seconds")
        width, height = sides_of(task.fields.get("size", "720x1280"))
        usage = await self._read(task, monotonic(), 0)
        ms = 0 if options.fast else options.ttft + options.itl * (FRAMES_PER_SECOND * int(seconds) - 1)
        now, seed = time.time(), crc32(task.fields["prompt"].encode())
        job = VideoJob(ctx.request.model[:256], seed, int(seconds), width, height, now, now + ms / 1000)
        yield _json(job.to_wire(await job.to_id(ctx.sealer, ctx.tenant)))
        yield usage

    async def answer_with_sources(self, task: RouteTask, ctx: Context) -> Answer:
        turn = Turn(model=task.model, prompt=" ".join(task.inputs), extra=task.extra)
        pieces = []
        async with aclosing(self._write(turn, ctx)) as events:
            async for event in events:
                if isinstance(event, Usage):
                    yield event
                else:
                    pieces.append(event)
        sources = [
            {"id": f"doc_{crc32(query.encode()):08x}", "title": f"Document {number}", "score": _score(query)}
            for number, query in enumerate(task.inputs[:3], 1)
        ]
        echoed = {"filters": task.fields.get("filters", {}), "inference_model": ctx.request.model}
        yield _json({"content": "".join(pieces), "sources": sources, **echoed})

    async def tokenize(self, task: RouteTask, ctx: Context) -> Answer:
        given = [value for name, value in task.fields.items() if name != "tools"]
        if len(given) != 1 or (isinstance(given[0], list) and "messages" not in task.fields):
            raise GatewayError("Send 'messages', or one text in 'prompt' or 'content'.", param="prompt")
        tokens = await compute(partial(prompt_tokens, task, self.tokenizer), _is_heavy(task))
        yield _json({"count": len(tokens), "tokens": tokens})
        yield Usage()

    async def detokenize(self, task: RouteTask, ctx: Context) -> Answer:
        tokens, size = task.fields["tokens"], self.tokenizer.vocab_size
        if not all(isinstance(token, int) and 0 <= token < size for token in tokens):
            raise GatewayError(f"'tokens' must be a list of ids from 0 to {size - 1}.", param="tokens")
        text = await compute(partial(self.tokenizer.decode, tokens), len(tokens) > SMALL)
        yield _json({"prompt": text, "content": text})  # vLLM's name, and llama.cpp's
        yield Usage()

    async def _rank(self, task: RouteTask) -> tuple[list[tuple[int, float]], Usage]:
        """Each passage's index and score, the best first."""
        arrived, options, (query, *passages) = monotonic(), self.engine.options, task.inputs
        name = next(name for name in ("documents", "texts", "passages") if name in task.fields)
        ms = options.ranking_per_passage_latency * _checked_count(len(passages), name)
        usage = await self._read(task, arrived, options.ranking_base_latency + ms)
        asked = crc32(query.encode())
        scores = [_score(passage, asked) for passage in passages]
        return sorted(enumerate(scores), key=lambda pair: -pair[1]), usage

    async def _read(self, task: RouteTask, arrived: float, ms: float) -> Usage:
        """Take this long over the task's input."""
        self.fail_by_chance()
        tokens = await compute(partial(count_prompt, task, self.tokenizer), _is_heavy(task))
        await self.engine.process(arrived, tokens, ms)
        return Usage(tokens)

    async def _write(self, turn: Turn, ctx: Context) -> AsyncGenerator[str | Usage, None]:
        """The text of the simulator's answer, without the space with which it continues a prompt."""
        is_first = True
        async with aclosing(self.model.generate(turn, ctx)) as events:
            async for event in events:
                if isinstance(event, Usage):
                    yield event
                elif text := text_in(event):
                    yield text.removeprefix(" ") if is_first else text
                    is_first = False


# By protocol: the answer, and the fields that shape it. The route's other fields are named as ignored.
_ANSWERS: dict[str, tuple[Callable[[SimulatedRoutes, RouteTask, Context], Answer], str]] = {
    "rerank": (SimulatedRoutes.rerank, "query documents texts top_n return_documents return_text"),
    "ranking": (SimulatedRoutes.ranking, "query passages"),
    "moderation": (SimulatedRoutes.moderate, "input"),
    "image_retrieval": (SimulatedRoutes.retrieve_images, "input"),
    "transcription": (SimulatedRoutes.transcribe, "file prompt response_format stream"),
    "speech": (SimulatedRoutes.speak, "input response_format stream_format"),
    "image_edit": (
        SimulatedRoutes.edit_image,
        "prompt image images url n size response_format output_format stream partial_images",
    ),
    "video": (SimulatedRoutes.start_video, "prompt seconds size"),
    "rag": (SimulatedRoutes.answer_with_sources, "query filters"),
    "tokenize": (SimulatedRoutes.tokenize, "prompt messages content inputs"),
    "detokenize": (SimulatedRoutes.detokenize, "tokens"),
}


def _json(value: Any) -> Payload:
    return Payload("application/json", encode(value), is_whole=True)


def _counts(usage: Usage) -> dict[str, int]:
    return {"prompt_tokens": usage.input_tokens, "total_tokens": usage.total_tokens}


def _is_heavy(task: RouteTask) -> bool:
    return sum(map(len, task.inputs)) > SMALL


def _checked_count(count: int, param: str) -> int:
    if not 1 <= count <= MAX_PASSAGES:
        raise GatewayError(f"'{param}' must have 1 to {MAX_PASSAGES} elements.", param=param)
    return count


def _one_of(task: RouteTask, name: str, *choices: str) -> str:
    """The field's value. The first choice is the default."""
    value: str = task.fields.get(name, choices[0])
    if value not in choices:
        raise GatewayError(
            f"With the simulator, '{name}' must be {' or '.join(map(repr, choices))}.", param=name
        )
    return value


def _score(text: str, seed: int = 0) -> float:
    return round(crc32(text.encode(), seed) / 2**32, 6)


def _box_in(url: str) -> dict[str, float]:
    x, y = _score(url, 1) / 2, _score(url, 2) / 2
    return {"x_min": x, "y_min": y, "x_max": x + 0.5, "y_max": y + 0.5, "confidence": _score(url)}


def _wav_of(samples: bytes) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()
