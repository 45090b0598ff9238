"""The order of parallel steps in a replay.

A replayed step sets what it had changed to the values that it left. That would undo the changes of a step
that runs again beside it, unless those values hold them already.
"""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class ReplayOrder:
    def __init__(self) -> None:
        self._replays: dict[asyncio.Event, Collection[str]] = {}

    @contextmanager
    def replaying(self, beside: Collection[str]) -> Iterator[None]:
        """`beside` names the steps whose changes are in this one's values. They need not wait for it."""
        self._replays[replayed := asyncio.Event()] = beside
        try:
            yield
        finally:
            del self._replays[replayed]
            replayed.set()

    async def before_running(self, name: str) -> None:
        await asyncio.sleep(0)  # steps that were started together come here in any order
        for replayed, beside in list(self._replays.items()):
            if name not in beside:
                await replayed.wait()
