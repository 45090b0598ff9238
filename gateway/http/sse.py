"""A server-sent event stream that keeps itself alive."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic
from typing import Self

from gateway.core.encoder import Encoder
from gateway.http.exchange import Exchange

HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)


class EventStream:
    """Sends its headers with the first write, unless the answer has started. Give it whole frames."""

    def __init__(
        self, exchange: Exchange, keep_alive: bytes = Encoder.keep_alive, seconds: float = 0
    ) -> None:
        self._exchange = exchange
        self._keep_alive = keep_alive
        self._seconds = seconds or exchange.runtime.settings.keep_alive
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._ping: asyncio.Task[None] | None = None
        self._idle_since: float | None = None  # None while writing, and after the end
        self._opened = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._ping:
            self._ping.cancel()

    async def write(self, data: bytes, last: bool = False) -> None:
        exchange = self._exchange
        self._idle_since = None
        if not self._opened:
            self._opened = True
            for observer in exchange.runtime.observers:
                observer.stream_started(exchange.info)
            if not exchange.started:
                await exchange.start(200, HEADERS)
            if not last:
                self._timer = self._loop.call_later(self._seconds, self._check)
        if self._ping:
            await self._ping
            self._ping = None
        await exchange.write(data, last)
        if not last:
            self._idle_since = monotonic()

    def _check(self) -> None:
        # One timer that looks back, since moving a timer at each write would cost more than the write.
        idle = 0.0 if self._idle_since is None else monotonic() - self._idle_since
        if idle >= self._seconds * 0.99:
            if self._ping is None or self._ping.done():
                self._ping = self._exchange.runtime.tasks.start(self._exchange.write(self._keep_alive))
            idle = 0
        self._timer = self._loop.call_later(self._seconds - idle, self._check)


async def relay(exchange: Exchange, frames: AsyncGenerator[bytes, None]) -> None:
    """Stream these frames until they end or the client leaves."""

    exchange.abort_on_disconnect()
    with EventStream(exchange) as stream:
        async with aclosing(frames):
            await stream.write(b"")
            async for data in frames:
                await stream.write(data)
        await stream.write(b"", last=True)
