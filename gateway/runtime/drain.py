"""Where a replica is in its shutdown."""

import asyncio
import math
from time import monotonic


class Drain:
    """New requests are served until it is over, since a balancer may still be sending them."""

    def __init__(self, seconds: float) -> None:
        self.has_begun = False
        self.began_at = math.inf
        self.is_over = False
        self.shutdown = asyncio.Event()  # for the work that starts now
        self._seconds = seconds

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.began_at + self._seconds - monotonic())

    def begin(self) -> None:
        self.has_begun, self.began_at = True, monotonic()
        self.shutdown.set()
        # Work that starts from now on should not give up at once.
        self.shutdown = asyncio.Event()
        asyncio.get_running_loop().call_later(self._seconds / 2, self.shutdown.set)
