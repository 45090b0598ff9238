"""Reads the caller's tasks with one agent from the store, and follows those that are running."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.questions import pause_of
from gateway.http.exchange import Exchange
from gateway.models import a2a as wire
from gateway.protocols.a2a.errors import TASK_NOT_FOUND
from gateway.protocols.a2a.tasks import ShownTurn, TaskView
from gateway.runtime.stored import StoredResponse
from gateway.store.a2a.tasks import Tasks
from gateway.store.a2a.writes import StoredTask
from gateway.store.records import Record

Updates = AsyncGenerator[list[wire.StreamResponse], None]  # each time, all that are ready


class TaskReader:
    def __init__(self, exchange: Exchange, model: str) -> None:
        self.stored = Tasks(exchange.runtime.store.database, exchange.tenant, model)
        self.base_url = exchange.base_url
        self._runtime = exchange.runtime
        self._tenant = exchange.tenant

    async def find(self, id: str) -> StoredTask:
        if task := await self.stored.get(id):
            return task
        raise _not_found(id)

    def response(self, id: str) -> StoredResponse:
        return StoredResponse(self._runtime, self._tenant, id)

    async def view(self, task: StoredTask) -> TaskView:
        turns = [
            ShownTurn(turn.response_id, turn.message, record.outcome)
            for turn in await self.stored.turns(task)
            if (record := await self._runtime.store.responses.get(self._tenant, turn.response_id))
        ]
        if not turns or turns[-1].response_id != task.response_id:  # it was erased meanwhile
            raise _not_found(task.id)
        return TaskView(
            id=task.id,
            context_id=task.conversation_id,
            state=task.state,
            updated_at=task.updated_at,
            turns=turns,
            base_url=self.base_url,
        )

    async def latest_question_ids(self, open_ids: Collection[str]) -> dict[str, str]:
        """Maps each id that one of these questions has had to the one that it has now."""
        pause_id = pause_of(next(iter(open_ids), None))
        found = await self._runtime.store.pauses.get(self._tenant, pause_id) if pause_id else None
        asked = found[0].questions if found else {}
        by_step = {question.step: id for id, question in asked.items() if id in open_ids}
        return {id: by_step.get(question.step, id) for id, question in asked.items()}

    async def snapshot(self, task: StoredTask, history_length: int | None) -> wire.Task:
        """A running turn's output so far is only in its event log."""
        view = await self.view(task)
        if task.state != "working":
            return view.task(history_length)
        heard = view.new_artifacts()
        async with aclosing(self.response(task.response_id).hear(heard)) as news:
            await anext(news)
        return view.task(history_length, heard)

    async def updates(self, task: StoredTask, history_length: int | None, from_start: bool) -> Updates:
        """The task, and then its changes until its latest turn ends.

        With `from_start`, all of that turn's output comes as changes. Otherwise the task holds what there is.
        """
        view = await self.view(task)
        if task.state != "working":
            yield [wire.StreamResponse(task=view.task(history_length))]
            return
        heard, has_sent_task = view.new_artifacts(), from_start
        if from_start:
            yield [wire.StreamResponse(task=view.task(history_length, heard))]
        async with aclosing(self.response(task.response_id).hear(heard)) as news:
            async for ended in news:
                if not has_sent_task:
                    has_sent_task = True
                    heard.take_changes()
                    yield [wire.StreamResponse(task=view.task(history_length, heard))]
                if ended is None:
                    yield list(map(view.update, heard.take_changes()))
                    continue
                view = await self.view(await self.after_turn(task, ended))
                if view.last_answer_failed:
                    heard.output_abandoned(0)
                yield [*map(view.update, heard.take_changes(is_last=True)), view.last_update()]

    async def after_turn(self, task: StoredTask, ended: Record) -> StoredTask:
        """The task as its turn left it, even if another client has answered its question since."""
        now = await self.find(task.id)
        if now.response_id == task.response_id:
            return now
        ended_at = round((ended.result.ended_at or ended.created_at) * 1e6)
        return replace(task, state="input_required", updated_at=ended_at)


def _not_found(id: str) -> GatewayError:
    return TASK_NOT_FOUND.error(f"Task with id '{id[:256]}' not found.")
