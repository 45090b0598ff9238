"""What came before a turn: checked up front, read at most once, and only if somebody asks."""

import asyncio

from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.core.outcome import RUNNING, Status
from gateway.runtime.compaction import since_compaction
from gateway.runtime.inputs import unsealed
from gateway.runtime.seal import Sealer
from gateway.store import Store
from gateway.store.conversations import END


class History:
    def __init__(
        self, store: Store, sealer: Sealer, tenant: str, previous_id: str | None, conversation_id: str | None
    ) -> None:
        self._store = store
        self._sealer = sealer
        self._tenant = tenant
        self._previous_id = previous_id
        self._conversation_id = conversation_id
        self._reading: asyncio.Task[list[Item]] | None = None
        self.position: int | None = None  # how much of the conversation belongs to it
        self.unfinished = False  # the previous turn was still running

    async def check(self) -> None:
        if self._conversation_id is not None:
            conversation = await self._store.conversations.get(
                self._tenant, self._conversation_id, "conversation"
            )
            self.position = conversation.length
        elif self._previous_id is not None:
            self._note(await self._store.responses.chain_status(self._tenant, self._previous_id))

    async def items(self) -> list[Item]:
        """Callers share one read. It outlives a caller's cancellation, and a failed one is tried anew."""
        if self._reading is None:
            self._reading = asyncio.create_task(self._read())
            self._reading.add_done_callback(self._forget_failure)
        return self._reading.result() if self._reading.done() else await asyncio.shield(self._reading)

    def reset(self, position: int | None) -> None:
        """The turns ahead of this one have changed it."""
        self._reading = None
        self.position = position

    async def _stored_items(self) -> list[Item]:
        if self._conversation_id is not None:
            before = END if self.position is None else self.position
            self.position, items = await self._store.conversations.history(
                self._tenant, self._conversation_id, before
            )
            return items
        chain = await self._store.responses.chain(self._tenant, self._previous_id or "")
        self._note(chain[0] if chain else None)
        return chain[1] if chain else []

    async def _read(self) -> list[Item]:
        return await unsealed(since_compaction(await self._stored_items()), self._tenant, self._sealer)

    def _forget_failure(self, reading: asyncio.Task[list[Item]]) -> None:
        if (reading.cancelled() or reading.exception()) and reading is self._reading:
            self._reading = None

    def _note(self, status: Status | None) -> None:
        if status is None:
            raise previous_not_found(self._previous_id or "")
        self.unfinished = status in RUNNING


def previous_not_found(id: str) -> GatewayError:
    return GatewayError(
        f"Previous response with id '{id[:256]}' not found.",
        code="previous_response_not_found",
        param="previous_response_id",
    )
