"""A read deadline that moves with every token, at less cost than a timer for each read."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic


class Watchdog:
    def __init__(self, on_timeout: Callable[[], object]) -> None:
        self.deadline = math.inf  # by `monotonic`. It may be put off by assignment
        self._on_timeout = on_timeout
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = math.inf

    def watch(self, deadline: float) -> None:
        self.deadline = deadline
        if deadline < self._rings_at:
            self.close()
            self._rings_at = deadline
            self._timer = asyncio.get_running_loop().call_later(
                max(deadline - monotonic(), 0.001), self._ring
            )

    def close(self) -> None:
        self._rings_at = math.inf
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        self.close()
        if monotonic() >= self.deadline:
            self._on_timeout()
        else:
            self.watch(self.deadline)
