"""An embeddings request as a task, and its answer."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Raw

from gateway.core.backend import Embeddings
from gateway.core.turn import EmbeddingTask
from gateway.models import embeddings as wire
from gateway.protocols.completions.request import batch_of
from gateway.protocols.wire import encode, unmapped_fields, with_native

PROTOCOL = "embeddings"
MAX_INPUTS = 2048


def to_task(request: wire.CreateEmbedding, extra: dict[str, Any]) -> EmbeddingTask:
    return EmbeddingTask(
        protocol=PROTOCOL,
        model=request.model or "",
        wire=request,
        extra=extra,
        other=unmapped_fields(request, ("model", "input", "encoding_format", "dimensions")),
        inputs=batch_of(request.input, "input", MAX_INPUTS),
        dimensions=request.dimensions,
    )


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
