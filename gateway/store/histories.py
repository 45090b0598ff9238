"""Reads what came before a turn: a chain of responses, a conversation, or a chain that starts in one.

It reads from the newest item back, a slice at a time, so that a long history keeps no other reader waiting
and one that is over the limit is not read to its start.
"""

import asyncio
from contextlib import AsyncExitStack
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from gateway.core.errors import CONTEXT_LENGTH, GatewayError
from gateway.core.history import kept_by_compaction, lasting, since_compaction
from gateway.core.items import Compaction, Item
from gateway.core.outcome import Status
from gateway.store import chunks, conversations
from gateway.store.checkpoints import OUTPUT
from gateway.store.chunking import StoredInput, hashes_in, join_input
from gateway.store.database import Database, storable, stored_decoder

SLICE_BYTES = 2**20

# The response $2 and those before it, without their items.
ANCESTORS = """
    WITH RECURSIVE chain (depth, id, status, previous_id, conversation_id, conversation_position) AS (
        SELECT 0, id, status, previous_id, conversation_id, conversation_position
        FROM gw_responses WHERE tenant = $1 AND id = $2
        UNION ALL
        SELECT depth + 1, r.id, r.status, r.previous_id, r.conversation_id, r.conversation_position
        FROM chain JOIN gw_responses r ON r.tenant = $1 AND r.id = chain.previous_id
    )
"""
# The response's own row, if it and all before it exist.
IF_WHOLE = """
    FROM chain WHERE depth = 0 AND EXISTS (
        SELECT 1 FROM chain start WHERE previous_id IS NULL AND (
            coalesce(conversation_position, 0) = 0
            OR EXISTS (SELECT 1 FROM gw_conversations c WHERE c.tenant = $1 AND c.id = start.conversation_id)
        )
    )
"""
_STATUS_IF_WHOLE = f"{ANCESTORS} SELECT status {IF_WHOLE}"
_SIZE = "{size}(r.input) + {size}(r.output) + r.chunk_bytes"
# As one row, since each row that SQLite returns waits for the interpreter's lock.
_CHAIN_SLICE = f"""
    WITH RECURSIVE chain (depth, status, previous_id, conversation_id, position, items, total) AS (
        SELECT 0, r.status, r.previous_id, r.conversation_id, r.conversation_position,
            r.input || ',' || {OUTPUT}, {_SIZE}
        FROM gw_responses r WHERE r.tenant = $1 AND r.id = $2
        UNION ALL
        SELECT depth + 1, r.status, r.previous_id, r.conversation_id, r.conversation_position,
            r.input || ',' || {OUTPUT}, total + {_SIZE}
        FROM chain JOIN gw_responses r ON r.tenant = $1 AND r.id = chain.previous_id AND total < $3
    )
    SELECT
        max(CASE WHEN depth = 0 THEN status END),
        (SELECT previous_id FROM chain ORDER BY depth DESC LIMIT 1),
        max(conversation_id), max(position),
        '[' || {{concat}}('[' || depth || ',' || items || ']', ',') || ']'
    FROM chain
"""
_IS_ITEM_BEFORE = """
    i.tenant = $1 AND i.conversation_id = $2 AND i.position = (
        SELECT max(position) FROM gw_conversation_items
        WHERE tenant = $1 AND conversation_id = $2 AND position < BEFORE AND position >= 0
    ) AND i.position >= 0
"""
_CONVERSATION_SLICE = f"""
    WITH RECURSIVE slice (position, item, total) AS (
        SELECT i.position, i.item, {{size}}(i.item) FROM gw_conversation_items i
        WHERE {_IS_ITEM_BEFORE.replace("BEFORE", "$3")}
        UNION ALL
        SELECT i.position, i.item, total + {{size}}(i.item) FROM slice CROSS JOIN gw_conversation_items i
        WHERE {_IS_ITEM_BEFORE.replace("BEFORE", "slice.position")} AND total < $4
    )
    SELECT (SELECT length FROM gw_conversations WHERE tenant = $1 AND id = $2), min(position), max(total),
        '[' || {{concat}}('[' || position || ',' || item || ']', ',') || ']'
    FROM slice
"""

_decode_turns = stored_decoder(list[tuple[int, StoredInput, list[Item]]])
_decode_placed = stored_decoder(list[tuple[int, Item]])


class StoredHistory(NamedTuple):
    items: list[Item]  # oldest first, from the last compaction on
    size: int  # about their bytes
    status: Status | None = None  # of a chain's last response
    position: int | None = None  # where a conversation's items end


class _Collector(AsyncExitStack):
    """Takes slices, newest first."""

    def __init__(self, max_bytes: int, long_read: asyncio.Lock) -> None:
        super().__init__()
        self.size = 0
        self._max_bytes = max_bytes
        self._long_read: asyncio.Lock | None = long_read
        self._slices: list[list[Item]] = []
        self._has_summary = False
        self.callback(self._slices.clear)  # an error's traceback would keep them until the next collection

    async def add(self, items: list[Item], size: int) -> None:
        if self._has_summary or Compaction in map(type, items):  # only what the summary leaves counts
            items = kept_by_compaction(items) if self._has_summary else since_compaction(items)
            size, self._has_summary = len(msgspec.json.encode(items)), True
        self._slices.append(items)
        self.size += size
        if self.size > self._max_bytes:
            message = (
                f"The history is over this server's limit of {self._max_bytes} bytes."
                " Compact it from an earlier turn, or start anew."
            )
            raise GatewayError(message, code=CONTEXT_LENGTH, param="input")
        if self.size >= SLICE_BYTES and self._long_read:
            lock, self._long_read = self._long_read, None
            await self.enter_async_context(lock)

    def items(self) -> list[Item]:
        return since_compaction([item for items in reversed(self._slices) for item in items])


class Histories:
    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        # A tenant reads one long history at a time, which bounds the memory of those that end in a refusal.
        self._long_reads: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def chain_status(self, tenant: str, id: str) -> Status | None:
        """The response's status, if it and all before it exist. Reads no items."""
        rows = await self._database.rows(_STATUS_IF_WHOLE, tenant, id) if storable(id) else ()
        return rows[0][0] if rows else None

    async def chain(self, tenant: str, id: str) -> StoredHistory | None:
        """All items up to this response's output. None if a part of them was deleted."""
        if not storable(id):
            return None
        async with self._collector(tenant) as collector:
            last_status = None
            while id:
                [(status, id, conversation, position, text)] = await self._database.rows(
                    _CHAIN_SLICE, tenant, id, SLICE_BYTES
                )
                if status is None:
                    return None
                last_status = last_status or status
                if not await self._add_turns(tenant, text, collector):
                    return None
            if position and await self._read_conversation(tenant, conversation, position, collector) is None:
                return None
            return StoredHistory(collector.items(), collector.size, last_status)

    async def conversation(self, tenant: str, id: str, before: int = conversations.END) -> StoredHistory:
        """The items below a position."""
        async with self._collector(tenant) as collector:
            length = await self._read_conversation(tenant, id, before, collector) if storable(id) else None
            if length is None:
                raise conversations.missing(id, "conversation")
            return StoredHistory(collector.items(), collector.size, position=min(before, length))

    async def _add_turns(self, tenant: str, text: str, collector: _Collector) -> bool:
        """False if one of them was just deleted."""
        turns = sorted(_decode_turns(text), key=lambda turn: -turn[0])
        chunked = [input for _, input, _ in turns if not isinstance(input, list)]
        if (data := await chunks.read(self._database, tenant, chunked)) is None:
            return False
        items: list[Item] = []
        for _, input, output in turns:
            items += join_input(input, data)
            items += lasting(output)
        await collector.add(
            items, len(text) + sum(len(data[h]) for input in chunked for h in hashes_in(input))
        )
        return True

    async def _read_conversation(
        self, tenant: str, id: str, before: int, collector: _Collector
    ) -> int | None:
        """Returns its length when the read began, or None if there is no such conversation."""
        first_length = None
        while True:
            [(length, before, total, text)] = await self._database.rows(
                _CONVERSATION_SLICE, tenant, id, before, SLICE_BYTES
            )
            if length is None:
                return None
            first_length = int(length) if first_length is None else first_length
            if text:
                placed = sorted(_decode_placed(text), key=lambda pair: pair[0])
                await collector.add([item for _, item in placed], len(text))
            if not text or total < SLICE_BYTES:
                return first_length

    def _collector(self, tenant: str) -> _Collector:
        return _Collector(self._max_bytes, self._long_reads.setdefault(tenant, asyncio.Lock()))
