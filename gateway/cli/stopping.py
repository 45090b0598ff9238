"""SIGTERM and Ctrl-C: the first asks to stop, and the second insists."""

import signal
import time
from collections.abc import Callable

# `timeout` and some init programs signal both a process and its group, which is one wish.
SAME_WISH_SECONDS = 0.1


def on_signals(ask: Callable[[], object], insist: Callable[[int], object]) -> None:
    """`insist` gets the exit status. These are not an event loop's handlers: an agent may be blocking it."""
    asked_at: float | None = None

    def handle(number: int, _: object) -> None:
        nonlocal asked_at
        if asked_at is None:
            asked_at = time.monotonic()
            ask()
        elif time.monotonic() - asked_at > SAME_WISH_SECONDS:
            insist(128 + number)

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
