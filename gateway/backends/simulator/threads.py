"""Keeps large computations off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Work on more characters or numbers than this would make other streams' tokens late.
SMALL = 32_768


async def compute(work: Callable[[], T], heavy: bool) -> T:
    return await asyncio.to_thread(work) if heavy else work()
