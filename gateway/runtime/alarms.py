"""Timers that are nearly always cancelled. A request sets several, and here each costs a dict entry."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from time import monotonic
from typing import Self

Callback = Callable[[], object]
Queue = dict[Callback, float]  # by when each is due


class Interrupt:
    """Calling it cancels what the `with` block awaits, and the block then raises `error`."""

    def __init__(self, error: type[Exception]) -> None:
        self.queue: Queue | None = None  # where it waits, if it is an alarm
        self._error = error
        self._called = False
        self._task = asyncio.current_task()

    def __call__(self) -> None:
        if self._task and not self._called:
            self._called = self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.queue:
            self.queue.pop(self, None)
        task, self._task = self._task, None
        if self._called and task and not task.uncancel() and kind is asyncio.CancelledError:
            raise self._error from None


class Alarms:
    """Alarms of one length come due in the order in which they were set, so they share one loop timer."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._queues: dict[float, Queue] = {}

    def set(self, seconds: float, callback: Callback) -> Queue:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._queues = loop, {}
        queue = self._queues.get(seconds)
        if queue is None:
            queue = self._queues[seconds] = {}
            loop.call_later(seconds, self._ring, seconds, queue, context=Context())
        queue[callback] = monotonic() + seconds
        return queue

    def cancel(self, seconds: float, callback: Callback) -> None:
        if queue := self._queues.get(seconds):
            queue.pop(callback, None)

    def timeout(self, seconds: float) -> Interrupt:
        """Like `asyncio.timeout`, for a plain `with`."""
        interrupt = Interrupt(TimeoutError)
        interrupt.queue = self.set(seconds, interrupt)
        return interrupt

    def _ring(self, seconds: float, queue: Queue) -> None:
        loop, now, due = asyncio.get_running_loop(), monotonic(), []
        for callback, deadline in queue.items():
            if deadline > now:
                loop.call_later(max(deadline - now, 0.001), self._ring, seconds, queue)
                break
            due.append(callback)
        else:
            self._queues.pop(seconds, None)
        for callback in due:
            del queue[callback]
        for callback in due:
            callback()
