"""The frames between a run and its one reader: a client's connection, or the event log."""

import asyncio


class FrameBuffer:
    def __init__(self) -> None:
        self.closed = False
        self.held = False
        self.loop = asyncio.get_running_loop()
        self._frames: list[bytes] = []
        self._abandoned = False
        self._reader: asyncio.Future[None] | None = None
        self._emptied: asyncio.Event | None = None

    def put(self, frame: bytes) -> None:
        if not self._abandoned:
            self._frames.append(frame)
            if self._reader is not None and not self.held:
                self._wake_reader()

    def ready(self) -> asyncio.Future[None]:
        """Done at frames or the end. Waking takes a pass of the loop, which gathers all that is ready."""
        reader = self._reader = self.loop.create_future()
        if self.closed or (self._frames and not self.held):
            self._wake_reader()
        return reader

    def take(self) -> list[bytes]:
        frames, self._frames = self._frames, []
        if self._emptied is not None:
            self._emptied.set()
            self._emptied = None
        return frames

    async def drained(self) -> None:
        """Wait until the reader has taken all. Always lets other tasks run."""
        if not self._frames:
            return await asyncio.sleep(0)
        self._emptied = self._emptied or asyncio.Event()
        await self._emptied.wait()

    def release(self) -> None:
        self.held = False
        if self._frames:
            self._wake_reader()

    def close(self) -> None:
        self.closed = True
        self._wake_reader()

    def abandon(self) -> None:
        """Nobody will read: drop what there is, and what comes."""
        self._abandoned = True
        self.take()

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None and not reader.done():
            reader.set_result(None)
