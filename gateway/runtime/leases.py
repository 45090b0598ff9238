"""Keeps this replica's leases alive, from a thread that an agent cannot block."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from gateway.store.database import StoreUnavailable
from gateway.store.lease import Lease
from gateway.store.runs import Runs

BEATS_PER_LEASE = 4


class Leases:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._held: dict[str, tuple[asyncio.AbstractEventLoop, Callable[[], None]]] = {}
        self._closed: threading.Event | None = None

    def keep(self, lease: Lease, on_lost: Callable[[], None]) -> None:
        self._held[lease.owner] = (asyncio.get_running_loop(), on_lost)
        if self._closed is None:
            self._closed = threading.Event()
            threading.Thread(
                target=self._beat, args=(self._closed,), name="gateway-leases", daemon=True
            ).start()

    def drop(self, lease: Lease) -> None:
        """Stop renewing it. If its run is unfinished, some replica's recovery will find it."""
        self._held.pop(lease.owner, None)

    def holds(self, owner: str) -> bool:
        return owner in self._held and not self._held[owner][0].is_closed()

    def close(self) -> None:
        if self._closed:
            self._closed.set()
            self._closed = None

    def _beat(self, closed: threading.Event) -> None:
        with asyncio.Runner() as runner:
            while not closed.wait(self._runs.lease_seconds / BEATS_PER_LEASE):
                held = {
                    owner: entry for owner, entry in self._held.copy().items() if not entry[0].is_closed()
                }
                if not held:
                    continue
                with suppress(StoreUnavailable):
                    for owner in held.keys() - runner.run(self._runs.renew(list(held))):
                        loop, on_lost = held[owner]
                        with suppress(RuntimeError):  # its loop has closed
                            loop.call_soon_threadsafe(on_lost)
