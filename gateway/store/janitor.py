"""Deletes what has expired, what retention has outlived, and what a memory store has no room for."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from gateway.store import conversations
from gateway.store.database import Database, Row, Transaction, to_json
from gateway.store.responses import ENDED, erase

BATCH = 500

_CHILDLESS = "NOT EXISTS (SELECT 1 FROM gw_responses c WHERE c.tenant = r.tenant AND c.previous_id = r.id)"


class Janitor:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def expire(self) -> None:
        """Unstored background responses, and idempotency keys."""
        sql = f"SELECT tenant, id FROM gw_responses WHERE expires_at < {{now}} AND {ENDED} LIMIT {BATCH}"
        while rows := await self._database.rows(sql):
            await self._erase(rows)
        if await self._database.rows("SELECT 1 FROM gw_idempotency WHERE expires_at < {now} LIMIT 1"):
            await self._database.write(
                lambda tx: tx.run("DELETE FROM gw_idempotency WHERE expires_at < {now}")
            )

    async def retain(self, seconds: float) -> None:
        await self._forget_before(time.time() - seconds)

    async def make_room(self) -> None:
        while await self._database.overfull():
            rows = await self._database.rows(
                f"SELECT tenant, id, created_at FROM gw_responses WHERE {ENDED}"
                f" ORDER BY created_at LIMIT {BATCH}"
            )
            await self._erase(rows[: len(rows) // 2 + 1])
            idle = await self._forget_conversations(
                rows[len(rows) // 2][2] if rows else time.time(), limit=50
            )
            if not rows and not idle:
                return

    async def _forget_before(self, cutoff: float) -> None:
        # From the leaves up, so a chain lives as long as its newest turn.
        sql = f"SELECT tenant, id FROM gw_responses r WHERE created_at < $1 AND {ENDED} AND {_CHILDLESS}"
        while leaves := await self._database.rows(f"{sql} LIMIT {BATCH}", cutoff):
            while parents := await self._erase(leaves):
                leaves = [
                    row
                    for tenant, ids in parents.items()
                    for row in await self._database.rows(
                        sql + " AND tenant = $2 AND id IN {each $3}", cutoff, tenant, to_json(ids)
                    )
                ]
        while await self._forget_conversations(cutoff, BATCH):
            pass

    async def _erase(self, rows: Sequence[Row]) -> dict[str, list[str]]:
        """Returns their parents, by tenant."""
        ids, parents = defaultdict(list), {}
        for tenant, id, *_ in rows:
            ids[tenant].append(id)
        for tenant in ids:
            erased = await self._database.write(partial(erase, tenant=tenant, ids=ids[tenant]))
            if found := [parent for parent in erased if parent]:
                parents[tenant] = found
        return parents

    async def _forget_conversations(self, cutoff: float, limit: int) -> int:
        # A response that is left is running, or is the start of a chain that still needs these items.
        idle = (
            "updated_at < $1 AND NOT EXISTS (SELECT 1 FROM gw_responses r"
            " WHERE r.tenant = gw_conversations.tenant AND r.conversation_id = gw_conversations.id)"
        )
        sql = f"SELECT tenant, id FROM gw_conversations WHERE {idle} ORDER BY updated_at LIMIT $2"
        rows = await self._database.rows(sql, cutoff, limit)

        async def write(tx: Transaction) -> None:
            for tenant, id in rows:
                still_idle = (
                    f"DELETE FROM gw_conversations WHERE {idle} AND tenant = $2 AND id = $3 RETURNING 1"
                )
                if await tx.rows(still_idle, cutoff, tenant, id):
                    await conversations.erase(tx, tenant, id)

        if rows:
            await self._database.write(write)
        return len(rows)
