"""An owner for tasks that outlive the code that starts them."""

import asyncio
import contextvars
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

log = logging.getLogger("gateway")

T = TypeVar("T")

CLOSE_SECONDS = 1


class TaskOwner:
    """Unlike in a task group, one failure stops no other task, and closing does not wait for ever."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """The task sees the caller's context variables, and the caller handles its failure."""
        return self._own(asyncio.create_task(work))

    def start_service(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The task sees no request's context variables, and its failure is logged."""
        task = self._own(asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(_log_failure)
        return task

    async def close(self, patience: float = 0) -> None:
        """Cancel the tasks that do not end by themselves within `patience` seconds."""
        loop = asyncio.get_running_loop()
        if patience and self._tasks:
            await asyncio.wait(self._tasks, timeout=patience)
        if tasks := [task for task in self._tasks if task.get_loop() is loop and task.cancel()]:
            await asyncio.wait(tasks, timeout=CLOSE_SECONDS)

    def _own(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("A background task failed", exc_info=error)
