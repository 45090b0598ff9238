"""An app on a free loopback port, served from a thread."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AsyncExitStack, contextmanager
from typing import Any

import uvloop

from gateway.app import Gateway
from gateway.config.settings import Settings
from gateway.server.serve import listen, serve


@contextmanager
def running(app: Any, gateways: Sequence[Gateway] | None = None) -> Iterator[str]:
    """Serve a `Gateway`, or any ASGI app, and give its base URL. Leaving the block is a SIGTERM.

    The `gateways` that the app holds are started and stopped too, whatever its own lifespan does.
    """
    started: Future[None] = Future()
    stop: Future[None] = Future()
    settings = app.settings if isinstance(app, Gateway) else Settings()
    held = gateways or ([app] if isinstance(app, Gateway) else [])

    async def until() -> None:
        started.set_result(None)
        await asyncio.wrap_future(stop)

    async def main() -> None:
        async with AsyncExitStack() as lifespans:
            for gateway in held:
                await lifespans.enter_async_context(gateway.lifespan())
            await serve(app, settings, listener, until, held)

    with listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1, "gateway-test-server") as pool:
        server = pool.submit(uvloop.run, main())
        wait([started, server], return_when="FIRST_COMPLETED")
        try:
            if not server.done():
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stop.set_result(None)
            server.result()
