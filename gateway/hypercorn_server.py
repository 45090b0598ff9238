"""Hypercorn, with cheaper reads and writes, and one idle timer for a connection's life.

By itself it starts and cancels two tasks for each request, and keeps a socket that its client has closed
until the idle timeout.
"""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from hypercorn.asyncio import run, serve, tcp_server
from hypercorn.events import Event, RawData

__all__ = ["serve"]


class Idleness:
    """Stands in for the task that hypercorn restarts after each request, and stops at the next."""

    since: float | None = None

    async def restart(self, *_: object) -> None:
        self.since = monotonic()

    async def stop(self) -> None:
        self.since = None

    @property
    def seconds(self) -> float:
        return 0 if self.since is None else monotonic() - self.since


class Connection(tcp_server.TCPServer):
    idle_task: Any

    async def run(self) -> None:
        self.idle_task = Idleness()
        closer = asyncio.create_task(self._close_when_idle(self.idle_task))
        try:
            await super().run()
        finally:
            closer.cancel()

    async def protocol_send(self, event: Event) -> None:
        # Its own takes a lock and drains for each write, which matters only when the client is behind.
        transport = self.writer.transport
        if type(event) is RawData and not transport.is_closing():
            transport.write(event.data)
            if not transport.get_write_buffer_size():
                return
            event = RawData(b"")
        await super().protocol_send(event)

    async def _close_when_idle(self, idleness: Idleness) -> None:
        terminated = self.context.terminated
        while not terminated.is_set() and (left := self.config.keep_alive_timeout - idleness.seconds) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await terminated.wait()
        if idleness.since is not None:  # at shutdown, a busy one closes after its answer
            await asyncio.shield(self._initiate_server_close())


run.TCPServer = Connection  # type: ignore[attr-defined]
tcp_server.MAX_RECV = 2**18  # as much as uvloop reads at once, so that it need not be cut up and joined
