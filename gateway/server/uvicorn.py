"""Uvicorn's connections, with the limits on a request's head that it lacks, and one fault mended."""

import asyncio
import contextlib
import math
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.config.settings import Settings, SettingsError
from gateway.server import LAST_WRITES_SECONDS, MAX_HEADER_BYTES, ProtocolFactory

_H2C_OFFER = re.compile(rb"(?<=\r\n)(?i:upgrade: *h2c) *\r\n")


@contextlib.asynccontextmanager
async def started(app: Any, settings: Settings) -> AsyncIterator[ProtocolFactory]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="auto",
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        timeout_keep_alive=math.ceil(settings.idle_timeout),
        timeout_graceful_shutdown=LAST_WRITES_SECONDS,
        ws_max_size=settings.max_body_bytes,
        ws_ping_interval=settings.ping_seconds,
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup(sockets=[])
    if not server.started:
        raise SettingsError("the app's lifespan failed to start")
    clock = asyncio.create_task(server.main_loop())  # it keeps the Date header current
    try:
        yield partial(_UvicornConnection, config, server.server_state, server.lifespan.state)
    finally:
        clock.cancel()
        await server.shutdown()


class _UvicornConnection(HttpToolsProtocol):
    """Uvicorn times only from an answer to the next byte, and httptools takes a head of any size."""

    _deadline: asyncio.TimerHandle | None = None
    _head_bytes = 0
    _is_in_body = False
    _last_parsed = b""  # two bytes, which tell whether a line of the head has just ended
    _unfinished_line = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def data_received(self, data: bytes | memoryview) -> None:
        parsed = data if self._is_in_body else self._without_h2c_offer(data)
        self._last_parsed = (self._last_parsed + parsed[-2:])[-2:]
        super().data_received(parsed)
        if (self.cycle and not self.cycle.response_complete) or self not in self.connections:  # or upgraded
            return self._stop_waiting()
        self._await_head()
        self._head_bytes += len(data)
        if self._head_bytes > (self.config.h11_max_incomplete_event_size or 0):
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        self._is_in_body = True
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_in_body = False
        super().on_message_complete()

    def _without_h2c_offer(self, data: bytes | memoryview) -> bytes:
        """httptools parses no body after an offer to upgrade, so one that we would decline is taken out."""
        text = self._last_parsed + self._unfinished_line + data
        start, stop = len(self._last_parsed), len(text)
        if not (head_end := text.find(b"\n\r\n") + 1):  # the last line may yet turn out to be the offer
            head_end = stop = max(start, text.rfind(b"\n") + 1 or stop)
        self._unfinished_line = text[stop:]
        if offer := _H2C_OFFER.search(text, start, head_end):
            return text[start : offer.start()] + text[offer.end() : stop]
        return text[start:stop]

    def _await_head(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline, self._head_bytes = None, 0
