"""Hypercorn's connections, with its faults mended. Nothing here changes hypercorn for others."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any

from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from hypercorn.asyncio.lifespan import Lifespan
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from hypercorn.events import Event, RawData
from hypercorn.protocol import events as stream_events
from hypercorn.protocol.h2 import BUFFER_HIGH_WATER, H2Protocol
from hypercorn.protocol.http_stream import HTTPStream
from hypercorn.utils import wrap_app

from gateway.config.settings import Settings
from gateway.core.tasks import TaskOwner
from gateway.server import LAST_WRITES_SECONDS, MAX_HEADER_BYTES, ProtocolFactory


@asynccontextmanager
async def started(app: Any, settings: Settings) -> AsyncIterator[ProtocolFactory]:
    loop, config, context = asyncio.get_running_loop(), _config(settings), WorkerContext(None)
    app, connections = wrap_app(app, 0, "asgi"), TaskOwner()
    state: Any = {}
    lifespan = Lifespan(app, config, loop, state)
    lifespan_task = loop.create_task(lifespan.handle_lifespan())
    await lifespan.wait_for_startup()
    if lifespan_task.done():
        lifespan_task.result()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.start_service(
            _HypercornConnection(app, loop, config, context, state, reader, writer).run()
        )

    try:
        yield lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), connected)
    finally:
        await context.terminated.set()
        await connections.close(patience=LAST_WRITES_SECONDS)
        await lifespan.wait_for_shutdown()
        lifespan_task.cancel()
        await asyncio.wait([lifespan_task])


def _config(settings: Settings) -> Config:
    config = Config()
    config.keep_alive_timeout = settings.idle_timeout
    config.keep_alive_max_requests = 2**62
    config.h11_max_incomplete_size = MAX_HEADER_BYTES
    config.websocket_max_message_size = settings.max_body_bytes
    config.websocket_ping_interval = settings.ping_seconds
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn.error")
    return config


class _IdleClock:
    """Stands in for hypercorn's idle task, which keeps a socket that its client has closed until it ends."""

    since: float | None = None

    async def restart(self, *_: object) -> None:
        self.since = monotonic()

    async def stop(self) -> None:
        self.since = None

    @property
    def seconds(self) -> float:
        return 0 if self.since is None else monotonic() - self.since


class _EndedStream:
    async def handle(self, event: object) -> None:
        pass


class _Streams(dict[int, Any]):
    """Hypercorn drops a whole HTTP/2 connection when body arrives for a stream that has been answered."""

    def __missing__(self, stream_id: int) -> _EndedStream:
        return _EndedStream()


class _Http2(H2Protocol):
    """Hypercorn buffers all for a client that reads nothing, and never ends an unfinished answer."""

    async def stream_send(self, event: stream_events.Event) -> None:
        await super().stream_send(event)
        buffer = self.stream_buffers.get(event.stream_id)
        if isinstance(event, stream_events.Body) and buffer and len(buffer.buffer) >= BUFFER_HIGH_WATER:
            await buffer.drain()

    async def _close_stream(self, stream_id: int) -> None:
        buffer = self.stream_buffers.get(stream_id)
        if buffer and not buffer.complete and isinstance(self.streams.get(stream_id), HTTPStream):
            with suppress(ProtocolError):  # the client has reset it
                self.connection.reset_stream(stream_id, ErrorCodes.CANCEL)
            await buffer.close()
            self.priority.unblock(stream_id)  # so that hypercorn finds it closed, and forgets it
        await super()._close_stream(stream_id)

    async def _send_data(self, stream_id: int) -> None:
        await super()._send_data(stream_id)
        await self._flush()  # a reset, which hypercorn would send only with other frames


class _HypercornConnection(TCPServer):
    idle_task: Any
    _head = b""

    async def run(self) -> None:
        self.idle_task = _IdleClock()
        closer = asyncio.create_task(self._close_when_idle(self.idle_task))
        try:
            await super().run()
        finally:
            closer.cancel()

    async def protocol_send(self, event: Event) -> None:
        # An HTTP/2 connection sends its settings before it has any stream.
        protocol = self.protocol.protocol
        if type(protocol) is H2Protocol:
            protocol.__class__, protocol.streams = _Http2, _Streams(protocol.streams)
        # Hypercorn writes an answer's head and its body apart, and locks and drains for each write.
        # Doing without that saves 3% of a small request's time.
        transport = self.writer.transport
        if type(event) is RawData and not transport.is_closing():
            if not self._head and event.data.startswith(b"HTTP/1.1 200"):
                self._head = event.data
                self.loop.call_soon(self._write)
                return
            self._write(event.data)
            if not transport.get_write_buffer_size():
                return
            event = RawData(b"")
        self._write()
        await super().protocol_send(event)

    def _write(self, data: bytes = b"") -> None:
        data, self._head = self._head + data, b""
        if data and not self.writer.transport.is_closing():
            self.writer.transport.write(data)

    async def _close_when_idle(self, clock: _IdleClock) -> None:
        terminated = self.context.terminated
        while not terminated.is_set() and (left := self.config.keep_alive_timeout - clock.seconds) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await terminated.wait()
        if clock.since is not None:  # at shutdown, a busy one closes after its answer
            await asyncio.shield(self._initiate_server_close())
