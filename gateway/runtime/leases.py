"""Keeps this replica's leases alive, from a thread that an agent cannot block, and hears requests to stop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Literal

from gateway.store import Store
from gateway.store.database import StoreUnavailable
from gateway.store.lease import Lease
from gateway.store.turn_queue import StopRequest, stop_topic

RENEWALS_PER_LEASE = 4

# lost: another replica has taken the run.
LeaseNews = StopRequest | Literal["lost"]


class HeldLease:
    def __init__(self, lease: Lease, is_stored: bool) -> None:
        self.lease = lease
        self.is_stored = is_stored  # until its row is committed, a missing row is no loss
        self.loop = asyncio.get_running_loop()
        self.on_notice: Callable[[], None] | None = None
        self._news: LeaseNews | None = None
        self._on_news: Callable[[LeaseNews], None] | None = None

    def subscribe(self, on_news: Callable[[LeaseNews], None] | None) -> None:
        """It also hears what came before."""
        self._on_news = on_news
        if on_news and self._news:
            on_news(self._news)

    def tell(self, news: LeaseNews) -> None:
        self._news = news
        self.subscribe(self._on_news)


class Leases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[str, HeldLease] = {}
        # For the thread: an owner whose run may have been asked to stop, or None to end.
        self._notices: SimpleQueue[str | None] | None = None

    def hold(self, lease: Lease, is_stored: bool, can_be_stopped: bool) -> HeldLease:
        if self._notices is None:
            self._notices = SimpleQueue()
            threading.Thread(
                target=self._work, args=(self._notices,), name="gateway-leases", daemon=True
            ).start()
        held = self._held[lease.owner] = HeldLease(lease, is_stored)
        if can_be_stopped:
            held.on_notice = partial(self._notices.put, lease.owner)
            self._store.database.listen(stop_topic(lease.id), held.on_notice)
        return held

    def drop(self, held: HeldLease) -> None:
        """Stop renewing it. If its run is unfinished, some replica's recovery will find it."""
        held.subscribe(None)
        if self._held.pop(held.lease.owner, None) and held.on_notice:
            self._store.database.stop_listening(stop_topic(held.lease.id), held.on_notice)

    def holds(self, owner: str) -> bool:
        return owner in self._held and not self._held[owner].loop.is_closed()

    def close(self) -> None:
        if self._notices:
            self._notices.put(None)
            self._notices = None

    def _work(self, notices: SimpleQueue[str | None]) -> None:
        interval = self._store.runs.lease_seconds / RENEWALS_PER_LEASE
        due = monotonic() + interval
        with asyncio.Runner() as runner:
            while None not in (owners := _take_all(notices, due - monotonic())):
                held = self._held.copy()
                if monotonic() >= due:
                    owners, due = set(held), monotonic() + interval
                if leases := [
                    each for owner, each in held.items() if owner in owners and not each.loop.is_closed()
                ]:
                    with suppress(StoreUnavailable):
                        runner.run(self._renew(leases))

    async def _renew(self, leases: list[HeldLease]) -> None:
        stored = {held.lease.owner for held in leases if held.is_stored}
        renewed = await self._store.runs.renew([held.lease.owner for held in leases])
        for held in leases:
            owner = held.lease.owner
            news: LeaseNews | None = renewed.get(owner)
            if owner in stored and owner not in renewed:
                news = "lost"
            if news:
                with suppress(RuntimeError):  # its loop has closed
                    held.loop.call_soon_threadsafe(held.tell, news)


def _take_all(queue: SimpleQueue[str | None], timeout: float) -> set[str | None]:
    taken = set()
    with suppress(Empty):
        taken.add(queue.get(timeout=max(timeout, 0)))
        while True:
            taken.add(queue.get_nowait())
    return taken
