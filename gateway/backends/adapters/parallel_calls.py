"""The order of a run's parallel tool calls in a replay.

A replayed call sets what it had changed, in the conversation's state or in the run's deps, to the values that
it left. That would undo the changes of a call that runs again beside it, and had first begun only later.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class ParallelCalls:
    def __init__(self) -> None:
        self.running: list[str] = []  # by their steps' names
        self._replays: dict[asyncio.Event, list[str]] = {}

    @asynccontextmanager
    async def in_order(self, step: str, beside: list[str] | None) -> AsyncIterator[None]:
        """`beside` is what `running` held when the call finished, or None if it has yet to finish."""
        if beside is None:
            await asyncio.sleep(0)  # the calls of one answer come here in any order
            for replayed, others in list(self._replays.items()):
                if step not in others:
                    await replayed.wait()
            yield
            return
        self._replays[replayed := asyncio.Event()] = beside
        try:
            yield
        finally:
            del self._replays[replayed]
            replayed.set()
