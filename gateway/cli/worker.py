"""The life of one serving process."""

import asyncio
import contextlib
import logging
import os
import resource
import socket
import threading
from collections.abc import Awaitable, Callable

import uvloop

from gateway.cli.garbage import pace_collections
from gateway.cli.reloading import Reloader
from gateway.cli.target import LoadedTarget
from gateway.config.settings import SettingsError
from gateway.http import foundry
from gateway.observe import telemetry
from gateway.server.outer_app import OuterApp
from gateway.server.serve import serve
from gateway.server.signals import on_signals
from gateway.server.tls import Certificate

log = logging.getLogger("gateway")

OVERTIME_SECONDS = 15  # past the drain, after which the process ends even if its event loop is blocked
LAST_TASKS_SECONDS = 1  # for the tasks and threads that agents have left running


def run_worker(
    target: LoadedTarget,
    listener: socket.socket,
    ready: Callable[[], object],
    insist: Callable[[int], object],
) -> None:
    """Calls `ready` once start-up has succeeded, and `insist` on a second signal."""
    # Each stream is a file, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Not `asyncio.run`, which waits for ever for a task that swallows its cancellation, or for a thread.
    loop, told_to_stop = uvloop.new_event_loop(), asyncio.Event()
    asyncio.set_event_loop(loop)
    overtime = _timer(target.settings.drain + OVERTIME_SECONDS, _exit_from_blocked_loop)

    def ask() -> None:
        overtime.start()
        loop.call_soon_threadsafe(told_to_stop.set)

    async def until_told() -> None:
        ready()
        await told_to_stop.wait()
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)

    on_signals(ask, insist)
    try:
        loop.run_until_complete(_serve(target, listener, until_told))
    finally:
        loop.run_until_complete(_cancel_other_tasks())
        overtime.cancel()


def exit_despite_threads(status: int) -> None:
    """Call this last. Python would wait for every thread, even one that an agent left blocked."""

    def check() -> None:
        if any(not each.daemon and each is not threading.main_thread() for each in threading.enumerate()):
            log.warning("Exiting while an agent's thread is still running")
            os._exit(status)

    _timer(LAST_TASKS_SECONDS, check).start()


async def _serve(target: LoadedTarget, listener: socket.socket, until: Callable[[], Awaitable[None]]) -> None:
    certificate, is_serving = Certificate(target.settings), asyncio.Event()

    async def until_told() -> None:
        is_serving.set()
        await until()

    async with contextlib.AsyncExitStack() as lifespans:
        try:
            telemetry.set_global_provider(foundry.service_name())
            for gateway in target.gateways:
                gateway.recover_after = is_serving  # a resumed agent may need what the app's lifespan opens
                await gateway.start()
                await lifespans.enter_async_context(gateway.lifespan())
        except (ValueError, OSError) as error:
            if isinstance(error, OSError) and error.filename:
                raise SettingsError(
                    f"cannot use {error.filename} ({error.strerror}): choose another path"
                ) from None
            raise SettingsError(str(error)) from None
        runtime = target.gateways[0].runtime
        runtime.tasks.start_service(pace_collections(runtime.runs))
        runtime.tasks.start_service(Reloader(target, certificate).reload_on_hangups())
        if target.app in target.gateways:
            await serve(
                target.app, target.settings, listener, until_told, target.gateways, certificate.context
            )
        else:
            outer = OuterApp(target.app, target.settings.drain)
            await serve(
                outer, target.settings, listener, until_told, [outer, *target.gateways], certificate.context
            )


async def _cancel_other_tasks() -> None:
    if tasks := [
        task for task in asyncio.all_tasks() if task is not asyncio.current_task() and task.cancel()
    ]:
        await asyncio.wait(tasks, timeout=LAST_TASKS_SECONDS)


def _exit_from_blocked_loop() -> None:
    log.error("Exiting without a drain: something blocks the event loop")
    os._exit(1)


def _timer(seconds: float, callback: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, callback)
    timer.daemon = True
    return timer


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """Uvicorn cancels the connections that outlast the drain, and then reports that as a fault."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
