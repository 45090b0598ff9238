"""An image request as a task, and its answer: whole, or as events."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from gateway.core.backend import Drawing
from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.turn import ImageTask
from gateway.models import images as wire
from gateway.protocols.errors import openai_error
from gateway.protocols.upstream_errors import upstream_fault
from gateway.protocols.wire import data_frame, encode, event_frame, unmapped_fields

PROTOCOL = "images"

Drawings = AsyncGenerator[Drawing | Usage, None]

_TRANSLATED = ("model", "prompt", "n", "size", "output_format", "stream", "partial_images")

# All that the protocol's answers can name, though its requests can name more.
_SIZES = ("1024x1024", "1024x1536", "1536x1024")
_QUALITIES = ("low", "medium", "high")


def to_task(request: wire.CreateImage, extra: dict[str, Any]) -> ImageTask:
    if not request.prompt:
        raise GatewayError("'prompt' cannot be empty.", param="prompt")
    if request.partial_images and not request.stream:
        raise GatewayError("'partial_images' needs 'stream' to be true.", param="partial_images")
    return ImageTask(
        protocol=PROTOCOL,
        model=request.model or "",
        stream=bool(request.stream),
        wire=request,
        extra=extra,
        other=unmapped_fields(request, _TRANSLATED),
        prompt=request.prompt,
        n=request.n or 1,
        size=request.size,
        output_format=request.output_format,
        partial_images=request.partial_images or 0,
    )


async def body(drawings: Drawings) -> bytes:
    finished: list[Drawing] = []
    usage = Usage()
    async with aclosing(drawings):
        async for event in drawings:
            if isinstance(event, Usage):
                usage += event
            elif event.partial_index is None:
                finished.append(event)
    if not finished:
        raise _no_image()
    answer = wire.ImagesResponse(
        created=int(time.time()),
        data=[wire.Image(b64_json=each.data, revised_prompt=each.revised_prompt) for each in finished],
        size=finished[0].size if finished[0].size in _SIZES else None,
        output_format=finished[0].format,
        usage=_usage_to_wire(usage) if usage.total_tokens else None,
    )
    return encode(answer)


async def frames(task: ImageTask, drawings: Drawings) -> AsyncGenerator[bytes, None]:
    """A finished image waits for the next event, since the last one carries the usage."""
    held: Drawing | None = None
    usage = Usage()
    drew = False
    async with aclosing(drawings):
        async for event in drawings:
            if isinstance(event, Usage):
                usage += event
                continue
            if held:
                yield _frame(task, held, wire.ImageCompleted, usage=_usage_to_wire(usage))
                held, usage = None, Usage()
            if event.partial_index is None:
                held, drew = event, True
            else:
                yield _frame(task, event, wire.PartialImage, partial_image_index=event.partial_index)
    if held:
        yield _frame(task, held, wire.ImageCompleted, usage=_usage_to_wire(usage))
    elif not drew:
        raise _no_image()


def error_frame(error: GatewayError) -> bytes:
    return b"event: error\n" + data_frame({"type": "error"} | openai_error(error)[1])


def _frame(task: ImageTask, drawing: Drawing, event: Any, **fields: Any) -> bytes:
    quality = task.other.get("quality")
    return event_frame(
        event(
            b64_json=drawing.data,
            created_at=int(time.time()),
            size=drawing.size if drawing.size in _SIZES else "auto",
            output_format=drawing.format,
            quality=quality if quality in _QUALITIES else "auto",
            background=task.other.get("background", "auto"),
            **fields,
        )
    )


def _usage_to_wire(usage: Usage) -> wire.Usage:
    return wire.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        input_tokens_details=wire.TokensDetails(text_tokens=usage.input_tokens),
    )


def _no_image() -> GatewayError:
    return upstream_fault("The model made no image.")
