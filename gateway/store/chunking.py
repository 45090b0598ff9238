"""Cuts a large request into chunks, so that what a client sends again is stored once.

An input's chunk is a run of whole items. Where it ends depends on the items' content and not on their
positions, so two histories that share a stretch soon cut it at the same places. A template's chunk is one
large field, such as its tools. A response's column then holds a `ChunkedInput` or a `ChunkedTemplate`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.ids import item_id, response_of
from gateway.core.items import Item, id_prefix
from gateway.store.database import stored_decoder

# About the bytes of a chunk. Large ones need few rows. What is left after the last of them is cut into small
# ones, since the rest after those is stored anew with each response.
CHUNK_BYTES = (65_536, 8192)
MIN_BYTES = 4096  # of an input or a template that is worth cutting
MIN_FIELD_BYTES = 512
_SAMPLE_BYTES = 128  # at an item's end, which decide whether a chunk ends there

_encode = msgspec.json.Encoder().encode


class Chunk(NamedTuple):
    hash: str
    data: bytes  # JSON: items with commas between them, or one value
    item_ids: Sequence[str] = ()  # that the client chose


class ChunkedInput(Struct):
    """Its items lack the ids that were made from the response's key, which differ in each request."""

    key: str
    chunks: list[str]
    rest: list[Item]


class ChunkedTemplate(Struct, array_like=True):
    fields: dict[str, Any]  # with None for each large one, which keeps its place
    chunks: dict[str, str]  # by field


StoredInput = list[Item] | ChunkedInput
StoredTemplate = dict[str, Any] | ChunkedTemplate

_decode_items = stored_decoder(list[Item])


def split_input(response_id: str, items: list[Item]) -> tuple[str, list[Chunk], list[Item]]:
    """The column's text, the chunks, and the items that are in no chunk."""
    key = response_id.removeprefix("resp_")
    # Those ids need no index, as long as they lead to their response.
    bare = _without_made_ids(key, items) if response_of(item_id("", key, 0)) == response_id else items
    encoded = list(map(_encode, bare))
    chunks, start = [], 0
    if sum(map(len, encoded)) >= MIN_BYTES:
        for size in CHUNK_BYTES:
            for end in _chunk_ends(encoded, start, size):
                ids = [item.id for item in bare[start:end] if item.id]
                chunks.append(_chunk(b",".join(encoded[start:end]), ids))
                start = end
    column = ChunkedInput(key, [chunk.hash for chunk in chunks], bare[start:]) if chunks else items
    return _encode(column).decode(), chunks, items[start:]


def join_input(stored: StoredInput, data: Mapping[str, bytes]) -> list[Item]:
    if isinstance(stored, list):
        return stored
    items = _decode_items(b"[%b]" % b",".join([data[hash] for hash in stored.chunks])) + stored.rest
    for number, item in enumerate([item for item in items if item.id is None]):
        item.id = item_id(id_prefix(item), stored.key, number)
    return items


def split_template(template: dict[str, Any]) -> tuple[str, list[Chunk]]:
    if len(whole := _encode(template)) < MIN_BYTES:
        return whole.decode(), []
    encoded = {name: _encode(value) for name, value in template.items()}
    chunks = {name: _chunk(data) for name, data in encoded.items() if len(data) >= MIN_FIELD_BYTES}
    column = ChunkedTemplate(template | dict.fromkeys(chunks), {name: c.hash for name, c in chunks.items()})
    return _encode(column).decode(), list(chunks.values())


def join_template(stored: StoredTemplate, data: Mapping[str, bytes]) -> dict[str, Any]:
    if isinstance(stored, dict):
        return stored
    return stored.fields | {name: msgspec.json.decode(data[hash]) for name, hash in stored.chunks.items()}


def hashes_in(column: StoredInput | StoredTemplate) -> Iterable[str]:
    if isinstance(column, ChunkedTemplate):
        return column.chunks.values()
    return column.chunks if isinstance(column, ChunkedInput) else ()


def _chunk(data: bytes, item_ids: Sequence[str] = ()) -> Chunk:
    return Chunk(sha256(data).hexdigest()[:40], data, item_ids)


def _without_made_ids(key: str, items: list[Item]) -> list[Item]:
    """Only an id that `join_input` will make again is left out."""
    bare, number = [], 0
    for item in items:
        if item.id == item_id(id_prefix(item), key, number):
            item, number = replace(item, id=None), number + 1
        bare.append(item)
    return bare


def _chunk_ends(encoded: list[bytes], start: int, size: int) -> Iterator[int]:
    """Past half the size, each byte has the same chance to end a chunk. A large item is one by itself."""
    half, total = size // 2, 0
    for index in range(start, len(encoded)):
        length = len(encoded[index])
        if length >= half and total:
            yield index
        total += length
        if total < half:
            continue
        if total >= 2 * size or crc32(encoded[index][-_SAMPLE_BYTES:], length) % half < length:
            yield index + 1
            total = 0
