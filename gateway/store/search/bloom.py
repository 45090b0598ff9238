"""A Bloom filter in which all of a term's bits lie in one cell, so that a query need fetch only that cell."""

import struct
from collections.abc import Collection
from zlib import crc32

CELL_BYTES = 8
TERMS_PER_CELL = 3  # about one absent term in 250 then seems to be there


def hash_of(term: str) -> int:
    return crc32(term.encode())


def build(terms: Collection[str]) -> bytes:
    cells = [0] * (len(terms) // TERMS_PER_CELL | 1)
    for hash in map(hash_of, terms):
        cells[hash % len(cells)] |= _bits(hash)
    return struct.pack(f"<{len(cells)}Q", *cells)


def cell_sql(hash: str) -> str:
    """SQL for the cell of the column `bloom` that belongs to the hash in this parameter."""
    index = f"CAST({hash} AS BIGINT) % (length(bloom) / {CELL_BYTES})"
    return f"substr(bloom, CAST({index} * {CELL_BYTES} + 1 AS INTEGER), {CELL_BYTES})"


def may_hold(cell: bytes, hash: int) -> bool:
    return not _bits(hash) & ~int.from_bytes(cell, "little")


def _bits(hash: int) -> int:
    return 1 << (hash >> 8 & 63) | 1 << (hash >> 14 & 63) | 1 << (hash >> 20 & 63) | 1 << (hash >> 26)
