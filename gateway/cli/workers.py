"""Several serving processes on one port."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from gateway.cli.target import load
from gateway.serving import run_worker
from gateway.settings import SettingsError

CANNOT_START = 2


def supervise(count: int, target: str | None, flags: dict[str, Any], listener: socket.socket) -> int:
    """Replaces a worker that dies, until told to stop."""
    stopping, status = False, 0

    def spawn() -> BaseProcess:
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=(target, flags, listener))
        worker.start()
        return worker

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    workers = [spawn() for _ in range(count)]
    while not stopping:
        wait([worker.sentinel for worker in workers], timeout=0.1)
        for index, worker in enumerate(workers):
            if worker.exitcode == CANNOT_START:
                stopping, status = True, CANNOT_START
            elif worker.exitcode is not None and not stopping:
                time.sleep(0.2)
                workers[index] = spawn()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()
    return status


def _work(target: str | None, flags: dict[str, Any], listener: socket.socket) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        run_worker(load(target, flags), listener)
    except SettingsError as error:
        print(f"gateway: {error}", file=sys.stderr)
        sys.exit(CANNOT_START)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
