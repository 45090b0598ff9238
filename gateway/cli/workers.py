"""Several serving processes on one port, and new ones when the code changes."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gateway.cli.messages import CANNOT_START, refuse, set_log_level
from gateway.cli.reloading import take_hangup
from gateway.cli.target import folder_of, load
from gateway.cli.worker import exit_despite_threads, run_worker
from gateway.config.settings import Settings, SettingsError
from gateway.observe import logs
from gateway.server.signals import on_signals

log = logging.getLogger("gateway")

TICK_SECONDS = 0.1
RETRY_SECONDS = 1  # between the starts of a worker that keeps dying


def supervise(
    target: str | None,
    flags: dict[str, Any],
    settings: Settings,
    listener: socket.socket,
    ready: Callable[[], object],
) -> int:
    with ExitStack() as stack:
        if settings.workers > 1 and not (settings.metrics_dir or settings.no_metrics):
            try:
                flags = {**flags, "metrics_dir": stack.enter_context(TemporaryDirectory(prefix="gateway-"))}
            except OSError:
                raise SettingsError(
                    "workers need a writable temporary folder: set --metrics-dir, or --no-metrics"
                ) from None
        if settings.reload:
            flags = {"drain": 0, **flags}  # a draining worker would go on answering with the old code
        supervisor = Supervisor(settings.workers, listener, (target, flags, settings.log_format))
        ticks = _changes(folder_of(target)) if settings.reload else _no_changes()
        return supervisor.run(ticks, ready)


class Worker:
    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self._hears, tells = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.get_context("spawn").Process(target=_work, args=(*arguments, tells))
        self.process.start()
        self.born = time.monotonic()
        tells.close()

    def started(self, give_up: Callable[[], bool]) -> bool:
        while not self._hears.poll(TICK_SECONDS):
            if give_up():
                return False
        try:
            return bool(self._hears.recv())
        except EOFError:
            return False


class Supervisor:
    def __init__(self, count: int, listener: socket.socket, arguments: tuple[Any, ...]) -> None:
        self._count = count
        self._listener = listener
        self._arguments = arguments
        self._workers: list[Worker] = []
        self._children: list[Worker] = []  # those too that are starting or stopping
        self._stopping = False
        self._status = 0

    def run(self, ticks: Iterator[object], ready: Callable[[], object]) -> int:
        on_signals(self._stop, self._kill)
        try:
            next(ticks)  # so that a change during the start is seen
            if not self._renew():
                return self._status if self._stopping else CANNOT_START
            ready()
            for changed in ticks:
                if self._stopping:
                    break
                if changed and self._renew():
                    log.info("Reloaded")
                elif changed:
                    log.warning("Not reloaded: the last version that started is still serving")
                if take_hangup():
                    self._pass_on_hangup()
                self._replace_dead()
        except (OSError, ValueError):
            if not self._stopping:  # else a signal has closed the listener under a worker's start
                raise
        finally:
            self._stop()
            for child in self._children:
                child.process.join()
        return self._status

    def _renew(self) -> bool:
        """Start a whole set of workers, and only then stop the old set."""
        new: list[Worker] = []
        for count in (1, self._count - 1):  # one goes first, so that a mistake is told once
            batch = [self._spawn() for _ in range(count)]
            new += batch
            if not (started := all(worker.started(lambda: self._stopping) for worker in batch)):
                break
        if started:
            self._workers, new = new, self._workers
        for worker in new:
            if not started:
                worker.process.join(RETRY_SECONDS)  # it may still be telling why
            worker.process.terminate()
        for worker in new:
            worker.process.join()
        return started

    def _pass_on_hangup(self) -> None:
        """Each worker reloads by itself, so that its streams go on."""
        for worker in self._workers:
            if worker.process.is_alive() and worker.process.pid:
                os.kill(worker.process.pid, signal.SIGHUP)

    def _replace_dead(self) -> None:
        for index, worker in enumerate(self._workers):
            status = worker.process.exitcode
            if status is not None and time.monotonic() - worker.born > RETRY_SECONDS and not self._stopping:
                log.warning("Worker %s ended with status %s; starting another", worker.process.pid, status)
                self._workers[index] = self._spawn()

    def _spawn(self) -> Worker:
        worker = Worker((*self._arguments, self._listener))
        self._children = [*(child for child in self._children if child.process.is_alive()), worker]
        return worker

    def _stop(self) -> None:
        self._stopping = True
        # First, or the port would take connections after the workers have left it, and then reset them.
        self._listener.close()
        for child in self._children:
            child.process.terminate()

    def _kill(self, status: int) -> None:
        self._status = status
        for child in self._children:
            child.process.kill()


def _changes(folder: Path) -> Iterator[object]:
    from watchfiles import PythonFilter, watch

    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    return watch(
        folder,
        watch_filter=PythonFilter(extra_extensions=[".toml"]),
        rust_timeout=int(TICK_SECONDS * 1000),
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )


def _no_changes() -> Iterator[object]:
    while True:
        yield None
        time.sleep(TICK_SECONDS)


def _work(
    target: str | None, flags: dict[str, Any], log_format: str, listener: socket.socket, tells: Connection
) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        try:
            loaded = load(target, flags)
        finally:
            logs.configure(log_format)
        set_log_level(loaded.settings)
        # A terminal signals every process, and the supervisor signals again: only it may insist.
        run_worker(loaded, listener, lambda: tells.send(True), insist=lambda _: None)
        exit_despite_threads(0)
    except SettingsError as error:
        sys.exit(refuse(error))
    except KeyboardInterrupt:
        pass


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
