"""Hearing that a client has left."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from gateway.http.exchange import Exchange

# Most answers are sent by then, and never pay for a task that listens for a disconnect.
WATCH_AFTER_SECONDS = 0.02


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
