"""Hypercorn, which by itself keeps a socket that its client has closed until the idle timeout."""

from hypercorn.asyncio import run, serve
from hypercorn.asyncio.tcp_server import TCPServer

__all__ = ["serve"]


class Connection(TCPServer):
    _hung_up = False

    async def _read_data(self) -> None:
        await super()._read_data()
        self._hung_up = True
        await self.idle_task.stop()

    async def _idle_timeout(self) -> None:
        if not self._hung_up:  # an answer that ends later starts this timer again
            await super()._idle_timeout()


run.TCPServer = Connection  # type: ignore[attr-defined]
