"""The changes to a task. Each commits with the response or the pause that causes it.

A task has one turn for its first message and one for each answer, and each turn is a stored response.
A pause's row is locked before its task's.
"""

import time
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from gateway.core.errors import GatewayError
from gateway.core.items import Message, Refusal
from gateway.store import pauses
from gateway.store.database import Transaction, to_json
from gateway.store.records import Record

TaskState = Literal["working", "input_required", "completed", "failed", "canceled", "rejected"]

_ITS_PAUSE = (
    "SELECT 1 FROM gw_pauses p WHERE"
    " p.journal_id = gw_a2a_tasks.journal_id AND p.tenant = gw_a2a_tasks.tenant"
)
HAS_PAUSE = f"EXISTS ({_ITS_PAUSE} AND (p.expires_at > {{now}} OR p.answered_by IS NOT NULL))"


class StoredTask(Struct):
    id: str
    conversation_id: str
    journal_id: str
    response_id: str  # of its latest turn
    turns: int
    state: TaskState
    updated_at: int  # in microseconds


class TaskTurn(Struct):
    response_id: str
    fingerprint: str  # of the request, by which a repeat of it is known
    message: str  # the client's, as JSON. Empty for an answer that came in another protocol


def now() -> int:
    return time.time_ns() // 1000


async def create(tx: Transaction, tenant: str, model: str, task: StoredTask, turn: TaskTurn) -> None:
    """A turn that answers nothing abandons its conversation's questions, and so the tasks that asked them."""
    await tx.run(
        "UPDATE gw_a2a_tasks SET state = 'canceled', updated_at = $3"
        " WHERE tenant = $1 AND conversation_id = $2 AND state = 'input_required'",
        *(tenant, task.conversation_id, task.updated_at),
    )
    await tx.run(
        f"INSERT INTO gw_a2a_tasks (tenant, model, {', '.join(task.__struct_fields__)})"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        *(tenant, model, *astuple(task)),
    )
    await _insert_turn(tx, tenant, task.id, task.turns, turn)


async def resume(tx: Transaction, tenant: str, task: StoredTask, turn: TaskTurn) -> None:
    """`task` is as it will be with this turn."""
    if not await tx.rows(
        "UPDATE gw_a2a_tasks SET state = 'working', response_id = $3, turns = $4, updated_at = $5"
        " WHERE tenant = $1 AND id = $2 AND state = 'input_required' AND turns + 1 = $4 RETURNING 1",
        *(tenant, task.id, task.response_id, task.turns, task.updated_at),
    ):
        raise GatewayError(f"The task '{task.id}' has been answered or cancelled meanwhile.")
    await _insert_turn(tx, tenant, task.id, task.turns, turn)


async def end_turn(tx: Transaction, record: Record, answered_journal: str | None = None) -> None:
    """For a response that has ended, once its pause is written. It may be no task's.

    `answered_journal` is that of the pause which it answered.
    """
    if answered_journal and record.outcome.is_remembered:
        await _adopt_answer(tx, record, answered_journal)
    # A pause that has expired already counts too, or a task that asked a question would show as completed.
    rows = await tx.rows(
        "UPDATE gw_a2a_tasks SET updated_at = $4,"
        f" state = CASE WHEN $3 <> 'canceled' AND EXISTS ({_ITS_PAUSE}) THEN 'input_required' ELSE $3 END"
        " WHERE tenant = $1 AND response_id = $2 RETURNING state, journal_id",
        *(record.tenant, record.id, _final_state(record), now()),
    )
    if rows and rows[0][0] == "canceled":  # an answer that is cancelled gives its question back
        await pauses.delete_where(tx, record.tenant, "journal_id", [rows[0][1]])


async def cancel_paused(tx: Transaction, tenant: str, task: StoredTask) -> None:
    """It changes nothing if an answer has come first."""
    await pauses.delete_where(tx, tenant, "journal_id", [task.journal_id])
    await tx.run(
        "UPDATE gw_a2a_tasks SET state = 'canceled', updated_at = $3"
        f" WHERE tenant = $1 AND id = $2 AND state = 'input_required' AND NOT {HAS_PAUSE}",
        *(tenant, task.id, now()),
    )


async def erase_conversation(tx: Transaction, tenant: str, conversation_id: str) -> None:
    await _erase(tx, tenant, "conversation_id = $2", conversation_id)


async def erase_responses(tx: Transaction, tenant: str, ids: list[str]) -> None:
    """A turn goes with its response, and a task with its latest turn."""
    await _erase(tx, tenant, "response_id IN {each $2}", to_json(ids))
    await tx.run(
        "DELETE FROM gw_a2a_turns WHERE tenant = $1 AND response_id IN {each $2}", tenant, to_json(ids)
    )


async def _adopt_answer(tx: Transaction, record: Record, journal_id: str) -> None:
    """If it answered a task's question in another protocol, it becomes that task's latest turn."""
    for id, turns in await tx.rows(
        "UPDATE gw_a2a_tasks SET response_id = $4, turns = turns + 1 WHERE tenant = $1"
        " AND conversation_id = $2 AND state = 'input_required' AND journal_id = $3 RETURNING id, turns",
        *(record.tenant, record.conversation_id, journal_id, record.id),
    ):
        await _insert_turn(tx, record.tenant, id, turns, TaskTurn(record.id, record.id, ""))


async def _erase(tx: Transaction, tenant: str, condition: str, value: str) -> None:
    sql = f"DELETE FROM gw_a2a_tasks WHERE tenant = $1 AND {condition} RETURNING id"
    if ids := [id for (id,) in await tx.rows(sql, tenant, value)]:
        await tx.run(
            "DELETE FROM gw_a2a_turns WHERE tenant = $1 AND task_id IN {each $2}", tenant, to_json(ids)
        )


async def _insert_turn(tx: Transaction, tenant: str, task_id: str, number: int, turn: TaskTurn) -> None:
    if not await tx.rows(
        "INSERT INTO gw_a2a_turns (tenant, task_id, number, response_id, fingerprint, message)"
        " VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING 1",
        *(tenant, task_id, number, turn.response_id, turn.fingerprint, turn.message),
    ):
        raise GatewayError("This message has been received already.")


def _final_state(record: Record) -> TaskState:
    if record.status == "cancelled" or record.result.finish.reason == "steered":
        return "canceled"
    if record.status == "failed":
        return "failed"
    parts = (part for item in record.output if type(item) is Message for part in item.content)
    return "rejected" if any(type(part) is Refusal for part in parts) else "completed"
