"""Tool calls of the MCP revisions that have sessions.

One replica holds a call's stream, while its answers and its cancellation may reach any other.
"""

from hashlib import sha256

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.store.database import Database, Transaction, storable, stored_decoder, to_json

_CALL = "tenant = $1 AND response_id = $2"


class AgentCall(Struct):
    """One call of an agent as a tool. Each pause ends a response, and its answer starts the next."""

    tool: str
    conversation_id: str
    response_ids: list[str]

    @property
    def id(self) -> str:
        return self.response_ids[0]


class SessionCall(AgentCall, omit_defaults=True):
    session_id: str
    request_id: str | int
    progress_token: str | int | None = None
    failure: str | None = None  # why the question of its last response got no answer
    is_cancelled: bool = False

    def is_waiting_at(self, response_id: str) -> bool:
        return self.response_ids[-1] == response_id and not (self.failure or self.is_cancelled)


_decode = stored_decoder(SessionCall)


def call_topic(id: str) -> str:
    return f"mcp {id}"


def not_waiting() -> GatewayError:
    return GatewayError("No call of this session is waiting for that answer.")


async def insert_call(tx: Transaction, tenant: str, call: SessionCall) -> None:
    await tx.run(
        "INSERT INTO gw_mcp_calls (tenant, response_id, request_key, record) VALUES ($1, $2, $3, $4)",
        *(tenant, call.id, _request_key(call.session_id, call.request_id), to_json(call)),
    )


async def add_response(tx: Transaction, tenant: str, seen: SessionCall, response_id: str) -> None:
    """Raises if the call has been answered or has ended since it was read."""
    if not (call := await _lock_if_waiting(tx, tenant, seen)):
        raise not_waiting()
    call.response_ids.append(response_id)
    await _update(tx, tenant, call)


class SessionCalls:
    def __init__(self, database: Database, tenant: str, session_id: str) -> None:
        self._database = database
        self._tenant = tenant
        self._session_id = session_id

    async def get(self, id: str) -> SessionCall | None:
        sql = f"SELECT record FROM gw_mcp_calls WHERE {_CALL}"
        rows = await self._database.rows(sql, self._tenant, id) if storable(id) else ()
        return call if rows and (call := _decode(rows[0][0])).session_id == self._session_id else None

    async def fail(self, seen: SessionCall, failure: str) -> bool:
        """False if the call has been answered or has ended since it was read."""

        async def write(tx: Transaction) -> bool:
            if call := await _lock_if_waiting(tx, self._tenant, seen):
                call.failure = failure
                await _update(tx, self._tenant, call)
            return call is not None

        return await self._database.write(write)

    async def cancel(self, request_id: str | int) -> SessionCall | None:
        """The newest call with this id, since a client may have used the id before."""

        async def write(tx: Transaction) -> SessionCall | None:
            rows = await tx.rows(
                "SELECT record FROM gw_mcp_calls WHERE tenant = $1 AND request_key = $2"
                " ORDER BY response_id DESC LIMIT 1 {locked}",
                *(self._tenant, _request_key(self._session_id, request_id)),
            )
            if not rows:
                return None
            call = _decode(rows[0][0])
            call.is_cancelled = True
            await _update(tx, self._tenant, call)
            return call

        return await self._database.write(write)


def _request_key(session_id: str, request_id: str | int) -> str:
    return sha256(to_json([session_id, request_id]).encode()).hexdigest()


async def _lock_if_waiting(tx: Transaction, tenant: str, seen: SessionCall) -> SessionCall | None:
    rows = await tx.rows(f"SELECT record FROM gw_mcp_calls WHERE {_CALL} {{locked}}", tenant, seen.id)
    return call if rows and (call := _decode(rows[0][0])).is_waiting_at(seen.response_ids[-1]) else None


async def _update(tx: Transaction, tenant: str, call: SessionCall) -> None:
    await tx.run(f"UPDATE gw_mcp_calls SET record = $3 WHERE {_CALL}", tenant, call.id, to_json(call))
    tx.notify(call_topic(call.id))
