"""The listening socket, and the order in which a server stops."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, Protocol

from gateway.config.settings import Settings, SettingsError
from gateway.server import ProtocolFactory

BACKLOG = 4096
LAST_HANDSHAKE_SECONDS = 2  # so that a silent client does not hold up the drain


class Drainable(Protocol):
    async def announce_shutdown(self) -> None: ...

    async def drain(self) -> None: ...


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise SettingsError(f"cannot listen on {host}:{port} ({cause}): choose another {flag}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(
    app: Any,
    settings: Settings,
    listener: socket.socket,
    until: Callable[[], Awaitable[object]],
    gateways: Sequence[Drainable] = (),
    tls: ssl.SSLContext | None = None,
) -> None:
    """Serve any ASGI app on this socket. Then close the socket, and drain the gateways that the app holds."""
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # so that the kernel, too, lets go of a client that reads nothing
        milliseconds = min(int(settings.send_timeout * 1000) + 5000, 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    loop = asyncio.get_running_loop()
    async with _started(app, settings) as new_protocol:
        server = await loop.create_server(new_protocol, sock=listener.dup(), backlog=BACKLOG, ssl=tls)
        try:
            await until()
            await asyncio.gather(*(gateway.announce_shutdown() for gateway in gateways))
        finally:
            server.close()
        patience = LAST_HANDSHAKE_SECONDS if tls else None
        accept = partial(loop.connect_accepted_socket, new_protocol, ssl=tls, ssl_handshake_timeout=patience)
        await asyncio.gather(*map(accept, _close_listener(listener)), return_exceptions=True)
        await asyncio.gather(*(gateway.drain() for gateway in gateways))


def _close_listener(listener: socket.socket) -> list[socket.socket]:
    """Returns the connections that were waiting, which closing it would reset."""
    waiting = []
    listener.setblocking(False)
    with listener, suppress(OSError):
        while True:
            waiting.append(listener.accept()[0])
    return waiting


def _started(app: Any, settings: Settings) -> AbstractAsyncContextManager[ProtocolFactory]:
    """The block holds the app's lifespan. Leaving it closes the connections."""
    if settings.server == "hypercorn":
        from gateway.server.hypercorn import started
    else:
        try:
            from gateway.server.uvicorn import started
        except ModuleNotFoundError:
            message = "--server uvicorn needs the 'uvicorn' extra: pip install uvicorn httptools websockets"
            raise SettingsError(message) from None
    return started(app, settings)
