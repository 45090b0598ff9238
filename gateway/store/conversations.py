"""Conversations: ordered copies of items."""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from msgspec import Struct

from gateway.core.errors import CONVERSATION_LOCKED, GatewayError, not_found
from gateway.core.ids import new_id
from gateway.core.items import Item, Message, Text, id_prefix
from gateway.store import deletions, pauses, shared_states, turn_queue
from gateway.store.a2a import writes as a2a_tasks
from gateway.store.database import Database, Row, Transaction, storable, to_json

log = logging.getLogger("gateway.store")

END = 2**62
EXISTS = "SELECT 1 FROM gw_conversations WHERE tenant = $1 AND id = $2"
UNREADABLE = "This item is damaged in the store, and cannot be read. It can be deleted."

_decode_item = msgspec.json.Decoder(Item).decode
_decode_metadata = msgspec.json.Decoder(dict[str, str]).decode
_INSERT = (
    "INSERT INTO gw_conversations (tenant, id, created_at, updated_at, length, metadata)"
    " VALUES ($1, $2, $3, $3, 0, $4)"
)
_IN_ORDER = "gw_conversation_items WHERE tenant = $1 AND conversation_id = $2 AND position >= 0"
_BY_ID = "gw_conversation_items WHERE tenant = $1 AND conversation_id = $2 AND id"


class StoredConversation(Struct):
    id: str
    created_at: float
    metadata: dict[str, str]
    length: int = 0  # positions used so far, those of deleted items included


def _item_from(id: str, stored: str) -> Item:
    """One that cannot be read gives a message that says so, so that it spoils no list and can be deleted."""
    try:
        item: Item = _decode_item(stored)
    except ValueError as error:
        log.error("%s cannot be read: %s", id, error)
        return Message("system", [Text(UNREADABLE)], id=id, status="incomplete")
    return item


def _metadata_from(id: str, stored: str) -> dict[str, str]:
    try:
        return _decode_metadata(stored)
    except ValueError as error:
        log.error("The metadata of %s cannot be read: %s", id, error)
        return {}


def missing(id: str, param: str | None = None) -> GatewayError:
    return not_found("Conversation", id, param)


async def find(tx: Transaction, tenant: str, id: str, param: str | None = None) -> StoredConversation:
    sql = "SELECT created_at, metadata, length FROM gw_conversations WHERE tenant = $1 AND id = $2"
    if not (storable(id) and (rows := await tx.rows(sql, tenant, id))):
        raise missing(id, param)
    [(created_at, metadata, length)] = rows
    return StoredConversation(id, created_at, _metadata_from(id, metadata), length)


async def lock(tx: Transaction, tenant: str, id: str) -> int | None:
    """Hold the conversation until the commit. Returns its length, or None if there is none."""
    sql = "UPDATE gw_conversations SET updated_at = {now} WHERE tenant = $1 AND id = $2 RETURNING length"
    rows = await tx.rows(sql, tenant, id) if storable(id) else ()
    return int(rows[0][0]) if rows else None


async def append(tx: Transaction, tenant: str, id: str, length: int, new: list[Item]) -> list[Item]:
    """Add to a locked conversation. An item whose id is taken there gets a new one."""
    ids = to_json([item.id for item in new if storable(item.id or "")])
    taken = {row[0] for row in await tx.rows(f"SELECT id FROM {_BY_ID} IN {{each $3}}", tenant, id, ids)}
    added = []
    for item in new:
        if not storable(item.id or "") or item.id in taken:
            item = msgspec.structs.replace(item, id=new_id(id_prefix(item)))
        taken.add(item.id)
        added.append(item)
    await tx.many(
        "INSERT INTO gw_conversation_items (tenant, conversation_id, position, id, item)"
        " VALUES ($1, $2, $3, $4, $5)",
        [(tenant, id, position, item.id, to_json(item)) for position, item in enumerate(added, length)],
    )
    await tx.run(
        "UPDATE gw_conversations SET length = $3 WHERE tenant = $1 AND id = $2",
        tenant,
        id,
        length + len(added),
    )
    return added


async def between(
    tx: Transaction, tenant: str, id: str, above: int, below: int, limit: int, ascending: bool
) -> list[tuple[int, Item]]:
    """The first or the last items between two positions, each with its own."""
    rows = await tx.rows(
        # SQLite starts a range at the lower bound that is written first. The index needs the last.
        "SELECT position, id, item FROM gw_conversation_items WHERE tenant = $1 AND conversation_id = $2"
        " AND position > $3 AND position < $4 AND position >= 0"
        f" ORDER BY position {'ASC' if ascending else 'DESC'} LIMIT $5",
        *(tenant, id, above, below, limit),
    )
    return [(position, _item_from(item_id, item)) for position, item_id, item in rows]


async def erase(tx: Transaction, tenant: str, id: str) -> None:
    await tx.run("DELETE FROM gw_conversations WHERE tenant = $1 AND id = $2", tenant, id)
    await tx.run(f"DELETE FROM {_IN_ORDER}", tenant, id)
    await erase_turn_data(tx, tenant, id)


async def erase_turn_data(tx: Transaction, tenant: str, id: str) -> None:
    """What its turns keep under its id beside the items: the state, pauses and tasks."""
    await tx.run("DELETE FROM gw_states WHERE tenant = $1 AND owner = $2", tenant, id)
    await pauses.delete_where(tx, tenant, "conversation_id", [id])
    await a2a_tasks.erase_conversation(tx, tenant, id)


async def _detach_earlier_turns(tx: Transaction, tenant: str, id: str) -> None:
    """The responses of a deleted conversation outlive it, and must not count as turns of one with its id."""
    if await turn_queue.turns_in(tx, tenant, id):
        message = (
            "A turn of a deleted conversation with this id is running. Wait for it to end, or cancel it."
        )
        raise GatewayError(message, code=CONVERSATION_LOCKED, param="conversation")
    sql = "UPDATE gw_responses SET conversation_id = $3 WHERE tenant = $1 AND conversation_id = $2"
    await tx.run(sql, tenant, id, f"{id} (deleted)")  # no conversation's id has a space


async def _place(tx: Transaction, tenant: str, id: str, item_id: str) -> tuple[int, str] | None:
    sql = f"SELECT position, item FROM {_BY_ID} = $3"
    rows = await tx.rows(sql, tenant, id, item_id) if storable(item_id) else ()
    return (rows[0][0], rows[0][1]) if rows else None


class Conversations:
    """Each method raises a 404 for a conversation or item that this tenant does not have."""

    def __init__(
        self, database: Database, erase_turns: Callable[[Transaction, str, str], Awaitable[None]]
    ) -> None:
        self._database = database
        self._erase_turns = erase_turns

    async def create(self, tenant: str, metadata: dict[str, str], first: list[Item]) -> StoredConversation:
        conversation = StoredConversation(new_id("conv"), time.time(), metadata)

        async def write(tx: Transaction) -> None:
            await tx.run(_INSERT, tenant, conversation.id, conversation.created_at, to_json(metadata))
            await append(tx, tenant, conversation.id, 0, first)

        await self._database.write(write)
        return conversation

    async def create_if_missing(self, tenant: str, id: str, metadata: dict[str, str]) -> bool:
        """For a conversation whose id a client chose. Returns whether it was made now."""
        if await self._database.rows(EXISTS, tenant, id):
            return False

        async def write(tx: Transaction) -> bool:
            sql = _INSERT + " ON CONFLICT DO NOTHING RETURNING 1"
            if is_new := bool(await tx.rows(sql, tenant, id, time.time(), to_json(metadata))):
                await _detach_earlier_turns(tx, tenant, id)
            return is_new

        return await self._database.write(write)

    async def delete_if_unused(self, tenant: str, id: str) -> None:
        async def write(tx: Transaction) -> None:
            sql = "SELECT 1 FROM gw_responses WHERE tenant = $1 AND conversation_id = $2 LIMIT 1"
            if await lock(tx, tenant, id) == 0 and not await tx.rows(sql, tenant, id):
                await erase(tx, tenant, id)

        await self._database.write(write)

    async def running_responses(self, tenant: str, id: str) -> list[str]:
        """In the order of their turns. Only with steering can there be several."""
        if not storable(id):
            return []
        return list(await self._database.read(lambda tx: turn_queue.turns_in(tx, tenant, id)))

    async def listed(
        self, tenant: str, after: str | None, limit: int, ascending: bool
    ) -> list[tuple[StoredConversation, str | None]]:
        """In the order in which they were made, each with the response that is running in it."""
        beyond, order = (">", "ASC") if ascending else ("<", "DESC")
        sql = f"""
            SELECT id, created_at, metadata, length, (
                SELECT response_id FROM gw_runs r WHERE r.lane = c.id AND r.tenant = c.tenant
                ORDER BY place LIMIT 1
            ) FROM gw_conversations c
            WHERE tenant = $1 AND (created_at, id) {beyond} ($2, $3) AND created_at > 0
            ORDER BY created_at {order}, id {order} LIMIT $4
        """

        async def read(tx: Transaction) -> Sequence[Row]:
            start = 0.0 if ascending else math.inf
            if after is not None:
                start = (await find(tx, tenant, after, "after")).created_at
            return await tx.rows(sql, tenant, start, after or "", limit)

        return [
            (StoredConversation(id, created_at, _metadata_from(id, metadata), length), running)
            for id, created_at, metadata, length, running in await self._database.read(read)
        ]

    async def get(self, tenant: str, id: str, param: str | None = None) -> StoredConversation:
        return await self._database.read(lambda tx: find(tx, tenant, id, param))

    async def update(self, tenant: str, id: str, metadata: dict[str, str]) -> StoredConversation:
        async def write(tx: Transaction) -> StoredConversation:
            if await lock(tx, tenant, id) is not None:
                sql = "UPDATE gw_conversations SET metadata = $3 WHERE tenant = $1 AND id = $2"
                await tx.run(sql, tenant, id, to_json(metadata))
            return await find(tx, tenant, id)

        return await self._database.write(write)

    async def delete(self, tenant: str, id: str) -> None:
        async def write(tx: Transaction) -> None:
            if await lock(tx, tenant, id) is None:
                raise missing(id)
            await erase(tx, tenant, id)
            await deletions.note(tx, tenant, id)
            await self._erase_turns(tx, tenant, id)
            await shared_states.erase_if_tenant_is_empty(tx, tenant)

        await self._database.erase(write)

    async def add(self, tenant: str, id: str, new: list[Item]) -> list[Item]:
        async def write(tx: Transaction) -> list[Item]:
            if (length := await lock(tx, tenant, id)) is None:
                raise missing(id)
            return await append(tx, tenant, id, length, new)

        return await self._database.write(write)

    async def page(self, tenant: str, id: str, after: str | None, limit: int, ascending: bool) -> list[Item]:
        async def read(tx: Transaction) -> list[tuple[int, Item]]:
            await find(tx, tenant, id)
            above, below = -1, END
            if after is not None:
                if not (place := await _place(tx, tenant, id, after)):
                    raise GatewayError("'after' is not an item of this conversation.", param="after")
                above, below = (place[0], below) if ascending else (above, place[0])
            return await between(tx, tenant, id, above, below, limit, ascending)

        return [item for _, item in await self._database.read(read)]

    async def item(self, tenant: str, id: str, item_id: str) -> Item:
        async def read(tx: Transaction) -> str:
            await find(tx, tenant, id)
            if not (place := await _place(tx, tenant, id, item_id)):
                raise not_found("Item", item_id)
            return place[1]

        return _item_from(item_id, await self._database.read(read))

    async def delete_item(self, tenant: str, id: str, item_id: str) -> StoredConversation:
        async def write(tx: Transaction) -> StoredConversation:
            conversation = await find(tx, tenant, id)
            sql = f"DELETE FROM {_BY_ID} = $3 RETURNING 1"
            if not (storable(item_id) and await tx.rows(sql, tenant, id, item_id)):
                raise not_found("Item", item_id)
            await deletions.note(tx, tenant, id, item_id)
            return conversation

        return await self._database.erase(write)
