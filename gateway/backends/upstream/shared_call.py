"""One request to a server that answers all choices of a turn, read by each choice's own task."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.core.errors import GatewayError
from gateway.core.events import Event

MAX_WAITING_READS = 64  # for one choice. Then the server waits for it

Reads = AsyncGenerator[list[tuple[int, Event]], None]

_NAMES_N = re.compile(r"(?<![\w\\])n(_cmpl)?\b")


class SharedCall:
    """Every choice must come to read, or the call may stall."""

    def __init__(self, choices: int) -> None:
        self._unread = set(range(choices))
        self._queues = {
            choice: asyncio.Queue[list[Event] | None](MAX_WAITING_READS) for choice in self._unread
        }
        self._readers = 0
        self._has_output = self._is_abandoned = False
        self._error: Exception | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def failed_for_all(self) -> bool:
        """Whether no choice has had any answer from it, or has gone on to ask by itself."""
        return self._task is None or (self._error is not None and not self._has_output)

    def has_answer_for(self, choice: int) -> bool:
        return choice in self._unread and not self._is_abandoned

    async def reads_of(self, choice: int, source: Reads) -> AsyncGenerator[list[Event], None]:
        """Only the first choice's `source` is used. It gives nothing if the server leaves this choice out."""
        self._unread.remove(choice)
        self._task = task = self._task or asyncio.create_task(self._distribute(source))
        queue = self._queues[choice]
        self._readers += 1
        try:
            while not (queue.empty() and task.done()) and (events := await queue.get()):
                yield events
            if self._error:
                raise self._error
        finally:
            del self._queues[choice]
            while not queue.empty():  # the task may be waiting for room in it
                queue.get_nowait()
            self._readers -= 1
            if not self._readers and task.cancel():
                self._is_abandoned = True  # a choice that comes late would get only the start of its answer
                await asyncio.wait([task])

    async def _distribute(self, source: Reads) -> None:
        try:
            async with aclosing(source):
                async for pairs in source:
                    self._has_output = True
                    shares = defaultdict(list)
                    for choice, event in pairs:
                        shares[choice].append(event)
                    for choice, events in shares.items():
                        if choice in self._queues:
                            await self._queues[choice].put(events)
        except Exception as error:
            if self._has_output or not _refuses_n(error):
                self._error = error
        finally:
            for queue in self._queues.values():
                if queue.empty():  # its reader may be waiting
                    queue.put_nowait(None)


def _refuses_n(error: Exception) -> bool:
    """A server may take only so many choices, or one at temperature 0. Each is then asked for alone."""
    if not (isinstance(error, GatewayError) and error.status == 400):
        return False
    return error.param == "n" or _NAMES_N.search(error.message) is not None
