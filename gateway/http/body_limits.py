"""Bounds on the values in a JSON body, checked before parsing it could stall the server."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import anyio
from anyio.lowlevel import RunVar

from gateway.core.errors import GatewayError

T = TypeVar("T")

SMALL_BYTES = 240 * 1024  # whatever such a body holds, it is quick to parse
SLICE_BYTES = 256 * 1024
NUMBERS_PER_VALUE = 4  # a number costs less than a string or an object, and token ids come in long lists
MANY_VALUES = 20_000
MANY_BYTES = 4 * 2**20

_one_thread = RunVar["anyio.CapacityLimiter"]("the thread for large bodies")


async def count_values(body: bytes, limit: int) -> int:
    """At least the number of its strings, objects and arrays, unless it is small. Raises past the limit."""
    if len(body) <= min(SMALL_BYTES, limit):
        return 0
    # The first count includes what stands inside strings. It is quick, and nearly always low enough.
    for outside_strings_only in (False, True):
        if (count := await _count(body, limit, outside_strings_only)) <= limit:
            return count
    message = (
        f"The request body is over this server's limit of {limit} strings, objects and arrays,"
        f" or {limit * NUMBERS_PER_VALUE} values of any kind."
    )
    raise GatewayError(message, status=413, code="request_too_large")


async def translate(work: Callable[[], T], values: int, size: int = 0) -> T:
    """Work that grows with a body is done in a thread if the body is large."""
    if values <= MANY_VALUES and size <= MANY_BYTES:
        return work()
    # One at a time. Bodies that became ready together would do their next steps in one pass of the loop.
    if (limiter := _one_thread.get(None)) is None:
        _one_thread.set(limiter := anyio.CapacityLimiter(1))
    return await anyio.to_thread.run_sync(work, limiter=limiter)


async def _count(body: bytes, limit: int, outside_strings_only: bool) -> int:
    quotes = containers = commas = count = 0
    carried = b""  # a backslash whose escaped character is in the next slice
    for start in range(0, len(body), SLICE_BYTES):
        piece = outside = body[start : start + SLICE_BYTES]
        if outside_strings_only:
            piece = (carried + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
            carried = b"\\" if piece.endswith(b"\\") else b""
            outside = b"".join(piece.split(b'"')[quotes % 2 :: 2])
        quotes += piece.count(b'"')
        containers += outside.count(b"{") + outside.count(b"[")
        commas += outside.count(b",")
        if (count := max(quotes // 2 + containers, commas // NUMBERS_PER_VALUE)) > limit:
            break
        await asyncio.sleep(0)
    return count
