"""Runs whose lease has run out, and how a replica takes one."""

from msgspec import Struct

from gateway.store.database import Database, Transaction
from gateway.store.lanes import StopRequest
from gateway.store.lease import RUN, Lease


class Orphan(Struct):
    tenant: str
    id: str
    owner: str
    resumable_by: str | None
    unowned_for: float


class Claim(Struct):
    lease: Lease
    crashes: int
    stop: StopRequest | None
    request: str | None
    checkpoint: str | None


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

    async def claim(self, orphan: Orphan, lease: Lease) -> Claim | None:
        key = (orphan.tenant, orphan.id)

        async def write(tx: Transaction) -> Claim | None:
            rows = await tx.rows(
                "UPDATE gw_runs SET owner = $4, lease_until = {now} + $5, crashes = crashes + $6"
                f" WHERE {RUN} AND owner = $3 AND lease_until <= {{now}} RETURNING crashes, stop",
                *(*key, orphan.owner, lease.owner, self._lease_seconds, int(orphan.owner != "")),
            )
            if not rows:
                return None
            points = await tx.rows(f"SELECT request, checkpoint FROM gw_resume_points WHERE {RUN}", *key)
            return Claim(lease, *rows[0], *(points[0] if points else (None, None)))

        return await self._database.write(write)
