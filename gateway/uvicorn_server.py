"""Uvicorn, with the limits on a request's head that it lacks."""

import asyncio
import contextlib
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return contextlib.nullcontext()


class Protocol(HttpToolsProtocol):
    """Uvicorn times only from an answer to the next byte, and httptools takes a head of any size."""

    _deadline: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if (self.cycle and not self.cycle.response_complete) or self not in self.connections:  # or upgraded
            return self._stop_waiting()
        self._await_head()
        self._head_bytes += len(data)
        if self._head_bytes > (self.config.h11_max_incomplete_event_size or 0):
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _await_head(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline, self._head_bytes = None, 0
