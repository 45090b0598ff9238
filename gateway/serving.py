"""One serving process: hypercorn or uvicorn, set up for life behind a load balancer."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop

from gateway import telemetry
from gateway.app import Gateway
from gateway.settings import Settings, SettingsError

BACKLOG = 4096
# Longer than a balancer keeps an idle connection (600 s at Google), so that it is the one to close.
IDLE_SECONDS = 620
MAX_HEADER_BYTES = 64 * 1024
LAST_WRITES_SECONDS = 1  # after the drain, for the last events to leave

Until = Callable[[], Awaitable[object]]


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {host}:{port} ({error.strerror}): choose another --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_worker(app: Gateway, listener: socket.socket) -> int:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Each stream is a file, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    uvloop.run(_serve(app, listener))
    return 0


async def _serve(app: Gateway, listener: socket.socket) -> None:
    told_to_stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)

    async def drained() -> None:
        # The port stays open meanwhile, so that /readiness can say no.
        await told_to_stop.wait()
        await app.drain()

    try:
        telemetry.set_global_provider()
        await app.start()
    except (ValueError, OSError) as error:
        raise SettingsError(str(error)) from None
    gc.freeze()  # what the imports made stays, and need not be walked again
    await serve(app, app.settings, listener, drained)


async def serve(app: Any, settings: Settings, listener: socket.socket, until: Until) -> None:
    """Serve any ASGI app on this socket."""
    await (_hypercorn if settings.server == "hypercorn" else _uvicorn)(app, settings, listener, until)


async def _hypercorn(app: Any, settings: Settings, listener: socket.socket, until: Until) -> None:
    from hypercorn.asyncio import serve as serve_hypercorn
    from hypercorn.config import Config

    config = Config()
    config.bind = [f"fd://{listener.dup().detach()}"]
    config.backlog = BACKLOG
    config.keep_alive_timeout = IDLE_SECONDS
    config.keep_alive_max_requests = 2**62
    config.graceful_timeout = LAST_WRITES_SECONDS
    config.h11_max_incomplete_size = MAX_HEADER_BYTES
    config.websocket_max_message_size = settings.max_body_bytes
    config.websocket_ping_interval = settings.keep_alive
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn.error")
    await serve_hypercorn(app, config, shutdown_trigger=until, mode="asgi")


async def _uvicorn(app: Any, settings: Settings, listener: socket.socket, until: Until) -> None:
    try:
        import uvicorn
    except ModuleNotFoundError:
        raise SettingsError("--server uvicorn needs the 'uvicorn' extra") from None

    class Server(uvicorn.Server):
        def capture_signals(self) -> Any:
            return contextlib.nullcontext()

    server = Server(
        uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="on",
            backlog=BACKLOG,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=LAST_WRITES_SECONDS,
            ws_max_size=settings.max_body_bytes,
            ws_ping_interval=settings.keep_alive,
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
        )
    )
    stopping = asyncio.ensure_future(until())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    await server.serve([listener])
