"""Runs whose lease has run out, and how a replica takes them."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.store.database import Database, Transaction, to_json
from gateway.store.lease import RUN, Lease
from gateway.store.turn_queue import WAITING, StopRequest


class Orphan(Struct):
    tenant: str
    id: str
    owner: str
    resumable_by: str | None
    unowned_for: float


class Claim(Struct):
    lease: Lease
    was_waiting: bool
    crashes: int
    stop: StopRequest | None
    resumable_by: str | None
    request: str | None
    checkpoint: str | None
    logged: int  # entries of its event log
    journal_id: str


_CLAIMABLE = """
    SELECT tenant, response_id, owner FROM gw_runs
    WHERE response_id IN {each $1} AND lease_until <= {now} ORDER BY owner {unless_locked}
"""
_TAKE = f"UPDATE gw_runs SET owner = $3, lease_until = {{now}} + $4, crashes = crashes + $5 WHERE {RUN}"
_CLAIMED = """
    SELECT r.owner, r.crashes, r.stop, r.resumable_by, p.request, p.checkpoint, coalesce((
        SELECT max(e.last_number) + 1 FROM gw_events e
        WHERE e.response_id = r.response_id AND e.tenant = r.tenant
    ), 0), coalesce(r.journal_id, r.response_id)
    FROM gw_runs r LEFT JOIN gw_resume_points p ON p.response_id = r.response_id AND p.tenant = r.tenant
    WHERE r.owner IN {each $1}
"""


class Orphans:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database = database
        self._lease_seconds = float(lease_seconds)

    async def find(self) -> list[Orphan]:
        rows = await self._database.rows(
            "SELECT tenant, response_id, owner, CASE WHEN stop IS NULL THEN resumable_by END,"
            " {now} - lease_until FROM gw_runs WHERE lease_until <= {now}"
        )
        return [Orphan(*row) for row in rows]

    async def claim(self, orphans: Sequence[Orphan]) -> list[Claim]:
        """Those of them that no other replica has taken meanwhile."""
        wanted = {(orphan.tenant, orphan.id, orphan.owner) for orphan in orphans}

        async def write(tx: Transaction) -> list[Claim]:
            leases, updates = {}, []
            for tenant, id, owner in await tx.rows(_CLAIMABLE, to_json([orphan.id for orphan in orphans])):
                if (tenant, id, owner) in wanted:
                    lease = Lease(tenant, id)
                    leases[lease.owner] = lease, owner == WAITING
                    has_crashed = owner not in ("", WAITING)  # the first was handed over
                    updates.append((tenant, id, lease.owner, self._lease_seconds, int(has_crashed)))
            await tx.many(_TAKE, updates)
            rows = await tx.rows(_CLAIMED, to_json(list(leases)))
            return [Claim(*leases[owner], *rest) for owner, *rest in rows]

        return await self._database.write(write)
