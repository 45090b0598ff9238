"""What a run's owner has just committed, so that followers in the same process need not read it back."""

import asyncio
from collections import deque

from gateway.store.log_entries import Frames
from gateway.store.records import Record

KEPT_COMMITS = 4  # a follower that is further behind reads from the store


class LiveLog:
    def __init__(self, length: int) -> None:
        self.ended: Record | None = None  # without its input
        self.is_closed = False  # it has ended, or its run has left this process
        self._length = length
        self._recent: deque[Frames] = deque(maxlen=KEPT_COMMITS)
        self._change = asyncio.Event()

    def add(self, frames: Frames, ended: Record | None = None) -> None:
        """Only after the commit."""
        if frames.data:
            self._recent.append(frames)
            self._length = frames.end
        self.ended = self.ended or ended
        self._wake()

    def close(self) -> None:
        self.is_closed = True
        self._wake()

    def since(self, start: int) -> Frames | None:
        """All from this number on. None if only the store has them."""
        kept = [frames for frames in self._recent if frames.first >= start]
        if (kept[0].first if kept else self._length) != start:
            return None
        return Frames(start, b"".join([frames.data for frames in kept]), self._length)

    async def wait_beyond(self, length: int) -> None:
        while self._length <= length and not (self.ended or self.is_closed):
            await self._change.wait()

    def _wake(self) -> None:
        self._change.set()
        self._change.clear()
