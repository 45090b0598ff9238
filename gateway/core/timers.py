"""Timers that every request sets and nearly none needs.

With the event loop's own, a request's three timers are 6% of a small request's CPU.
"""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextvars import Context
from time import monotonic

Callback = Callable[[], object]


class Timers:
    """Those of one length are due in the order in which they were set, so they share one of the loop's."""

    def __init__(self) -> None:
        self._due: defaultdict[float, OrderedDict[Callback, float]] = defaultdict(OrderedDict)
        self._loops: dict[float, asyncio.AbstractEventLoop] = {}  # that will look at each length next

    def set(self, seconds: float, callback: Callback) -> None:
        self._due[seconds][callback] = monotonic() + seconds
        if self._loops.get(seconds) is not asyncio.get_running_loop():
            self._call_due(seconds)

    def cancel(self, seconds: float, callback: Callback) -> None:
        self._due[seconds].pop(callback, None)

    def _call_due(self, seconds: float) -> None:
        loop, due = asyncio.get_running_loop(), self._due[seconds]
        self._loops.pop(seconds, None)
        while due:
            callback, deadline = next(iter(due.items()))
            if (left := deadline - monotonic()) > 0:
                self._loops[seconds] = loop
                loop.call_later(max(left, 0.001), self._call_due, seconds, context=Context())
                return
            del due[callback]
            try:
                callback()
            except Exception as error:
                loop.call_exception_handler({"message": "A timer's callback failed", "exception": error})
