"""One event loop's connections to model servers."""

import asyncio
import socket
from collections.abc import Mapping
from functools import lru_cache
from time import monotonic

import aiohttp
from yarl import URL

from gateway.backends.upstream.server import Server
from gateway.protocols.client import Request

KEEP_ALIVE_SECONDS = 15

# A plain answer can be silent for minutes, and a NAT or a load balancer drops a connection that looks idle.
# The probes also find a host that has vanished, after 90 seconds. macOS calls the first TCP_KEEPALIVE.
_TCP_PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


class HTTPConnections:
    def __init__(self) -> None:
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, socket_factory=_socket
        )
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        self._pooled_until: dict[Server, float] = {}  # how long it may have an idle connection
        self._closer = asyncio.create_task(self._close_with_loop())

    @property
    def closed(self) -> bool:
        return self._session.closed

    async def send(
        self, server: Server, request: Request, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        """A request without a body is a GET."""
        may_be_stale = monotonic() < self._pooled_until.get(server, 0)
        while True:
            try:
                return await self._session.request(
                    "POST" if request.body else "GET",
                    _url(server.root if request.at_root else server.base, request.path, server.query),
                    data=request.body or None,
                    headers=headers,
                    allow_redirects=False,
                    proxy=server.target.proxy,
                    timeout=_timeout(server.target.connect_timeout),
                )
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError) as error:
                # A server may close an idle connection just as it is reused. That is not a failure.
                if not may_be_stale or isinstance(error, aiohttp.ClientConnectorError):
                    raise
                may_be_stale = False

    def release(self, server: Server, response: aiohttp.ClientResponse, patience: float) -> None:
        """If its body ends within `patience` seconds, the connection goes back to the pool."""
        self._pooled_until[server] = monotonic() + KEEP_ALIVE_SECONDS
        if response.closed:
            return
        if patience:
            asyncio.get_running_loop().call_later(patience, response.close)
        else:
            response.close()

    async def close(self) -> None:
        self._closer.cancel()
        await self._session.close()

    async def _close_with_loop(self) -> None:
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await self._session.close()


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    opened = socket.socket(family, kind, protocol)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_PROBES.items():
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return opened


@lru_cache(maxsize=1024)
def _url(base: str, path: str, query: str) -> URL:
    return URL(f"{base}{path}{'&' if '?' in path else '?'}{query}" if query else base + path)


@lru_cache
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=connect)
