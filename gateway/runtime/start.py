"""Starts work for a request. All that can be refused is refused here, before the first byte."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any

from msgspec.structs import replace

from gateway.core.backend import TokenCount
from gateway.core.encoder import Encoder
from gateway.core.errors import GatewayError
from gateway.core.observer import AnswerInfo
from gateway.core.run_request import RunRequest, StorageOptions, User
from gateway.core.turn import Turn, Work
from gateway.runtime.capacity import Reservation
from gateway.runtime.choices import Choices
from gateway.runtime.context import ChoiceScope, RunContext, TurnScope
from gateway.runtime.inputs import give_ids, resolve_references
from gateway.runtime.journal import Journal
from gateway.runtime.run import Run
from gateway.runtime.runtime import Runtime
from gateway.runtime.work import plan_work, run_inline
from gateway.store.database import to_json
from gateway.store.log_entries import LogEncoder
from gateway.store.records import Record, SavedRequest
from gateway.store.runs import Resumable, id_taken


class RepeatedRequest(Exception):
    """The request's idempotency key belongs to this earlier response."""

    def __init__(self, id: str) -> None:
        self.id = id


async def start_run(runtime: Runtime, request: RunRequest, encoder: Encoder | None) -> Run:
    """Without an encoder, the answer is plain. A background stream goes to the event log instead."""
    reservation, storage = runtime.reserve_slot(request.user), request.storage
    try:
        choices = await _plan(runtime, request, reservation)
        limiter = runtime.accounting.limiter
        choices.answer_info.headers += await limiter.admit(request.user, choices.asked, reservation)
        for observer in runtime.observers:
            await observer.asked(request.id, choices.asked)
        if not (storage and (storage.store or storage.background)):
            return Run(runtime, choices, encoder)
        record = _record(choices, storage, replayable=storage.background and encoder is not None)
        journal = Journal(runtime, record, storage.idempotency)
        history = choices.history
        if not (
            storage.needs_row_first or _holds_parent(runtime, storage) or (history and history.unfinished)
        ):
            return Run(runtime, choices, encoder, journal)
    except BaseException:
        reservation.release()
        raise
    # In a task of its own, since a row with no run would lock its conversation until the lease ran out.
    admitting = runtime.tasks.start(
        _admit(runtime, choices, LogEncoder() if record.replayable else encoder, journal)
    )
    try:
        return await asyncio.shield(admitting)
    except asyncio.CancelledError:
        admitting.add_done_callback(_disown)
        raise


async def count_input(runtime: Runtime, request: RunRequest) -> tuple[TokenCount, AnswerInfo]:
    with runtime.reserve_slot(request.user) as reservation:
        choice = (await _plan(runtime, request, reservation)).all[0]
        return await choice.planned.entry.backend.count(choice.turn, choice.ctx), choice.ctx.answer_info


@asynccontextmanager
async def run_task(
    runtime: Runtime, id: str, user: User, headers: Mapping[str, str], task: Work
) -> AsyncIterator[tuple[Any, AnswerInfo, AsyncGenerator[Any, None]]]:
    """Work that is not a turn, such as embeddings: as its backend is given it, and its answer."""
    with runtime.reserve_slot(user) as reservation:
        scope = ChoiceScope(
            runtime=runtime,
            id=id,
            user=user,
            headers=headers,
            protocol=task.protocol,
            shutdown=runtime.drain.shutdown,
        )
        ctx = RunContext(scope, TurnScope(), Turn(protocol=task.protocol, model=task.model))
        planned = await plan_work(runtime, runtime.models.find(task.model), task, ctx)
        ctx.answer_info.headers += await runtime.accounting.limiter.admit(user, [task], reservation)
        for observer in runtime.observers:
            await observer.asked(id, [task])
        async with aclosing(run_inline(runtime, planned, ctx)) as events:
            yield planned.plan.work, ctx.answer_info, events


async def _plan(runtime: Runtime, request: RunRequest, reservation: Reservation) -> Choices:
    storage = request.storage
    if storage:
        [turn] = request.turns
        turn.input = await resolve_references(runtime, request.user.tenant, turn.input)
    choices = Choices(runtime, request, reservation)
    await choices.plan()
    if storage and (history := choices.history):
        await history.check()
        if history.unfinished and not (runtime.settings.steering and storage.store):
            message = f"The previous response '{storage.previous_id}' is still running. Wait for it to end."
            raise GatewayError(message, code="previous_response_in_progress", param="previous_response_id")
    return choices


async def _admit(runtime: Runtime, choices: Choices, encoder: Encoder | None, journal: Journal) -> Run:
    request, history = choices.request, choices.history
    storage = request.storage
    assert storage
    try:
        # A new holder of a deleted id would become the history of those that chain from it.
        if storage.id_is_clients and (
            request.id == storage.previous_id
            or await runtime.store.responses.is_broken_link(request.user.tenant, request.id)
        ):
            raise id_taken(request.id)
        admission = await journal.admit(_resumable(choices), _holds_parent(runtime, storage))
        if admission.repeat_of:
            raise RepeatedRequest(admission.repeat_of)
    except BaseException:
        choices.reservation.release()
        raise
    if storage.background:  # it keeps its input after its request has ended
        runtime.reserve_bytes(choices.reservation, request.size, force=True)
    position = admission.conversation_position
    must_replan = bool(history and (history.unfinished or admission.queued or position != history.position))
    if history:
        history.position = position
    return Run(runtime, choices, encoder, journal, must_replan)


def _holds_parent(runtime: Runtime, storage: StorageOptions) -> bool:
    """Retention spares a response only if the store has a row that chains from it."""
    return bool(runtime.settings.retention_days and storage.previous_id and storage.unstored_history is None)


def _disown(admitting: asyncio.Task[Run]) -> None:
    """Its request has gone."""
    if not (admitting.cancelled() or admitting.exception() or admitting.result().background):
        admitting.result().disconnect()


def _record(choices: Choices, storage: StorageOptions, replayable: bool) -> Record:
    request = choices.request
    give_ids(request.turns[0].input, choices.make_id)
    return Record(
        tenant=request.user.tenant,
        id=request.id,
        status="in_progress",
        background=storage.background,
        replayable=replayable,
        created_at=storage.created_at,
        expires_at=None if storage.store else storage.created_at,  # set anew when it ends
        previous_id=storage.previous_id,
        conversation_id=storage.conversation_id,
        response_template=storage.response_template,
        input=request.turns[0].input,
    )


def _resumable(choices: Choices) -> Resumable | None:
    request = choices.request
    if not (request.background and choices.entry.backend.resumable) or request.compact:
        return None
    # Other headers may hold secrets, which are never stored.
    headers = {name: value for name, value in request.headers.items() if name.startswith("x-client-")}
    turn = replace(request.turns[0], input=[], wire=None)
    return Resumable(choices.entry.name, to_json(SavedRequest(turn, headers, request.user.key_id)))
