"""Deletes what has expired, what retention has outlived, and what a memory store has no room for."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from gateway.store import conversations, pauses
from gateway.store.database import Database, Row, StoreUnavailable, Transaction, to_json
from gateway.store.files import erasure as files
from gateway.store.responses import ENDED, erase

SWEEP_SECONDS = 60
WEBHOOK_SECONDS = 4 * 86400.0  # for those to an address that no replica has any more
BATCH = 500
BATCH_BYTES = 2 * 2**20  # SQLite overwrites what it deletes, which takes as much room again until the commit

_CHILDLESS = "NOT EXISTS (SELECT 1 FROM gw_responses c WHERE c.tenant = r.tenant AND c.previous_id = r.id)"
_SIZED = """
    SELECT tenant, id, {size}(input) + {size}(output) + {size}(shell) + chunk_bytes + coalesce((
        SELECT sum({size}(e.frames)) FROM gw_events e WHERE e.response_id = r.id AND e.tenant = r.tenant
    ), 0), created_at FROM gw_responses r
"""


class Janitor:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sweep_forever(self, retention_seconds: float | None) -> None:
        every = max(1, int(min(SWEEP_SECONDS, (retention_seconds or SWEEP_SECONDS * 4) / 4)))
        for second in count(1):
            await asyncio.sleep(1)
            with suppress(StoreUnavailable):
                await self.make_room()
                if second % every == 0:
                    await self.expire()
                    if retention_seconds:
                        await self.retain(retention_seconds)

    async def expire(self) -> None:
        """Unstored background responses, pauses, files, idempotency keys, and what a crash has left."""
        sql = f"{_SIZED} WHERE expires_at < {{now}} AND {ENDED} LIMIT {BATCH}"
        while rows := await self._database.rows(sql):
            await self._erase(rows)
        expired = (
            "SELECT tenant, id, 0 FROM gw_pauses WHERE expires_at < {now} AND answered_by IS NULL LIMIT 50"
        )
        while rows := await self._database.rows(expired):
            for tenant, ids in _batches(rows):
                await self._database.erase(
                    partial(pauses.delete_where, tenant=tenant, column="id", values=ids)
                )
        await files.erase_expired(self._database)
        await self._delete("gw_idempotency WHERE expires_at < {now}")
        await self._delete("gw_webhooks WHERE created_at < {now} - $1", WEBHOOK_SECONDS)
        await self._delete(
            "gw_inbox WHERE expires_at < {now}"
            " AND NOT EXISTS (SELECT 1 FROM gw_runs r WHERE r.response_id = gw_inbox.journal_id)"
            " AND NOT EXISTS (SELECT 1 FROM gw_pauses p WHERE p.journal_id = gw_inbox.journal_id)"
        )

    async def make_room(self) -> None:
        while await self._database.overfull():
            rows = await self._database.rows(f"{_SIZED} WHERE {ENDED} ORDER BY created_at LIMIT {BATCH}")
            cutoff = rows[len(rows) // 2][3] if rows else time.time()
            if await files.erase_idle(self._database, cutoff, limit=1):
                continue
            await self._erase(rows[: len(rows) // 2 + 1])
            await self._delete_rows_older_than(cutoff)
            if not await self._forget_conversations(cutoff, limit=50) and not rows:
                return

    async def retain(self, seconds: float) -> None:
        """From the leaves up, so a chain lives as long as its newest turn."""
        cutoff = time.time() - seconds
        sql = f"{_SIZED} WHERE created_at < $1 AND {ENDED} AND {_CHILDLESS}"
        while leaves := await self._database.rows(f"{sql} LIMIT {BATCH}", cutoff):
            while parents := await self._erase(leaves, only_leaves=True):
                leaves = [
                    row
                    for tenant, ids in parents.items()
                    for row in await self._database.rows(
                        sql + " AND tenant = $2 AND id IN {each $3}", cutoff, tenant, to_json(ids)
                    )
                ]
        while await self._forget_conversations(cutoff, BATCH):
            pass
        while await files.erase_idle(self._database, cutoff):
            pass
        await self._delete_rows_older_than(cutoff)

    async def _delete_rows_older_than(self, cutoff: float) -> None:
        await self._delete("gw_states WHERE position < 0 AND updated_at < $1", cutoff)
        await self._delete("gw_shared_states WHERE used_at < $1", cutoff)
        await self._delete("gw_deletions WHERE deleted_at < $1", cutoff)

    async def _delete(self, rows: str, *args: float) -> None:
        if await self._database.rows(f"SELECT 1 FROM {rows} LIMIT 1", *args):
            await self._database.write(lambda tx: tx.run(f"DELETE FROM {rows}", *args))

    async def _erase(self, rows: Sequence[Row], only_leaves: bool = False) -> dict[str, list[str]]:
        """Returns their parents, by tenant."""
        parents = defaultdict(list)
        for tenant, ids in _batches(rows):
            operation = partial(_erase_leaves if only_leaves else erase, tenant=tenant, ids=ids)
            for parent in filter(None, await self._database.erase(operation)):
                parents[tenant].append(parent)
        return parents

    async def _forget_conversations(self, cutoff: float, limit: int) -> int:
        # A response that is left is running, or is the start of a chain that still needs these items.
        idle = (
            "updated_at < $1 AND NOT EXISTS (SELECT 1 FROM gw_responses r"
            " WHERE r.tenant = gw_conversations.tenant AND r.conversation_id = gw_conversations.id)"
        )
        size = (
            "SELECT coalesce(sum({size}(item)), 0) FROM gw_conversation_items i"
            " WHERE i.tenant = gw_conversations.tenant AND i.conversation_id = gw_conversations.id"
            " AND i.position >= 0"
        )
        sql = f"SELECT tenant, id, ({size}) FROM gw_conversations WHERE {idle} ORDER BY updated_at LIMIT $2"
        rows = await self._database.rows(sql, cutoff, limit)
        still_idle = f"DELETE FROM gw_conversations WHERE {idle} AND tenant = $2 AND id = $3 RETURNING 1"

        async def write(tx: Transaction, tenant: str, ids: list[str]) -> None:
            for id in ids:
                if await tx.rows(still_idle, cutoff, tenant, id):
                    await conversations.erase(tx, tenant, id)

        for tenant, ids in _batches(rows):
            await self._database.erase(partial(write, tenant=tenant, ids=ids))
        return len(rows)


def _batches(rows: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """From rows that start with a tenant, an id and a size: one tenant's ids, of about BATCH_BYTES."""
    ids: dict[str, list[str]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)
    for tenant, id, size, *_ in rows:
        ids[tenant].append(id)
        sizes[tenant] += size
        if sizes[tenant] >= BATCH_BYTES:
            yield tenant, ids.pop(tenant)
            del sizes[tenant]
    yield from ids.items()


async def _erase_leaves(tx: Transaction, tenant: str, ids: list[str]) -> list[str | None]:
    """A turn that starts locks its parent too, so it either is seen here or finds the parent gone."""
    these = "SELECT id FROM gw_responses r WHERE tenant = $1 AND id IN {each $2}"
    await tx.rows(these + " ORDER BY id {locked}", tenant, to_json(ids))
    leaves = await tx.rows(f"{these} AND {_CHILDLESS}", tenant, to_json(ids))
    return await erase(tx, tenant, [id for (id,) in leaves])
