"""The life of one serving process."""

import asyncio
import contextlib
import logging
import resource
import socket
from collections.abc import Callable

import uvloop

from gateway import telemetry
from gateway.app import Gateway
from gateway.cli.garbage import pace_collections
from gateway.cli.stopping import on_signals
from gateway.serving import serve
from gateway.settings import SettingsError

HEAP_SLACK_BYTES = 8 * 2**20


def run_worker(
    app: Gateway, listener: socket.socket, ready: Callable[[], object], insist: Callable[[int], object]
) -> None:
    """Calls `ready` once start-up has succeeded, and `insist` on a second signal."""
    # Each stream is a file, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    # Once a block this large is freed, glibc keeps that much. Else each long prompt faults its pages in anew.
    bytes(HEAP_SLACK_BYTES)

    async def work() -> None:
        loop, told_to_stop = asyncio.get_running_loop(), asyncio.Event()
        on_signals(lambda: loop.is_closed() or loop.call_soon_threadsafe(told_to_stop.set), insist)

        async def until_drained() -> None:
            ready()
            await told_to_stop.wait()
            await app.drain()  # the port stays open meanwhile, so that /readiness can say no
            for name in ("asyncio", "uvicorn.error"):
                logging.getLogger(name).addFilter(_is_no_cancellation)

        try:
            telemetry.set_global_provider()
            replica = await app.start()
        except (ValueError, OSError) as error:
            if isinstance(error, OSError) and error.filename:
                raise SettingsError(
                    f"cannot use {error.filename} ({error.strerror}): choose another path"
                ) from None
            raise SettingsError(str(error)) from None
        pacing = asyncio.create_task(pace_collections(replica.host.runtime.runs))
        await serve(app, app.settings, listener, until_drained)
        pacing.cancel()

    uvloop.run(work())


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """Both servers cancel the connections that outlast the drain, and then report that as a fault."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
