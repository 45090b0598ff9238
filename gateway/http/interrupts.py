"""Cutting a request's own task short: when its client leaves, or a wait takes too long."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from gateway.http.exchange import Exchange

# Most answers are sent by then, and never pay for a task that listens for a disconnect.
WATCH_AFTER_SECONDS = 0.02


class Interrupt:
    """Calling it cancels what the `with` block awaits, and the block then raises `error`."""

    _called = False

    def __init__(self, error: type[Exception]) -> None:
        self._error = error
        self._task = asyncio.current_task()

    def __call__(self) -> None:
        if self._task and not self._called:
            self._called = self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._task = self._task, None
        if self._called and task and not task.uncancel() and kind is asyncio.CancelledError:
            raise self._error from None


class DisconnectWatch:
    """Calls back if the client leaves during the `with` block. A body that matters must be read first."""

    _listener: asyncio.Task[None] | None = None

    def __init__(self, exchange: "Exchange", on_disconnect: Callable[[], object]) -> None:
        self._exchange = exchange
        self._on_disconnect = on_disconnect

    def __enter__(self) -> Self:
        self._exchange.host.services.alarms.set(WATCH_AFTER_SECONDS, self._start)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._exchange.host.services.alarms.cancel(WATCH_AFTER_SECONDS, self._start)
        if listener := self._listener:
            self._listener = None
            listener.cancel()

    def _start(self) -> None:
        self._listener = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        await self._exchange.until_gone()
        self._on_disconnect()
