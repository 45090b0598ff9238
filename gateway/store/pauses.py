"""Turns that ended with a question. A run claims a pause to answer it, and gives it back if it fails."""

from typing import Any

import msgspec
from msgspec import Struct, field

from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.core.questions import Question
from gateway.store.database import Database, Transaction, to_json
from gateway.store.records import ReplayPoint, SavedRequest
from gateway.store.steps import JOURNAL, delete_journal


class Pause(Struct, kw_only=True, omit_defaults=True):
    """All that is needed to call the agent again."""

    id: str = ""
    journal_id: str
    model: str
    request: SavedRequest  # the first turn's, with its input
    has_storage: bool = False
    previous_id: str | None = None
    conversation_id: str | None = None
    conversation_name: str | None = None  # from the header
    conversation_position: int | None = None
    unstored_history: list[Item] | None = None
    first_state: dict[str, Any] | None = None  # the conversation's, when the first turn began
    point: ReplayPoint = field(default_factory=ReplayPoint)
    sent: list[Item] = []  # the output that a replay will yield again
    questions: dict[str, Question] = {}  # by id. One that was asked again has several
    questions_asked: int = 0


_decode_pause = msgspec.json.Decoder(Pause).decode


def refused_answer(question_id: str, why: str) -> GatewayError:
    if question_id.startswith("mcpr_"):
        message, code = f"The approval request '{question_id}' cannot be answered: {why}.", "invalid_approval"
    else:
        message, code = f"The question '{question_id}' cannot be answered: {why}.", "invalid_answer"
    return GatewayError(message, code=code, param="input")


class PauseClaim(Struct, frozen=True):
    id: str
    journal_id: str
    question_id: str  # one of those answered, for an error
    paused_by: str  # the response that ended in it, since it must not have changed since it was read


async def claim(tx: Transaction, tenant: str, wanted: PauseClaim, response_id: str) -> None:
    if not await tx.rows(
        "UPDATE gw_pauses SET answered_by = $3"
        " WHERE tenant = $1 AND id = $2 AND answered_by IS NULL AND response_id = $4 RETURNING 1",
        *(tenant, wanted.id, response_id, wanted.paused_by),
    ):
        raise refused_answer(wanted.question_id, "it has been answered already")


async def give_back(tx: Transaction, tenant: str, journal_id: str) -> bool:
    """Let the pause be answered again. False if the journal has none."""
    sql = f"UPDATE gw_pauses SET answered_by = NULL WHERE {JOURNAL} RETURNING 1"
    return bool(await tx.rows(sql, tenant, journal_id))


async def put(
    tx: Transaction, tenant: str, pause: Pause, response_id: str, conversation_id: str | None, seconds: float
) -> None:
    await tx.run(
        "INSERT INTO gw_pauses (tenant, id, journal_id, response_id, conversation_id, expires_at, pause)"
        " VALUES ($1, $2, $3, $4, $5, {now} + $6, $7) ON CONFLICT (id, tenant) DO UPDATE"
        " SET response_id = $4, conversation_id = $5, answered_by = NULL,"
        " expires_at = {now} + $6, pause = $7",
        *(tenant, pause.id, pause.journal_id, response_id, conversation_id, float(seconds), to_json(pause)),
    )


async def delete_where(tx: Transaction, tenant: str, column: str, values: list[str]) -> None:
    """The pauses that no run is answering, with their journals."""
    sql = (
        f"DELETE FROM gw_pauses WHERE tenant = $1 AND {column} IN {{each $2}}"
        " AND answered_by IS NULL RETURNING journal_id"
    )
    for (journal_id,) in await tx.rows(sql, tenant, to_json(values)):
        await delete_journal(tx, tenant, journal_id)


class Pauses:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, tenant: str, id: str) -> tuple[Pause, str, str | None] | None:
        """With the response that ended in it, and the one that is answering it."""
        rows = await self._database.rows(
            "SELECT pause, response_id, answered_by FROM gw_pauses"
            " WHERE tenant = $1 AND id = $2 AND (expires_at > {now} OR answered_by IS NOT NULL)",
            *(tenant, id),
        )
        return (_decode_pause(rows[0][0]), rows[0][1], rows[0][2]) if rows else None

    async def abandon(self, tenant: str, ids: list[str]) -> None:
        await self._database.write(lambda tx: delete_where(tx, tenant, "id", ids))
