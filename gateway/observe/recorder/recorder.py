"""The observer behind `--record-requests`: it hands each request to a thread that writes its row."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

from gateway.core.observer import Observer, RequestInfo
from gateway.core.turn import Work
from gateway.observe.recorder.row import row_of
from gateway.observe.recorder.writer import Request, RowWriter, log

BACKLOG = 256  # requests that may wait for the thread; later ones wait in `asked`
SAVE_SECONDS = 1.0
SAVE_SHARE = 0.02  # large token counts are saved less often, to take at most this share of the time
FLUSH_SECONDS = 5.0

# Set once the row of the current request's latest work is in the file.
_row_written: ContextVar[list[asyncio.Event] | None] = ContextVar("row_written", default=None)


class Recorder(Observer):
    def __init__(self, path: str, tokenizer_name: str, tokenizer_revision: str = "main") -> None:
        self._path = path
        self._tokenizer = (tokenizer_name, tokenizer_revision)
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._writer = await asyncio.to_thread(RowWriter, self._path, *self._tokenizer)
        self._begin()

    def _begin(self) -> None:
        self._waiting: list[Request] = []
        self._room = asyncio.Semaphore(BACKLOG)
        self._wake = asyncio.Event()
        self._written = asyncio.Event()  # for the rows now in `_waiting`
        self._closing = False
        self._task = asyncio.create_task(self._write(self._writer), name="recorder")

    def request_started(self, info: RequestInfo) -> None:
        _row_written.set([])

    async def asked(self, id: str, work: Sequence[Work]) -> None:
        row = row_of(id, work[0])
        if self._task and self._task.cancelled():  # a test client may use a new loop for each request
            self._begin()
        try:
            await self._room.acquire()
        except asyncio.CancelledError:
            log.warning("%s has no row: its client left while the recorder was behind", id)
            raise
        if self._task is None or self._task.done():
            self._room.release()
            log.warning("%s has no row: the recorder has stopped", id)
            return
        # Copies, because the run may change its turn before the thread reads it.
        self._waiting.append((row, [copy.copy(prompt) for prompt in work]))
        self._wake.set()
        if (latest := _row_written.get()) is not None:
            latest[:] = [self._written]

    async def flush(self) -> None:
        """A client that has read a stream to its end finds its row in the file."""
        if (latest := _row_written.get()) and not latest[0].is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(FLUSH_SECONDS):
                    await latest[0].wait()

    async def close(self) -> None:
        if self._task and not self._task.done():
            self._closing = True
            self._wake.set()
            await self._task

    async def _write(self, writer: RowWriter) -> None:
        # A thread of its own, so that agents that fill the default pool do not hold rows up.
        with ThreadPoolExecutor(1, "recorder") as thread:

            async def in_thread(job: Callable[[], None]) -> None:
                try:
                    await asyncio.shield(asyncio.wrap_future(thread.submit(job)))
                except Exception:
                    log.exception("The recorder failed, and %s may lack rows or counts", self._path)

            try:
                await self._feed(writer, in_thread)
            except asyncio.CancelledError:  # the loop ends without `close`, as under a mount
                thread.submit(writer.append, self._waiting)
                thread.submit(writer.save_counts)
                raise

    async def _feed(
        self, writer: RowWriter, in_thread: Callable[[Callable[[], None]], Awaitable[None]]
    ) -> None:
        pause = SAVE_SECONDS
        save_at: float | None = None
        while self._waiting or save_at or not self._closing:
            if not self._closing:
                with suppress(TimeoutError):
                    async with asyncio.timeout(save_at and save_at - time.monotonic()):
                        await self._wake.wait()
                self._wake.clear()
            if self._waiting:
                batch, self._waiting = self._waiting, []
                written, self._written = self._written, asyncio.Event()
                await in_thread(partial(writer.append, batch))
                written.set()
                for _ in batch:
                    self._room.release()
                save_at = save_at or time.monotonic() + pause
                del batch  # an idle server keeps no prompts
            began = time.monotonic()
            if save_at and (self._closing or began >= save_at):
                await in_thread(writer.save_counts)
                pause = max(SAVE_SECONDS, (time.monotonic() - began) / SAVE_SHARE)
                save_at = None
