"""The user's lifespan. It has a task, since a pool may have to be left in the task that entered it."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

Lifespan = Callable[[Any], AbstractAsyncContextManager[Any]]


class UserLifespan:
    def __init__(self, lifespan: Lifespan | None, app: object) -> None:
        self._lifespan = lifespan
        self._app = app
        self._holder: tuple[asyncio.Task[None], asyncio.Event] | None = None

    async def enter(self) -> Any:
        """What it yields."""
        if self._lifespan is None:
            return None
        entered, ending = asyncio.get_running_loop().create_future(), asyncio.Event()
        task = asyncio.create_task(self._hold(self._lifespan, entered, ending))
        await asyncio.wait([entered, task], return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            await task
        self._holder = task, ending
        return entered.result()

    async def exit(self) -> None:
        if holder := self._holder:
            (task, ending), self._holder = holder, None
            if task.get_loop() is asyncio.get_running_loop():
                ending.set()
                await task

    async def _hold(self, lifespan: Lifespan, entered: asyncio.Future[Any], ending: asyncio.Event) -> None:
        async with lifespan(self._app) as resources:
            entered.set_result(resources)
            await ending.wait()
