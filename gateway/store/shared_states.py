"""State that many conversations share, such as what an agent knows about one user.

Each is one row of `gw_states`. It is laid out as a named conversation's is, so retention treats it the same.
"""

from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.store.database import Database, Transaction, to_json
from gateway.store.states import NAMED_POSITION

MAX_BYTES = 2**20  # each turn reads it whole, and each change writes it whole


class SharedState:
    def __init__(self, database: Database, tenant: str | None, name: str) -> None:
        """With no tenant, it is the same for all of them."""
        self._database = database
        self._key = ("", f"everyone:{name}") if tenant is None else (tenant, f"shared:{name}")

    async def read(self) -> dict[str, Any]:
        rows = await self._database.rows(
            "SELECT change FROM gw_states WHERE tenant = $1 AND owner = $2 AND number = 0", *self._key
        )
        return _values(rows[0][0]) if rows else {}

    async def update(self, values: dict[str, Any]) -> None:
        """Other keys stay as they are, also if another turn sets them at the same time."""

        async def write(tx: Transaction) -> None:
            [(change,)] = await tx.rows(  # this also locks the row
                "INSERT INTO gw_states"
                " (tenant, owner, response_id, number, position, is_whole, updated_at, change)"
                f" VALUES ($1, $2, '', 0, {NAMED_POSITION}, TRUE, {{now}}, $3)"
                " ON CONFLICT (owner, tenant, number) DO UPDATE SET updated_at = {now} RETURNING change",
                *self._key,
                to_json(["=", {}]),
            )
            change = to_json(["=", _values(change) | values])
            if len(change.encode()) > MAX_BYTES:
                message = f"The state that conversations share is over its limit of {MAX_BYTES} bytes."
                raise GatewayError(message, status=500, code="state_limit_exceeded")
            await tx.run(
                "UPDATE gw_states SET change = $3 WHERE tenant = $1 AND owner = $2 AND number = 0",
                *self._key,
                change,
            )

        await self._database.write(write)


def _values(change: str) -> dict[str, Any]:
    return dict(msgspec.json.decode(change)[1])
