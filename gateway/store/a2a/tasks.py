"""Reading the tasks that one tenant has with one agent."""

from typing import Any

from msgspec import Struct

from gateway.store.a2a.writes import HAS_PAUSE, StoredTask, TaskTurn
from gateway.store.database import Database, storable

# A question can expire, or be abandoned in another protocol, and nothing then writes to its task.
_STATE = f"CASE WHEN state = 'input_required' AND NOT {HAS_PAUSE} THEN 'canceled' ELSE state END"
_SELECT = (
    f"SELECT id, conversation_id, journal_id, response_id, turns, {_STATE}, updated_at FROM gw_a2a_tasks"
)


class TaskFilter(Struct):
    conversation_id: str | None = None
    state: str | None = None
    updated_since: int | None = None


class Tasks:
    def __init__(self, database: Database, tenant: str, model: str) -> None:
        self._database = database
        self._tenant = tenant
        self._model = model

    async def get(self, id: str) -> StoredTask | None:
        return await self._one("$3", id) if storable(id) else None

    async def with_turn(self, fingerprint: str) -> StoredTask | None:
        """The task that has been sent this request before."""
        id = "(SELECT task_id FROM gw_a2a_turns WHERE tenant = $1 AND fingerprint = $3)"
        return await self._one(id, fingerprint)

    async def turns(self, task: StoredTask) -> list[TaskTurn]:
        """In order, and without any that began after `task` was read."""
        rows = await self._database.rows(
            "SELECT response_id, fingerprint, message FROM gw_a2a_turns"
            " WHERE tenant = $1 AND task_id = $2 AND number <= $3 ORDER BY number",
            *(self._tenant, task.id, task.turns),
        )
        return [TaskTurn(*row) for row in rows]

    async def count(self, wanted: TaskFilter) -> int:
        where, values = self._where(wanted)
        return int((await self._database.rows(f"SELECT count(*) FROM gw_a2a_tasks {where}", *values))[0][0])

    async def newest(
        self, wanted: TaskFilter, limit: int, before: tuple[int, str] | None
    ) -> list[StoredTask]:
        """`before` is the time and the id of the last task on the page before."""
        where, values = self._where(wanted)
        if before:
            where += f" AND (updated_at, id) < (${len(values) + 1}, ${len(values) + 2})"
            values += before
        sql = f"{_SELECT} {where} ORDER BY updated_at DESC, id DESC LIMIT ${len(values) + 1}"
        return [StoredTask(*row) for row in await self._database.rows(sql, *values, limit)]

    async def _one(self, id: str, value: str) -> StoredTask | None:
        sql = f"{_SELECT} WHERE tenant = $1 AND model = $2 AND id = {id}"
        rows = await self._database.rows(sql, self._tenant, self._model, value)
        return StoredTask(*rows[0]) if rows else None

    def _where(self, wanted: TaskFilter) -> tuple[str, list[Any]]:
        conditions = {
            "tenant =": self._tenant,
            "model =": self._model,
            "conversation_id =": wanted.conversation_id,
            f"{_STATE} =": wanted.state,
            "updated_at >=": wanted.updated_since,
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        where = " AND ".join(f"{condition} ${number}" for number, condition in enumerate(given, 1))
        # The index by age is partial. One conversation's tasks are found sooner without it.
        by_age = "" if wanted.conversation_id else " AND updated_at > 0"
        return f"WHERE {where}{by_age}", list(given.values())
