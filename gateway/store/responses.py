"""Reading and deleting stored responses. Every query names the tenant."""

from collections.abc import AsyncIterator

from gateway.core.items import Item
from gateway.store import chunks, pauses, shared_states
from gateway.store.a2a import writes as a2a_tasks
from gateway.store.database import Database, Transaction, storable, to_json
from gateway.store.input_items import InputItems
from gateway.store.records import SELECT, SELECT_WITHOUT_INPUT, Record, load
from gateway.store.search import blocks as search_index

ENDED = "status NOT IN ('queued', 'in_progress')"
BATCH_BYTES = 2**20


class Responses:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, tenant: str, id: str, with_input: bool = False) -> Record | None:
        if not storable(id):
            return None
        select = SELECT if with_input else SELECT_WITHOUT_INPUT
        rows = await self._database.rows_together(f"{select} WHERE tenant = $1 AND id = $2", tenant, id)
        return next(iter(await load(self._database, rows)), None)

    async def each_with_input(self, tenant: str, ids: list[str]) -> AsyncIterator[Record]:
        """Those that exist, in any order. It reads about BATCH_BYTES at a time."""
        these = "WHERE tenant = $1 AND id IN {each $2}"
        size = "{size}(input) + {size}(output) + {size}(shell) + chunk_bytes"
        left = list(
            await self._database.rows(f"SELECT id, {size} FROM gw_responses {these}", tenant, to_json(ids))
        )
        while left:
            batch, total = [], 0
            while left and total < BATCH_BYTES:
                row = left.pop()
                batch.append(row[0])
                total += row[1]
            rows = await self._database.rows(f"{SELECT} {these}", tenant, to_json(batch))
            for record in await load(self._database, rows):
                yield record

    async def newest(self, tenant: str, limit: int, before: float = float("inf")) -> list[Record]:
        rows = await self._database.rows(
            f"{SELECT_WITHOUT_INPUT} WHERE tenant = $1"
            " AND created_at > 0 AND created_at < $2 ORDER BY created_at DESC LIMIT $3",
            *(tenant, before, limit),
        )
        return await load(self._database, rows)

    async def input_items(
        self, tenant: str, id: str, after: str | None, limit: int, ascending: bool
    ) -> list[Item]:
        return await InputItems(self._database, tenant, id).page(after, limit, ascending)

    async def is_broken_link(self, tenant: str, id: str) -> bool:
        """Whether no response has this id, and yet others chain from it."""
        return bool(
            await self._database.rows(
                "SELECT 1 FROM gw_responses WHERE tenant = $1 AND previous_id = $2"
                " AND NOT EXISTS (SELECT 1 FROM gw_responses WHERE tenant = $1 AND id = $2) LIMIT 1",
                *(tenant, id),
            )
        )

    async def delete(self, tenant: str, id: str) -> bool:
        async def write(tx: Transaction) -> bool:
            if was_erased := bool(await erase(tx, tenant, [id])):
                await shared_states.erase_if_tenant_is_empty(tx, tenant)
            return was_erased

        return await self._database.erase(write)


async def erase(tx: Transaction, tenant: str, ids: list[str]) -> list[str | None]:
    """Delete those that have ended, with all that they own. Returns the parent of each."""
    rows = await tx.rows(
        "DELETE FROM gw_responses WHERE tenant = $1 AND id IN {each $2}"
        f" AND {ENDED} RETURNING id, previous_id",
        *(tenant, to_json(ids)),
    )
    if rows:
        erased = to_json([id for id, _ in rows])
        for table in ("gw_events", "gw_item_owners", "gw_kept_output", "gw_timelines", "gw_mcp_calls"):
            await tx.run(
                f"DELETE FROM {table} WHERE tenant = $1 AND response_id IN {{each $2}}", tenant, erased
            )
        await tx.run("DELETE FROM gw_states WHERE tenant = $1 AND owner IN {each $2}", tenant, erased)
        for column in ("response_id", "journal_id"):
            await pauses.delete_where(tx, tenant, column, [id for id, _ in rows])
        await a2a_tasks.erase_responses(tx, tenant, [id for id, _ in rows])
        await search_index.erase(tx, tenant, [id for id, _ in rows])
        await chunks.release(tx, tenant, [id for id, _ in rows])
    return [parent for _, parent in rows]


async def erase_turns(tx: Transaction, tenant: str, conversation_id: str) -> None:
    """Those of a conversation's responses that are deleted with it."""
    sql = "SELECT id FROM gw_responses WHERE tenant = $1 AND conversation_id = $2 AND result LIKE $3"
    # The column is compact JSON, in which the quotes of any text are escaped.
    if rows := await tx.rows(sql, tenant, conversation_id, '%"is_deleted_with_conversation":true%'):
        await erase(tx, tenant, [id for (id,) in rows])
