"""An embeddings request as a task, and its answer."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Raw

from gateway.core.backend import Embeddings
from gateway.core.errors import GatewayError
from gateway.core.turn import EmbeddingTask, Turn
from gateway.models import embeddings as wire
from gateway.protocols.completions.request import batch_of
from gateway.protocols.wire import encode, parse, unmapped_fields, with_native

PROTOCOL = "embeddings"
MAX_INPUTS = 2048


def to_task(
    request: wire.CreateEmbedding, extra: dict[str, Any], text_of: Callable[[Turn], str]
) -> EmbeddingTask:
    """`text_of` spells a conversation as the text that is counted."""
    if request.messages is None:
        if request.input is None:
            raise GatewayError("Missing required parameter: 'input'.", param="input")
        inputs = batch_of(request.input, "input", MAX_INPUTS)
    elif request.input is None:
        inputs = [text_of(_conversation(request.messages))]
    else:
        raise GatewayError("Send 'input' or 'messages', not both.", param="messages")
    if extra.get("stream") is False:  # Chat clients send it, and it asks for nothing
        del extra["stream"]
    return EmbeddingTask(
        protocol=PROTOCOL,
        model=request.model or "",
        wire=request,
        extra=extra,
        other=unmapped_fields(request, ("model", "input", "messages", "encoding_format", "dimensions")),
        inputs=inputs,
        messages=request.messages,
        dimensions=request.dimensions,
    )


def _conversation(messages: list[dict[str, Any]]) -> Turn:
    from gateway.protocols.chat.front import CHAT
    from gateway.protocols.chat.request import to_turn

    return to_turn(*parse(encode({"messages": messages}), CHAT.body_type))


def entries(task: EmbeddingTask, result: Embeddings) -> Iterator[Raw]:
    """Each vector's JSON. All of a large answer at once would take a second."""
    form: Any = _packed if task.wire.encoding_format == "base64" else list
    for index, vector in enumerate(result.vectors):
        yield Raw(encode(wire.Embedding(index=index, embedding=form(vector))))


def body(task: EmbeddingTask, result: Embeddings, data: list[Any]) -> bytes:
    """`data` is the `entries`."""
    tokens = result.usage.input_tokens
    usage = with_native(PROTOCOL, wire.Usage(prompt_tokens=tokens, total_tokens=tokens), result.usage)
    return encode(wire.EmbeddingList(model=task.model, data=data, usage=usage))


def _packed(vector: Sequence[float]) -> bytes:
    """The JSON encoder writes bytes as base64."""
    return struct.pack(f"<{len(vector)}f", *vector)
