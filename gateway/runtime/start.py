"""Starts work for a request. All that can be refused is refused here, before the first byte."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any

from gateway.core.backend import TokenCount
from gateway.core.encoder import Encoder
from gateway.core.errors import GatewayError
from gateway.core.observer import AnswerInfo
from gateway.core.questions import last_replied_ids, question_id_of, split_replies
from gateway.core.run_request import RunRequest, StorageOptions, User
from gateway.core.turn import Turn, Work
from gateway.fields import judge
from gateway.runtime.capacity import Reservation
from gateway.runtime.choices import Choices
from gateway.runtime.context import ChoiceScope, RunContext, TurnScope
from gateway.runtime.durable.answers import AnsweredPause, read_answers, settings_set_aside
from gateway.runtime.durable.turn_state import check_same_conversation, saved_request
from gateway.runtime.inputs import give_ids, refuse_instructions_from_a_token, resolve_references
from gateway.runtime.journal import Journal, encode_request
from gateway.runtime.run import Run
from gateway.runtime.runtime import Runtime
from gateway.runtime.work import plan_work, run_inline
from gateway.store import idempotency
from gateway.store.database import to_json
from gateway.store.log_entries import LogEncoder
from gateway.store.pauses import refused_answer
from gateway.store.records import Record, Result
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
        limiter, asked = runtime.accounting.limiter, choices.asked
        choices.answer_info.rates = await limiter.admit(request.user, asked, reservation)
        for observer in runtime.observers:
            await observer.asked(request.id, asked)
        if storage and (storage.store or storage.background):
            record = _record(choices, storage, replayable=storage.background and encoder is not None)
        elif choices.answered:  # it needs a lease, so that a crash gives the pause back
            record = Record(
                tenant=request.user.tenant,
                id=request.id,
                status="in_progress",
                created_at=0,
                response_template={},
            )
        else:
            return Run(runtime, choices, encoder)
        encoded = await encode_request(record, request.size)
        journal = Journal(runtime, record, storage.idempotency if storage else None, encoded)
        if not _needs_row_first(runtime, choices):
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
            request=(turn := Turn(protocol=task.protocol, model=task.model)),
            shutdown=runtime.drain.shutdown,
        )
        ctx = RunContext(scope, TurnScope(), turn)
        planned = await plan_work(runtime, runtime.models.find(task.model, user), task, ctx)
        ctx.answer_info.rates = await runtime.accounting.limiter.admit(user, [task], reservation)
        for observer in runtime.observers:
            await observer.asked(id, [task])
        async with aclosing(run_inline(runtime, planned, ctx)) as events:
            yield planned.plan.work, ctx.answer_info, events


async def _plan(runtime: Runtime, request: RunRequest, reservation: Reservation) -> Choices:
    storage = request.storage
    if storage:
        [turn] = request.turns
        turn.input = await resolve_references(runtime, request.user.tenant, turn.input)
    answered, unanswered = await _read_replies(runtime, request)
    choices = Choices(runtime, request, reservation, answered)
    if storage or choices.entry.backend.reads_history:  # a stored turn can become an agent's history
        for turn in request.turns:
            instructions = turn.instructions if choices.entry.backend.reads_history else None
            refuse_instructions_from_a_token(request.user, turn.input, instructions)
    choices.abandoned_pauses |= unanswered
    await choices.plan()
    await choices.check_history()
    history = choices.history
    if storage and history and history.unfinished and not (runtime.settings.steering and storage.store):
        message = f"The previous response '{storage.previous_id}' is still running. Wait for it to end."
        raise GatewayError(message, code="previous_response_in_progress", param="previous_response_id")
    if choices.abandoned_pauses:
        await _refuse_unknown_replies(choices)
    return choices


async def _refuse_unknown_replies(choices: Choices) -> None:
    """An answer with a wrong id would start a new turn, and so abandon the question that it was meant for."""
    items = choices.request.turns[0].input
    if not (replied := last_replied_ids(items)):
        return
    earlier = await choices.history.items() if choices.history else []
    asked = set(map(question_id_of, earlier + items))
    for id in replied:
        if id not in asked:
            raise refused_answer(id[:256], "nothing in this conversation was asked under that id")


async def _read_replies(runtime: Runtime, request: RunRequest) -> tuple[AnsweredPause | None, set[str]]:
    """The pause that the request answers, and those in its history that it passes over."""
    turn, tenant, storage = request.turns[0], request.user.tenant, request.storage
    entry = runtime.models.find(turn.model, request.user)
    if not runtime.models.runs_users_code(entry) or request.compact:
        return None, set()
    answers, has_other_input, asked = split_replies(turn.input)
    if not answers:
        return None, asked
    if has_other_input and not await runtime.store.pauses.get(tenant, answers[0].pause_id):
        return None, set()  # its turn ended with no output, so the answer is history and a new turn follows
    if turn.n > 1:
        raise GatewayError("A turn that answers a question has one choice.", param="n")
    try:
        answered = await read_answers(runtime.store, tenant, entry.name, answers)
    except GatewayError:
        key = storage and storage.idempotency
        if key and (first := await idempotency.find(runtime.store.database, tenant, key)):
            raise RepeatedRequest(first) from None
        raise
    check_same_conversation(request, answered.pause)
    judge(turn, entry.backend.abilities, runtime.settings.ignore_fields)  # for its refusals
    request.ignored += settings_set_aside(answered.pause.request.turn, turn) + ["input"] * has_other_input
    return answered, set()


def _needs_row_first(runtime: Runtime, choices: Choices) -> bool:
    storage, history = choices.request.storage, choices.history
    if choices.answered or (history and history.unfinished):
        return True
    return bool(storage and (storage.needs_row_first or _holds_parent(runtime, storage)))


async def _admit(runtime: Runtime, choices: Choices, encoder: Encoder | None, journal: Journal) -> Run:
    request, history = choices.request, choices.history
    storage = request.storage or StorageOptions()
    try:
        # A new holder of a deleted id would become the history of those that chain from it.
        if storage.id_is_clients and (
            request.id == storage.previous_id
            or await runtime.store.responses.is_broken_link(request.user.tenant, request.id)
        ):
            raise id_taken(request.id)
        admission = await journal.admit(
            _resumable(choices),
            _holds_parent(runtime, storage),
            choices.answered.claim if choices.answered else None,
            storage.first_writes,
        )
        if admission.repeat_of:
            raise RepeatedRequest(admission.repeat_of)
    except BaseException:
        choices.reservation.release()
        raise
    if storage.background:  # it keeps its input after its request has ended
        runtime.reserve_bytes(choices.reservation, request.size, force=True)
    if journal.record.is_transient:
        return Run(runtime, choices, encoder, journal)
    position = admission.conversation_position
    must_replan = bool(history and (history.unfinished or admission.queued or position != history.position))
    must_replan |= storage.rewrites_history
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
        result=Result(is_deleted_with_conversation=storage.is_deleted_with_conversation),
        response_template=storage.response_template,
        input=request.turns[0].input,
    )


def _resumable(choices: Choices) -> Resumable | None:
    if not choices.can_resume:
        return None
    saved = saved_request(choices.request, [])
    if answered := choices.answered:
        saved.pause_id, saved.answers = answered.pause.id, answered.answers
    return Resumable(choices.entry.name, to_json(saved))
