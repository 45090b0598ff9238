"""Hypercorn or uvicorn, set up for life behind a load balancer."""

import asyncio
import errno
import logging
import math
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from gateway.settings import Settings, SettingsError

BACKLOG = 4096
MAX_HEADER_BYTES = 64 * 1024
LAST_WRITES_SECONDS = 1  # after the drain, for the last events to leave

Until = Callable[[], Awaitable[object]]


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


async def serve(app: Any, settings: Settings, listener: socket.socket, until: Until) -> None:
    """Serve any ASGI app on this socket."""
    await (_hypercorn if settings.server == "hypercorn" else _uvicorn)(app, settings, listener, until)


async def _hypercorn(app: Any, settings: Settings, listener: socket.socket, until: Until) -> None:
    from hypercorn.config import Config

    from gateway.hypercorn_server import serve as serve_hypercorn

    config = Config()
    config.bind = [f"fd://{listener.dup().detach()}"]
    config.backlog = BACKLOG
    config.keep_alive_timeout = settings.idle_timeout
    config.keep_alive_max_requests = 2**62
    config.graceful_timeout = LAST_WRITES_SECONDS
    config.h11_max_incomplete_size = MAX_HEADER_BYTES
    config.websocket_max_message_size = settings.max_body_bytes
    config.websocket_ping_interval = settings.ping_seconds
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn.error")
    await serve_hypercorn(app, config, shutdown_trigger=until, mode="asgi")


async def _uvicorn(app: Any, settings: Settings, listener: socket.socket, until: Until) -> None:
    try:
        import uvicorn

        from gateway.uvicorn_server import Protocol, Server
    except ModuleNotFoundError:
        message = "--server uvicorn needs the 'uvicorn' extra: install uvicorn, httptools and websockets"
        raise SettingsError(message) from None

    server = Server(
        uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="on",
            backlog=BACKLOG,
            http=Protocol,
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
    )
    stopping = asyncio.ensure_future(until())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    await server.serve([listener])
