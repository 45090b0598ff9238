"""Reading and deleting stored responses, their chains and their items. Every query names the tenant."""

from collections.abc import Collection, Sequence

import msgspec

from gateway.core.ids import response_of
from gateway.core.items import Item, ToolCall
from gateway.core.outcome import Status
from gateway.store import conversations
from gateway.store.database import Database, Row, Transaction, storable, to_json
from gateway.store.kept import OUTPUT
from gateway.store.records import SELECT, SELECT_WITHOUT_INPUT, Record, decode_items, from_row

ENDED = "status NOT IN ('queued', 'in_progress')"

_CHAIN = """
    WITH RECURSIVE chain (depth, status, previous_id, conversation_id, conversation_position, items) AS (
        SELECT 0, r.status, r.previous_id, r.conversation_id, r.conversation_position, ITEMS
        FROM gw_responses r WHERE r.tenant = $1 AND r.id = $2
        UNION ALL
        SELECT depth + 1, r.status, r.previous_id, r.conversation_id, r.conversation_position, ITEMS
        FROM chain JOIN gw_responses r ON r.tenant = $1 AND r.id = chain.previous_id AND depth < 1000000
    )
    SELECT
        max(CASE WHEN previous_id IS NULL AND (coalesce(conversation_position, 0) = 0 OR EXISTS (
            SELECT 1 FROM gw_conversations c WHERE c.tenant = $1 AND c.id = chain.conversation_id
        )) THEN 1 END),
        max(CASE WHEN depth = 0 THEN status END),
        max(conversation_id), max(conversation_position), TURNS
    FROM chain
"""
_CHAIN_EXISTS = _CHAIN.replace("ITEMS", "0").replace("TURNS", "NULL")
_CHAIN_ITEMS = _CHAIN.replace("ITEMS", f"r.input || ',' || {OUTPUT}").replace(
    "TURNS", "'[' || {concat}('[' || depth || ',' || items || ']', ',') || ']'"
)
_decode_turns = msgspec.json.Decoder(list[tuple[int, list[Item], list[Item]]]).decode


def lasting(output: list[Item]) -> list[Item]:
    """The output that later turns see: nobody can answer a call that was cut short."""
    return [item for item in output if item.status == "completed" or type(item) is not ToolCall]


class Responses:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, tenant: str, id: str, with_input: bool = False) -> Record | None:
        if not storable(id):
            return None
        select = SELECT if with_input else SELECT_WITHOUT_INPUT
        rows = await self._database.rows(f"{select} WHERE tenant = $1 AND id = $2", tenant, id)
        return from_row(rows[0]) if rows else None

    async def newest(self, tenant: str, limit: int, before: float = float("inf")) -> list[Record]:
        rows = await self._database.rows(
            f"{SELECT_WITHOUT_INPUT} WHERE tenant = $1"
            " AND created_at > 0 AND created_at < $2 ORDER BY created_at DESC LIMIT $3",
            *(tenant, before, limit),
        )
        return [from_row(row) for row in rows]

    async def chain_status(self, tenant: str, id: str) -> Status | None:
        """The response's status, if it and all before it exist. Reads no items."""
        if not storable(id):
            return None
        [(whole, status, *_)] = await self._database.rows(_CHAIN_EXISTS, tenant, id)
        return status if whole else None

    async def chain(self, tenant: str, id: str) -> tuple[Status, list[Item]] | None:
        """The response's status, and all items up to its output. None if a part of them was deleted."""
        if not storable(id):
            return None

        async def read(tx: Transaction) -> tuple[Status, list[Item], str] | None:
            [(whole, status, conversation, position, turns)] = await tx.rows(_CHAIN_ITEMS, tenant, id)
            if not whole:
                return None
            earlier = await conversations.items(tx, tenant, conversation, position) if position else []
            return status, earlier, turns

        if (found := await self._database.read(read)) is None:
            return None
        status, items, turns = found
        for _, input, output in sorted(_decode_turns(turns), key=lambda turn: -turn[0]):
            items += input
            items += lasting(output)
        return status, items

    async def is_broken_link(self, tenant: str, id: str) -> bool:
        """Whether this id was deleted, and others still chain from it."""
        return bool(
            await self._database.rows(
                "SELECT 1 FROM gw_responses WHERE tenant = $1 AND previous_id = $2"
                " AND NOT EXISTS (SELECT 1 FROM gw_responses WHERE tenant = $1 AND id = $2) LIMIT 1",
                *(tenant, id),
            )
        )

    async def find_items(self, tenant: str, ids: Collection[str]) -> dict[str, Item]:
        """Stored items by id alone. Its maker wins, then its oldest holder, so no client can replace one."""
        wanted = {id for id in ids if storable(id)}

        async def read(tx: Transaction) -> dict[str, Item]:
            # The response that made an item comes first, since each reference to it leaves a copy.
            makers = {response_of(id) for id in wanted}
            found = _among(await _items_of(tx, tenant, makers), wanted)
            if rest := wanted - found.keys():
                found |= _among(await _holders(tx, tenant, rest), rest)
            return found

        return await self._database.read(read)

    async def delete(self, tenant: str, id: str) -> bool:
        return bool(await self._database.write(lambda tx: erase(tx, tenant, [id])))


async def _items_of(tx: Transaction, tenant: str, ids: Collection[str]) -> Sequence[Row]:
    sql = f"SELECT input, {OUTPUT}, created_at FROM gw_responses r WHERE tenant = $1 AND id IN {{each $2}}"
    return await tx.rows(sql, tenant, to_json(list(ids)))


async def _holders(tx: Transaction, tenant: str, item_ids: set[str]) -> list[Row]:
    """Each item's oldest indexed response, and its copies in conversations."""
    as_json = to_json(list(item_ids))
    owners = await tx.rows(
        "SELECT o.id, r.id FROM gw_item_owners o"
        " JOIN gw_responses r ON r.tenant = o.tenant AND r.id = o.response_id"
        " WHERE o.tenant = $1 AND o.id IN {each $2} ORDER BY r.created_at DESC",
        *(tenant, as_json),
    )
    copies = await tx.rows(
        "SELECT '[' || i.item || ']', '[]', c.created_at FROM gw_conversation_items i"
        " JOIN gw_conversations c ON c.tenant = i.tenant AND c.id = i.conversation_id"
        " WHERE i.tenant = $1 AND i.id IN {each $2}",
        *(tenant, as_json),
    )
    return [*await _items_of(tx, tenant, {*{row[0]: row[1] for row in owners}.values()}), *copies]


def _among(rows: Sequence[Row], ids: set[str]) -> dict[str, Item]:
    found: dict[str, Item] = {}
    for input, output, _ in sorted(rows, key=lambda row: row[2]):
        for item in decode_items(input) + decode_items(output):
            if item.id in ids:
                found.setdefault(item.id, item)
    return found


async def erase(tx: Transaction, tenant: str, ids: list[str]) -> list[str | None]:
    """Delete those that have ended, with all that they own. Returns the parent of each."""
    rows = await tx.rows(
        "DELETE FROM gw_responses WHERE tenant = $1 AND id IN {each $2}"
        f" AND {ENDED} RETURNING id, previous_id",
        *(tenant, to_json(ids)),
    )
    if rows:
        erased = to_json([id for id, _ in rows])
        for table in ("gw_events", "gw_item_owners", "gw_kept_output"):
            await tx.run(
                f"DELETE FROM {table} WHERE tenant = $1 AND response_id IN {{each $2}}", tenant, erased
            )
        tx.erased()
    return [parent for _, parent in rows]
