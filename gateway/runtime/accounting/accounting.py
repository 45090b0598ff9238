"""The keys, the limits and the ledger of one gateway, and their upkeep."""

import asyncio
from collections.abc import Callable, Sequence

from gateway.core.backend import Planner
from gateway.core.observer import Observer
from gateway.core.tasks import TaskOwner
from gateway.runtime.accounting.ledger import Ledger
from gateway.runtime.accounting.limiter import Limiter
from gateway.runtime.accounting.meter import AgentMeter, ModelMeter
from gateway.store.accounts.directory import POLL_SECONDS, Directory
from gateway.store.database import Database


class Accounting:
    def __init__(
        self, database: Database, observers: Sequence[Observer], on_tenants: Callable[[], None]
    ) -> None:
        """`on_tenants` is called when the store has keys, which can come from several tenants."""
        self.directory = Directory(database, lambda: on_tenants() if self.directory.by_id else None)
        self.limiter = Limiter(database, self.directory)
        self.ledger = Ledger(database, self.limiter)
        self._database = database
        self._observers = observers

    def metered(self, inner: Planner, name: str) -> Planner:
        """`name` is the one that the model was registered under."""
        if inner.abilities.kind == "agent":
            return AgentMeter(inner, name, self.ledger, self.limiter)
        return ModelMeter(inner, name, self.ledger, self.limiter)

    async def start(self, tasks: TaskOwner) -> None:
        if self._database.was_reached:
            await self.directory.refresh()
        tasks.start_service(self._poll_forever())
        tasks.start_service(self.ledger.write_forever())

    async def close(self) -> None:
        await self.ledger.close()

    async def _poll_forever(self) -> None:
        while True:
            for observer in self._observers:
                observer.store_checked(self.directory.is_reachable)
            await asyncio.sleep(POLL_SECONDS)
            await self.directory.refresh()
