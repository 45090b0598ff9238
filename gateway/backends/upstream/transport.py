"""Starts calls to model servers. Importing it imports aiohttp, so that waits until an upstream is used."""

import asyncio
from typing import Any

from gateway.backends.upstream.byte_call import ByteCall
from gateway.backends.upstream.call import Call
from gateway.backends.upstream.connections import HTTPConnections
from gateway.backends.upstream.server import Server
from gateway.protocols.client import ByteReader, Reader


class Transport:
    """Connections belong to an event loop, and an embedded app may be called on several."""

    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, HTTPConnections] = {}

    def call(self, server: Server, reader: Reader[Any]) -> Call:
        loop = asyncio.get_running_loop()
        connections = self._by_loop.get(loop)
        if connections is None or connections.closed:
            self._by_loop = {other: held for other, held in self._by_loop.items() if not other.is_closed()}
            connections = self._by_loop[loop] = HTTPConnections()
        return (ByteCall if isinstance(reader, ByteReader) else Call)(connections, server, reader)

    async def close(self) -> None:
        if connections := self._by_loop.pop(asyncio.get_running_loop(), None):
            await connections.close()
