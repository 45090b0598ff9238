"""A query that many requests wait for together, and not for long."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable

from gateway.store.database import StoreUnavailable

log = logging.getLogger("gateway.store")

PATIENCE_SECONDS = 2  # a store that takes longer counts as away


class SharedQuery:
    def __init__(self, call: Callable[[], Awaitable[None]]) -> None:
        self._call = call
        self._task: asyncio.Task[bool] | None = None

    async def succeeds(self) -> bool:
        """Make the call, or join the one that is under way. It goes on even if nobody waits any more."""
        task = self._task
        if task is None or task.done() or task.get_loop() is not asyncio.get_running_loop():
            task = self._task = asyncio.create_task(self._attempt(), context=contextvars.Context())
        await asyncio.wait([task], timeout=PATIENCE_SECONDS)
        return task.done() and not task.cancelled() and task.result()

    async def _attempt(self) -> bool:
        try:
            await self._call()
        except StoreUnavailable:  # the driver has logged it
            return False
        except Exception:  # such as a damaged row. Those who poll must go on trying
            log.exception("The store's keys or limits cannot be read")
            return False
        return True
