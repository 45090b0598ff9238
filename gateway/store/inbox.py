"""Values sent to a running turn, each under a name. A turn that waits for one leaves its schema here."""

from collections.abc import Callable

from gateway.core.errors import GatewayError, not_found
from gateway.store.database import Database, Transaction, storable, to_json
from gateway.store.lease import RUN
from gateway.store.steps import JOURNAL
from gateway.store.turn_queue import WAITING

KEPT_SECONDS = 86400.0  # unless its journal still has a run or a pause

_MESSAGE = f"{JOURNAL} AND name = $3"
_ENSURE = (
    "INSERT INTO gw_inbox (tenant, journal_id, name, is_closed, expires_at)"
    " VALUES ($1, $2, $3, FALSE, {now} + $4)"
    " ON CONFLICT (journal_id, tenant, name) DO UPDATE SET name = $3 RETURNING schema, value, is_closed"
)

# Says what is wrong with a value, given a schema. Both are JSON.
CheckValue = Callable[[str, str], str | None]


def inbox_topic(journal_id: str) -> str:
    return f"inbox {journal_id}"


async def holds_a_value(tx: Transaction, tenant: str, journal_id: str, names: list[str]) -> bool:
    sql = f"SELECT 1 FROM gw_inbox WHERE {JOURNAL} AND name IN {{each $3}} AND value IS NOT NULL"
    return bool(await tx.rows(sql, tenant, journal_id, to_json(names)))


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def send(
        self, tenant: str, response_id: str, name: str, value: str, check: CheckValue, runs_here: bool
    ) -> None:
        """`runs_here` vouches for a running response that has no row."""

        async def write(tx: Transaction) -> None:
            if (journal_id := await _journal_of(tx, tenant, response_id)) is None and not runs_here:
                raise not_found("Running response", response_id)
            key = (tenant, journal_id or response_id, name)
            [(schema, earlier, is_closed)] = await tx.rows(_ENSURE, *key, KEPT_SECONDS)
            if earlier == value:
                return
            if earlier is not None or is_closed:
                why = "has timed out" if earlier is None else "has been sent already"
                raise GatewayError(f"The message '{name}' {why}.", status=409, code="message_closed")
            if schema is not None and (fault := check(schema, value)):
                raise GatewayError(
                    f"The message '{name}' does not fit its schema: {fault}", code="invalid_value"
                )
            await tx.run(f"UPDATE gw_inbox SET value = $4 WHERE {_MESSAGE}", *key, value)
            await tx.run(
                "UPDATE gw_runs SET lease_until = {now} WHERE tenant = $1 AND owner = $3 AND response_id ="
                f" coalesce((SELECT answered_by FROM gw_pauses WHERE {JOURNAL}), $2)",
                *(tenant, key[1], WAITING),
            )
            tx.notify(inbox_topic(key[1]))

        if not storable(response_id):
            raise not_found("Running response", response_id)
        await self._database.write(write)

    async def expect(self, tenant: str, journal_id: str, name: str, schema: str) -> None:
        async def write(tx: Transaction) -> None:
            await tx.rows(_ENSURE, tenant, journal_id, name, KEPT_SECONDS)
            await tx.run(
                f"UPDATE gw_inbox SET schema = $4 WHERE {_MESSAGE}", tenant, journal_id, name, schema
            )

        await self._database.write(write)

    async def read(self, tenant: str, journal_id: str, name: str) -> str | None:
        rows = await self._database.rows(
            f"SELECT value FROM gw_inbox WHERE {_MESSAGE}", tenant, journal_id, name
        )
        return rows[0][0] if rows else None

    async def discard(self, tenant: str, journal_id: str, name: str) -> None:
        """A value that came before its schema was known, and does not fit."""
        sql = f"UPDATE gw_inbox SET value = NULL WHERE {_MESSAGE}"
        await self._database.write(lambda tx: tx.run(sql, tenant, journal_id, name))

    async def close(self, tenant: str, journal_id: str, name: str) -> str | None:
        """Take no value from now on. Returns one that has come just in time."""
        sql = f"UPDATE gw_inbox SET is_closed = TRUE WHERE {_MESSAGE} RETURNING value"
        rows = await self._database.write(lambda tx: tx.rows(sql, tenant, journal_id, name))
        return rows[0][0] if rows else None


async def _journal_of(tx: Transaction, tenant: str, id: str) -> str | None:
    """Also locks the run, so that it cannot start to wait without seeing the value."""
    for sql in (
        f"SELECT coalesce(journal_id, response_id) FROM gw_runs WHERE {RUN} {{locked}}",
        "SELECT journal_id FROM gw_runs WHERE tenant = $1 AND response_id ="
        f" (SELECT answered_by FROM gw_pauses WHERE {JOURNAL}) {{locked}}",
        "SELECT journal_id FROM gw_pauses WHERE tenant = $1 AND (journal_id = $2 OR response_id = $2)",
        f"SELECT journal_id FROM gw_inbox WHERE {JOURNAL} LIMIT 1",
    ):
        if rows := await tx.rows(sql, tenant, id):
            return str(rows[0][0])
    return None
