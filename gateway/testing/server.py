"""An app on a free loopback port, served from a thread."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from typing import Any

import uvloop

from gateway.app import Gateway
from gateway.serving import listen, serve
from gateway.settings import Settings


@contextmanager
def running(app: Any, around: AbstractAsyncContextManager[Any] | None = None) -> Iterator[str]:
    """Serve a `Gateway`, or any ASGI app, and give its base URL. Leaving the block is a SIGTERM.

    `around` is entered on the server's event loop, for as long as it serves.
    """
    started: Future[None] = Future()
    stop: Future[None] = Future()

    async def until() -> None:
        started.set_result(None)
        await asyncio.wrap_future(stop)
        if isinstance(app, Gateway):
            await app.drain()

    async def main() -> None:
        if isinstance(app, Gateway):
            await app.start()
        async with around or nullcontext():
            await serve(app, app.settings if isinstance(app, Gateway) else Settings(), listener, until)

    with listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1, "gateway-test-server") as pool:
        server = pool.submit(uvloop.run, main())
        wait([started, server], return_when="FIRST_COMPLETED")
        try:
            if not server.done():
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stop.set_result(None)
            server.result()
