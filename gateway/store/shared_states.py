"""State that all of a tenant's conversations share, such as what an agent knows about one user."""

from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.store.database import Database, Transaction, to_json

SHARED_STATE_TABLES = """
    CREATE TABLE gw_shared_states (
        tenant TEXT NOT NULL,
        name TEXT NOT NULL,
        used_at DOUBLE PRECISION NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (name, tenant)
    );
    CREATE INDEX gw_shared_states_by_age ON gw_shared_states (used_at);
    CREATE INDEX gw_shared_states_by_tenant ON gw_shared_states (tenant, used_at) WHERE used_at > 0;
"""

MAX_BYTES = 2**20  # each turn reads it whole, and each change writes it whole
USE_SECONDS = 600  # a read renews `used_at` only once it is this old, so that few turns need a write

_ROW = "WHERE tenant = $1 AND name = $2"
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class SharedState:
    def __init__(self, database: Database, tenant: str, name: str) -> None:
        self._database = database
        self._key = tenant, name

    async def read(self) -> dict[str, Any]:
        """Retention keeps a state that is read, even if nothing changes it."""
        sql = f"SELECT value, used_at < {{now}} - {USE_SECONDS} FROM gw_shared_states {_ROW}"
        if not (rows := await self._database.rows(sql, *self._key)):
            return {}
        [(value, is_stale)] = rows
        if is_stale:
            renew = f"UPDATE gw_shared_states SET used_at = {{now}} {_ROW}"
            await self._database.write(lambda tx: tx.run(renew, *self._key))
        return _decode(value)

    async def update(self, values: dict[str, Any]) -> None:
        """Other keys stay as they are, also if another turn sets them at the same time."""

        async def write(tx: Transaction) -> None:
            [(old,)] = await tx.rows(  # this also locks the row
                "INSERT INTO gw_shared_states (tenant, name, used_at, value) VALUES ($1, $2, {now}, $3)"
                " ON CONFLICT (name, tenant) DO UPDATE SET used_at = {now} RETURNING value",
                *(*self._key, "{}"),
            )
            new = to_json(_decode(old) | values)
            if len(new.encode()) > MAX_BYTES:
                message = f"The state that conversations share is over its limit of {MAX_BYTES} bytes."
                raise GatewayError(message, status=500, code="state_limit_exceeded")
            await tx.run(f"UPDATE gw_shared_states SET value = $3 {_ROW}", *self._key, new)

        await self._database.write(write)


async def erase_if_tenant_is_empty(tx: Transaction, tenant: str) -> None:
    """It belongs to no one response or conversation, so it goes when the tenant deletes its last one."""
    await tx.run(
        "DELETE FROM gw_shared_states WHERE tenant = $1 AND used_at > 0"
        " AND NOT EXISTS (SELECT 1 FROM gw_responses WHERE tenant = $1 AND created_at > 0)"
        " AND NOT EXISTS (SELECT 1 FROM gw_conversations WHERE tenant = $1 AND created_at > 0)",
        tenant,
    )
