"""What came before a turn: checked up front, read at most once, and only if somebody asks."""

import asyncio

from gateway.core.errors import GatewayError, previous_not_found
from gateway.core.items import Item
from gateway.core.outcome import RUNNING, Status
from gateway.core.run_request import StorageOptions
from gateway.runtime.capacity import Reservation
from gateway.runtime.outages import persistently
from gateway.runtime.runtime import Runtime
from gateway.store.conversations import END
from gateway.store.histories import StoredHistory


class History:
    def __init__(
        self, runtime: Runtime, tenant: str, storage: StorageOptions, reservation: Reservation
    ) -> None:
        self.loaded: list[Item] | None = None
        self.position: int | None = None  # how much of the conversation belongs to it
        self.unfinished = False  # the previous turn was still running
        self.is_patient = False  # with a store that is away, once no client waits for its run
        self._runtime = runtime
        self._tenant = tenant
        self._storage = storage
        self._reservation = reservation
        self._reading: asyncio.Task[list[Item]] | None = None

    async def check(self, known: Status | None = None) -> None:
        """Raise if it is missing. This reads no items, and nothing if the chain's status is `known`."""
        if known:
            return self._note(known)
        store, storage = self._runtime.store, self._storage
        if self.loaded is not None or storage.unstored_history is not None:
            return
        if storage.conversation_id is not None:
            conversation = await store.conversations.get(
                self._tenant, storage.conversation_id, "conversation"
            )
            self.position = conversation.length if self.position is None else self.position
        else:
            self._note(await store.histories.chain_status(self._tenant, storage.previous_id or ""))

    async def items(self) -> list[Item]:
        """Callers share one read. It outlives a caller's cancellation, and a failed one is tried anew."""
        if self.loaded is not None:
            return self.loaded
        if self._reading is None:
            read = persistently(self._runtime, self._read, True) if self.is_patient else self._read()
            self._reading = self._runtime.tasks.start(read)
            self._reading.add_done_callback(self._forget_read)
        return await asyncio.shield(self._reading)

    def reset(self, position: int | None) -> None:
        """The turns ahead of this one have changed it."""
        self.loaded = self._reading = None
        self.position = position

    async def _read(self) -> list[Item]:
        if (items := self._storage.unstored_history) is None:
            stored = await self._read_store()
            try:
                self._runtime.reserve_bytes(self._reservation, stored.size)
            except GatewayError:
                stored.items.clear()  # the error's traceback would keep them until the next collection
                raise
            items = stored.items
        self.loaded = await self._runtime.sealer.open_items(self._tenant, items)
        return self.loaded

    async def _read_store(self) -> StoredHistory:
        histories, storage = self._runtime.store.histories, self._storage
        if storage.conversation_id is not None:
            before = END if self.position is None else self.position
            conversation = await histories.conversation(self._tenant, storage.conversation_id, before)
            self.position = conversation.position
            return conversation
        chain = await histories.chain(self._tenant, storage.previous_id or "")
        self._note(chain.status if chain else None)
        assert chain
        return chain

    def _forget_read(self, reading: asyncio.Task[list[Item]]) -> None:
        if (reading.cancelled() or reading.exception()) and reading is self._reading:
            self._reading = None

    def _note(self, status: Status | None) -> None:
        if status is None:
            raise previous_not_found(self._storage.previous_id or "")
        self.unfinished = status in RUNNING
