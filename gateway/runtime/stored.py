"""What any replica can do with a stored response: read, follow, cancel, delete, list its input."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from gateway.core.errors import GatewayError, not_found, shutting_down
from gateway.core.items import Item
from gateway.core.outcome import RUNNING
from gateway.runtime.history import previous_not_found
from gateway.runtime.services import Services
from gateway.store.database import StoreUnavailable
from gateway.store.log import progress_topic
from gateway.store.records import Record


class Stored:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store

    async def find(self, tenant: str, id: str, with_input: bool = False) -> Record:
        if record := await self._store.responses.get(tenant, id, with_input):
            return record
        raise not_found("Response", id)

    async def get(self, tenant: str, id: str, with_input: bool = False) -> Record:
        """A running foreground response belongs to its request alone."""
        record = await self.find(tenant, id, with_input)
        if record.status in RUNNING and not record.background:
            raise not_found("Response", id)
        return record

    async def ended(self, tenant: str, id: str) -> Record:
        with self._store.database.watch(progress_topic(id)) as watch:
            while (record := await self.find(tenant, id)).status in RUNNING:
                if self._services.draining.is_set():
                    raise shutting_down()
                await watch.changed()
        return record

    async def follow(self, tenant: str, id: str, start: int) -> AsyncGenerator[bytes, None]:
        """The log from frame `start` to its end. It rides out a store that is away."""
        with self._store.database.watch(progress_topic(id)) as watch:
            while True:
                state = "running"
                with suppress(StoreUnavailable):
                    frames, state = await self._store.log.read(tenant, id, start)
                    if frames.data:
                        start = frames.end
                        yield frames.data
                if state == "ended":
                    return
                if state == "running":
                    await watch.changed()

    async def cancel(self, tenant: str, id: str) -> Record:
        record = await self.get(tenant, id)
        if not record.background:
            raise GatewayError(
                "Only a background response can be cancelled. Close a foreground one's connection."
            )
        if record.status in RUNNING:
            await self._store.runs.request_stop(tenant, id, "cancelled")
            record = await self.ended(tenant, id)
        if record.status != "cancelled":
            raise GatewayError(f"Cannot cancel a response that is already {record.status}.")
        return record

    async def delete(self, tenant: str, id: str) -> None:
        if (await self.get(tenant, id)).status in RUNNING:
            raise GatewayError("Cannot delete a running response. Cancel it first.")
        if not await self._store.responses.delete(tenant, id):
            raise not_found("Response", id)

    async def input_items(self, tenant: str, id: str) -> list[Item]:
        """Its inherited history, then its own input."""
        record = await self.get(tenant, id, with_input=True)
        earlier: list[Item] = []
        if record.previous_id:
            if not (chain := await self._store.responses.chain(tenant, record.previous_id)):
                raise previous_not_found(record.previous_id)
            earlier = chain[1]
        elif record.conversation_id and record.conversation_position:
            earlier = await self._store.conversations.earlier(
                tenant, record.conversation_id, record.conversation_position
            )
        return earlier + record.input
