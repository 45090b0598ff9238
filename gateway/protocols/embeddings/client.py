"""A task as an embeddings request, and the upstream's answer as vectors."""

import struct
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from gateway.core.backend import Embeddings
from gateway.core.events import Usage
from gateway.core.turn import EmbeddingTask
from gateway.protocols.client import Dialect, Request, make_request, upstream_error
from gateway.protocols.upstream_errors import upstream_fault

_Float32 = Annotated[float, Meta(ge=-3.4e38, le=3.4e38)]


class _Row(Struct):
    embedding: list[_Float32] | bytes  # bytes are read from base64
    index: int = 0


class _EmbeddingsUsage(Struct):
    prompt_tokens: int | None = None
    total_tokens: int | None = None


class _EmbeddingsAnswer(Struct):
    data: list[_Row] | None = None
    usage: _EmbeddingsUsage | None = None


_decode = msgspec.json.Decoder(_EmbeddingsAnswer).decode


def request(task: EmbeddingTask, dialect: Dialect) -> Request:
    body: dict[str, Any] = {"model": task.model, "dimensions": task.dimensions}
    body |= {"messages": task.messages} if task.messages else {"input": task.inputs}
    body["encoding_format"] = getattr(task.wire, "encoding_format", None)
    return make_request("/embeddings", body, task, dialect)


def read(body: bytes) -> Embeddings:
    answer = _decode(body)
    if answer.data is None:
        raise upstream_error(body)
    rows = sorted(answer.data, key=lambda row: row.index)
    counts = answer.usage or _EmbeddingsUsage()
    usage = Usage(counts.prompt_tokens or counts.total_tokens or 0)
    return Embeddings([_numbers(row.embedding) for row in rows], usage)


def _numbers(embedding: list[float] | bytes) -> Sequence[float]:
    if isinstance(embedding, list):
        return embedding
    if len(embedding) % 4:
        raise upstream_fault("The upstream's embedding is not float32.")
    return struct.unpack(f"<{len(embedding) // 4}f", embedding)
