"""Conversations' state. A turn stores only its change, so the stored bytes grow as the state does.

A row's owner is a conversation, a response in a chain, or a name from a header. A named conversation has
no lock, so its one row holds the whole state, and of two turns that change it at once the later fails.

A change is JSON: ["=", value] replaces, ["list", n, tail] keeps n elements and adds the tail, and
["dict", changes, removed] changes and removes keys.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from gateway.core.conversation import CONVERSATION_HEADER
from gateway.core.errors import CONVERSATION_LOCKED, GatewayError, previous_not_found
from gateway.core.outcome import Status
from gateway.store.database import Database, Row, Transaction, storable, to_json
from gateway.store.histories import ANCESTORS, IF_WHOLE

NAMED = "named:"  # before the name from a header, so that it is no other owner's
NAMED_POSITION = -1
SLACK_BYTES = 64 * 1024

# What a row of a query holds in place of a change's number, if it is no change.
_PAUSE, _STATUS = -1, -2

_OF_OWNER = """
    SELECT number, is_whole, change FROM gw_states WHERE tenant = $1 AND owner = $2 AND number >= coalesce(
        (SELECT max(number) FROM gw_states WHERE tenant = $1 AND owner = $2 AND is_whole), 0
    )
"""
_PAUSES_IN = (
    f"SELECT {_PAUSE}, FALSE, id FROM gw_pauses WHERE tenant = $1 AND COLUMN = $2 AND answered_by IS NULL"
)
_OF_CONVERSATION = f"{_OF_OWNER} UNION ALL {_PAUSES_IN.replace('COLUMN', 'conversation_id')} ORDER BY 1"
# A chain may start in a conversation, and then has that one's changes up to its own first turn.
_OF_CHAIN = f"""
    {ANCESTORS}, changes (number, is_whole, change) AS (
        SELECT s.number, s.is_whole, s.change FROM chain CROSS JOIN gw_states s
        WHERE s.tenant = $1 AND s.owner = chain.id
        UNION ALL
        SELECT s.number, s.is_whole, s.change FROM chain CROSS JOIN gw_states s
        WHERE s.tenant = $1 AND s.owner = chain.conversation_id
            AND (s.position < chain.conversation_position OR s.response_id = chain.id)
    )
    SELECT * FROM changes WHERE number >= coalesce((SELECT max(number) FROM changes WHERE is_whole), 0)
    UNION ALL SELECT {_STATUS}, FALSE, status {IF_WHOLE}
    UNION ALL {_PAUSES_IN.replace("COLUMN", "response_id")} ORDER BY 1
"""


class StoredState(NamedTuple):
    json: bytes = b"{}"
    next_number: int = 0
    change_bytes: int = 0  # that were read to make it
    open_pauses: Sequence[str] = ()  # that a turn which answers nothing abandons
    chain_status: Status | None = None  # of its last response when this was read, if the chain is whole


NO_STATE = StoredState()


class StateConflict(GatewayError):
    def __init__(self) -> None:
        super().__init__(
            "Another turn changed this conversation's state meanwhile, so this one's change was not kept.",
            code=CONVERSATION_LOCKED,
            param=CONVERSATION_HEADER,
        )


class States:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_conversation(self, tenant: str, owner: str) -> StoredState:
        return _folded(
            await self._database.rows_together(_OF_CONVERSATION, tenant, owner) if storable(owner) else ()
        )

    async def of_chain(self, tenant: str, last_id: str) -> StoredState:
        rows = await self._database.rows(_OF_CHAIN, tenant, last_id) if storable(last_id) else ()
        # The first change is gone with a conversation in which the chain began.
        first = next((row for row in rows if row[0] >= 0), None)
        if not rows or rows[0][0] != _STATUS or (first and first[0] and not first[1]):
            raise previous_not_found(last_id)
        return _folded(rows)


def to_state_row(
    tenant: str, owner: str, response_id: str, position: int, before: StoredState, after: bytes
) -> Row:
    """Now and then it holds the whole state, so that reading costs no more than a few times its size."""
    if owner.startswith(NAMED):
        return tenant, owner, response_id, 0, NAMED_POSITION, True, _whole(after), _whole(before.json)
    change = to_json(difference(msgspec.json.decode(before.json), msgspec.json.decode(after)))
    is_whole = before.change_bytes + len(change) > 3 * len(after) + SLACK_BYTES
    text = _whole(after) if is_whole else change
    return tenant, owner, response_id, before.next_number, position, is_whole, text, None


async def put(tx: Transaction, row: Row) -> None:
    """The row ends with the state that it may replace, since only a named conversation has no lock."""
    if not await tx.rows(
        "INSERT INTO gw_states (tenant, owner, response_id, number, position, is_whole, updated_at, change)"
        " VALUES ($1, $2, $3, $4, $5, $6, {now}, $7) ON CONFLICT (owner, tenant, number)"
        " DO UPDATE SET response_id = $3, updated_at = {now}, change = $7"
        " WHERE gw_states.response_id = $3 OR gw_states.change = coalesce($8, gw_states.change) RETURNING 1",
        *row,
    ):
        raise StateConflict


def _whole(state: bytes) -> str:
    return f'["=",{state.decode()}]'


def difference(old: Any, new: Any) -> list[Any]:
    if type(old) is dict and type(new) is dict and _keeps_order(old, new):
        changes = {
            key: difference(old[key], value) if key in old else ["=", value]
            for key, value in new.items()
            if key not in old or not _is_same(old[key], value)
        }
        return ["dict", changes, [key for key in old if key not in new]]
    if type(old) is list and type(new) is list:
        pairs = enumerate(zip(old, new, strict=False))
        kept = next((index for index, (a, b) in pairs if not _is_same(a, b)), min(len(old), len(new)))
        return ["list", kept, new[kept:]]
    return ["=", new]


def changed(value: Any, change: list[Any]) -> Any:
    """It may change `value` in place."""
    if change[0] == "=":
        return change[1]
    if change[0] == "list":
        value[change[1] :] = change[2]
        return value
    for key in change[2]:
        del value[key]
    for key, inner in change[1].items():
        value[key] = changed(value.get(key), inner)
    return value


def _is_same(old: Any, new: Any) -> bool:
    """As JSON, since Python holds 1, 1.0 and True to be equal."""
    return msgspec.json.encode(old) == msgspec.json.encode(new)


def _keeps_order(old: dict[str, Any], new: dict[str, Any]) -> bool:
    kept = [key for key in old if key in new]
    return kept == list(new)[: len(kept)]


def _folded(rows: Sequence[Row]) -> StoredState:
    state: Any = {}
    next_number = size = 0
    for number, _, change in rows:
        if number >= 0:
            state, next_number, size = (
                changed(state, msgspec.json.decode(change)),
                number + 1,
                size + len(change),
            )
    pauses = [id for kind, _, id in rows if kind == _PAUSE]
    status = next((status for kind, _, status in rows if kind == _STATUS), None)
    return StoredState(msgspec.json.encode(state), next_number, size, pauses, status)
