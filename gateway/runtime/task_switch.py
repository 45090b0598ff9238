"""Lets tasks that take turns do so within one pass of the event loop.

An agent in a task of its own waits until its reader has handled each part. With plain futures each turn takes
a pass of the loop, in which the connection's task sends what little there is: one write for each delta. Here
the loop goes on only when both tasks wait for something else, as it does when they are one task.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any

MAX_SWITCHES = 1024  # in one pass, so that other tasks still run


class Wakeup(asyncio.Future[None]):
    """A future that one task awaits, and that remembers how to resume that task."""

    resume: tuple[Callable[[Any], object], Context] | None = None

    def add_done_callback(
        self, callback: Callable[[Any], object], /, *, context: Context | None = None
    ) -> None:
        super().add_done_callback(callback, context=context)
        self.resume = None if context is None else (callback, context)


class TaskSwitch:
    def __init__(self) -> None:
        self._ready: deque[tuple[Callable[[Any], object], Context, Wakeup]] = deque()
        self._is_scheduled = False

    def wake(self, wakeup: Wakeup) -> None:
        """Its task goes on as soon as the calling one waits."""
        if wakeup.done():
            return
        if wakeup.resume:
            wakeup.remove_done_callback(wakeup.resume[0])
            self._ready.append((*wakeup.resume, wakeup))
            if not self._is_scheduled:
                self._is_scheduled = True
                wakeup.get_loop().call_soon(self._resume_ready)
        wakeup.set_result(None)

    def _resume_ready(self) -> None:
        """A plain callback, since one task cannot be resumed from inside another."""
        try:
            for _ in range(MAX_SWITCHES):
                if not self._ready:
                    break
                resume, context, wakeup = self._ready.popleft()
                context.run(resume, wakeup)
        finally:
            self._is_scheduled = bool(self._ready)
            if self._ready:
                asyncio.get_running_loop().call_soon(self._resume_ready)
