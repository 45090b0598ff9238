"""SIGTERM and Ctrl-C, in a process that is ours and in one that is not."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# `timeout` and some init programs signal both a process and its group, which counts as one request to stop.
SAME_REQUEST_SECONDS = 0.1


def on_signals(ask: Callable[[], object], insist: Callable[[int], object]) -> None:
    """The first signal asks to stop, and the second insists, with the exit status.

    These are not an event loop's handlers: an agent may be blocking it.
    """
    asked_at: float | None = None

    def handle(number: int, _: object) -> None:
        nonlocal asked_at
        if asked_at is None:
            asked_at = time.monotonic()
            ask()
        elif time.monotonic() - asked_at > SAME_REQUEST_SECONDS:
            insist(128 + number)

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)


@contextmanager
def before_servers_handler(callback: Callable[[], object]) -> Iterator[None]:
    """Call back on the event loop when the server that runs this process is told to stop."""
    loop, theirs = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)
    if not callable(theirs) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(callback)
        theirs(number, frame)

    numbers = [number for number in (signal.SIGTERM, signal.SIGINT) if signal.getsignal(number) == theirs]
    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is handle:
                signal.signal(number, theirs)
