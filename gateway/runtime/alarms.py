"""Timers that are nearly always cancelled. A request sets several, and here each costs a dict entry."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from time import monotonic

Callback = Callable[[], object]


class Alarms:
    """Alarms of one length come due in the order in which they were set, so they share one loop timer."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._queues: dict[float, dict[Callback, float]] = {}

    def set(self, seconds: float, callback: Callback) -> None:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._queues = loop, {}
        queue = self._queues.get(seconds)
        if queue is None:
            queue = self._queues[seconds] = {}
            loop.call_later(seconds, self._ring, seconds, queue, context=Context())
        queue[callback] = monotonic() + seconds

    def cancel(self, seconds: float, callback: Callback) -> None:
        if queue := self._queues.get(seconds):
            queue.pop(callback, None)

    def _ring(self, seconds: float, queue: dict[Callback, float]) -> None:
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
