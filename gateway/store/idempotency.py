"""Idempotency keys: each names the one response that its request may make."""

from gateway.core.errors import GatewayError
from gateway.core.run_request import Idempotency
from gateway.store.database import Database, Transaction
from gateway.store.lease import RUN, Lease

IDEMPOTENCY_SECONDS = 24 * 3600
APPROVAL_SECONDS = 30 * 86400.0

_INSERT = "INSERT INTO gw_idempotency (tenant, key_hash, body_hash, response_id, expires_at)"


async def reserve(tx: Transaction, lease: Lease, idempotency: Idempotency) -> str | None:
    """Take the key for this response, or return the response that has it."""
    key = (lease.tenant, idempotency.key_hash)
    if await tx.rows(
        _INSERT + " VALUES ($1, $2, $3, $4, {now} + $5) ON CONFLICT (key_hash, tenant)"
        " DO UPDATE SET body_hash = $3, response_id = $4, expires_at = {now} + $5"
        " WHERE gw_idempotency.expires_at < {now} RETURNING 1",
        *(*key, idempotency.body_hash, lease.id, float(IDEMPOTENCY_SECONDS)),
    ):
        return None
    [(body_hash, first)] = await tx.rows(
        "SELECT body_hash, response_id FROM gw_idempotency WHERE tenant = $1 AND key_hash = $2", *key
    )
    if body_hash != idempotency.body_hash:
        message = "This Idempotency-Key was used with another request body. Use a new key."
        raise GatewayError(message, code="idempotency_key_reused", param="Idempotency-Key")
    return str(first)


async def find(database: Database, tenant: str, idempotency: Idempotency) -> str | None:
    """The response that this very request has made before."""
    rows = await database.rows(
        "SELECT response_id FROM gw_idempotency"
        " WHERE tenant = $1 AND key_hash = $2 AND body_hash = $3 AND expires_at >= {now}",
        *(tenant, idempotency.key_hash, idempotency.body_hash),
    )
    return rows[0][0] if rows else None


async def release(tx: Transaction, lease: Lease, idempotency: Idempotency) -> None:
    sql = f"DELETE FROM gw_idempotency WHERE {RUN} AND key_hash = $3"
    await tx.run(sql, lease.tenant, lease.id, idempotency.key_hash)


async def spend(database: Database, tenant: str, id: str, response_id: str) -> str | None:
    """Use an approval up, as an idempotency key of its call. If it was used before, by which response."""

    async def write(tx: Transaction) -> str | None:
        if await tx.rows(
            _INSERT + " VALUES ($1, $2, '', $3, {now} + $4) ON CONFLICT DO NOTHING RETURNING 1",
            *(tenant, id, response_id, APPROVAL_SECONDS),
        ):
            return None
        sql = "SELECT response_id FROM gw_idempotency WHERE tenant = $1 AND key_hash = $2"
        return str((await tx.rows(sql, tenant, id))[0][0])

    return await database.write(write)
