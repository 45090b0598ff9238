"""What all runs of one gateway share, from its start to its shutdown."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from gateway.config.settings import Settings
from gateway.core.errors import GatewayError, shutting_down
from gateway.core.observer import Observer
from gateway.core.run_request import User
from gateway.core.seal import Sealer
from gateway.core.tasks import TaskOwner
from gateway.core.timers import Timers
from gateway.pipeline.tools.connections import MCPConnections
from gateway.runtime.accounting.accounting import Accounting
from gateway.runtime.capacity import Capacity, Reservation
from gateway.runtime.drain import Drain
from gateway.runtime.leases import Leases
from gateway.runtime.registry import ModelRegistry
from gateway.runtime.webhooks import WebhookSender
from gateway.store import Store, schema
from gateway.store.database import StoreUnavailable
from gateway.store.files.upload import FileLimits

UNCOUNTED_BYTES = 2**20  # of each body and history. `max_runs` bounds those
MAX_FILE_IN_MEMORY = 16 * 2**20  # a larger one would push all else out of a memory store


class ActiveRun(Protocol):
    def is_response(self, tenant: str, id: str) -> bool: ...

    def hand_over(self) -> None: ...

    def stop(self, why: GatewayError) -> None: ...


class Runtime:
    def __init__(
        self, settings: Settings, models: ModelRegistry, observers: list[Observer], has_tenants: bool
    ) -> None:
        self.settings = settings
        self.models = models
        self.observers = observers
        self.resources: Any = None  # what the user's lifespan yields
        self.timers = Timers()
        self.webhooks = WebhookSender(self.settings)
        self.store = Store(settings.store, settings.lease, settings.max_history_bytes)
        self.sealer = Sealer(partial(self.store.database.read, schema.seal_key))
        self.leases = Leases(self.store)
        self.mcp_connections = MCPConnections()
        self.tasks = TaskOwner()
        self.drain = Drain(settings.drain)
        self.runs: set[ActiveRun] = set()
        self.run_slots = Capacity(settings.max_runs, "runs at once", has_tenants)
        self.input_bytes = Capacity(
            settings.max_bytes_in_flight, "bytes of large inputs at once", has_tenants
        )
        self.accounting = Accounting(self.store.database, observers, self.share_among_tenants)
        self._started_observers: list[Observer] = []

    @property
    def file_limits(self) -> FileLimits:
        settings = self.settings
        largest = settings.max_file_bytes
        return FileLimits(
            largest if self.store.database.shared else min(largest, MAX_FILE_IN_MEMORY),
            settings.max_tenant_file_bytes,
            2 * settings.body_timeout + settings.lease,  # a chunk can span two of a body's timed MiB
        )

    def share_among_tenants(self) -> None:
        """Keys can be added while the server runs."""
        self.run_slots.has_tenants = self.input_bytes.has_tenants = True

    def reserve_slot(self, user: User) -> Reservation:
        """Every kind of work takes a slot, and a drain waits until all are free."""
        if self.drain.is_over:
            raise shutting_down()
        reservation = Reservation(user.tenant)
        reservation.take(self.run_slots)
        return reservation

    def reserve_bytes(self, reservation: Reservation, size: int, force: bool = False) -> None:
        reservation.take(self.input_bytes, size - UNCOUNTED_BYTES, force)

    async def start(self) -> None:
        """Called again on each new event loop, and after a failure."""
        if not self.drain.has_begun:
            self.drain = Drain(self.settings.drain)  # an event belongs to the loop that waited for it
        with suppress(StoreUnavailable):  # it was logged, and each use tries again
            await self.store.database.open()
        for backend in self.models.backends():
            await backend.start()
            # This raises for a fallback that names no model.
            backend.enforced(lambda inner: inner, lambda name: self.models.find(name).backend)
        for observer in self.observers[len(self._started_observers) :]:
            await observer.start()
            self._started_observers.append(observer)
        self.models.check_hooks()
        await self.accounting.start(self.tasks)

    def begin_drain(self) -> None:
        if not self.drain.has_begun:
            self.drain.begin()
            for run in self.runs:
                run.hand_over()

    async def end_drain(self) -> None:
        """Refuse new work, and fail the runs that are left."""
        self.drain.is_over = True
        while self.runs:
            for run in self.runs:
                run.stop(
                    GatewayError("The server shut down during this run.", status=503, code="server_error")
                )
            await asyncio.sleep(0.02)

    async def close(self) -> None:
        await self.tasks.close()
        self.leases.close()
        await self.mcp_connections.close()
        for backend in self.models.backends():
            await backend.close()
        for observer in self._started_observers:
            await observer.close()
        await self.accounting.close()
        await self.store.database.close()
