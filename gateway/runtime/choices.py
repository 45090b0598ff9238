"""A request's choices: each one's context, plan and output, and their outcome together."""

import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.conversation import CONVERSATION_HEADER
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Finish, Usage
from gateway.core.history import all_tools, last_answer_end
from gateway.core.ids import item_ids
from gateway.core.observer import AnswerInfo
from gateway.core.outcome import Answer, Outcome, Status
from gateway.core.run_request import RunRequest, StorageOptions
from gateway.core.turn import MAX_CHOICES, Turn
from gateway.fields.estimates import estimate_answer
from gateway.runtime.capacity import Reservation
from gateway.runtime.context import ChoiceScope, RunContext, TurnScope
from gateway.runtime.durable.answers import AnsweredPause, replayed_turn
from gateway.runtime.durable.replayed_output import ReplayedOutput
from gateway.runtime.durable.turn_state import (
    Resumption,
    TurnState,
    conversation_name,
    load_state,
    saved_request,
)
from gateway.runtime.history import History
from gateway.runtime.input_files import InputFiles
from gateway.runtime.runtime import Runtime
from gateway.runtime.states import StopReason
from gateway.runtime.work import PlannedWork, plan_work
from gateway.store.pauses import Pause
from gateway.store.states import NO_STATE


class Choice(Struct):
    scope: ChoiceScope
    ctx: RunContext
    planned: PlannedWork
    turn: Turn
    assembler: Assembler
    replay: ReplayedOutput | None

    def events(self) -> Events:
        events = self.planned.plan.answer(self.turn, self.ctx)
        return self.replay.filtered(events) if self.replay else events


class Choices:
    """`plan` fills `all`. It is called again if the history changes before the run's turn has come."""

    def __init__(
        self,
        runtime: Runtime,
        request: RunRequest,
        reservation: Reservation,
        answered: AnsweredPause | None = None,
        resumption: Resumption | None = None,
    ) -> None:
        turns, storage, tenant = request.turns, request.storage, request.user.tenant
        self.request = request
        self.reservation = reservation
        self.answered = answered
        self.is_resumed = resumption is not None
        self.entry = runtime.models.find(turns[0].model, request.user)
        _check_size(request, runtime.settings.max_items)
        self.answer_info = AnswerInfo(dict.fromkeys(request.ignored, "ignored"))
        self.all: list[Choice] = []
        self.on_state: Callable[[TurnState], None] | None = None  # told of one that is made during the run
        self.abandoned_pauses: set[str] = set()
        self.make_id = request.make_item_id or item_ids(request.id)
        self.can_resume = request.background and self.entry.backend.resumable and not request.compact
        self.history = (
            History(runtime, tenant, storage, reservation) if storage and storage.has_history else None
        )
        self._runtime = runtime
        self._files = InputFiles(runtime, tenant, reservation, is_replay=bool(answered or resumption))
        self._resumption = resumption
        self._runs_users_code = runtime.models.runs_users_code(self.entry)
        self._stored_state = NO_STATE
        self._first_storage = storage  # of the turn that the backend sees, which is the first of a paused one
        self._first_history = self.history
        if answered:
            self._go_on_from(answered.pause)
        if resumption:
            answer = Answer(list(resumption.output), usage=resumption.usage)
            self.assemblers = [Assembler(self.make_id, answer=answer, size=resumption.checkpoint.size)]
        else:
            self.assemblers = [Assembler(self.make_id) for _ in range(len(turns) * turns[0].n)]

    async def plan(self) -> None:
        request, choices, assemblers = self.request, [], iter(self.assemblers)
        has_state = self._runs_users_code and not self._starts_empty()
        if has_state:
            self._stored_state = await load_state(self._runtime, request, self.answered)
            if not (self.answered or self._resumption):
                self.abandoned_pauses.update(self._stored_state.open_pauses)
        for number, turn in enumerate(request.turns):
            if self.answered:
                turn = replayed_turn(self.answered.pause.request.turn, turn)
            if self._first_history and self._first_storage and self._first_storage.unstored_history:
                turn = replace(turn, tools=all_tools(turn.tools, await self._first_history.items()))
            id = f"{request.id}-{number}" if len(request.turns) > 1 else request.id
            planned = None
            for index in range(turn.n):
                assembler, state = next(assemblers), self._new_state() if has_state else None
                scope = self._scope(id, turn, assembler, state)
                ctx = self._context(scope)
                planned = planned or await plan_work(
                    self._runtime, self.entry, turn, ctx, request.compact, self._files
                )
                # An agent's replayed output is held back before the wrappers hear it. A tool loop's is here.
                replay = state.steps.replay if state and not self.entry.backend.reads_history else None
                choices.append(
                    Choice(scope, ctx, planned, planned.plan.work.for_choice(index), assembler, replay)
                )
        self.all = choices

    def detach(self) -> None:
        """The run has ended. No cycle is to keep its request in memory."""
        self.on_state = None
        for choice in self.all:
            choice.scope.make_state = None
            if choice.scope.state:
                choice.scope.state.detach()

    async def check_history(self) -> None:
        if self.history:  # the status that was read with the state, so that the two agree
            await self.history.check(self._stored_state.chain_status)
        if self._first_history and self._first_history is not self.history:
            await self._first_history.check()

    @property
    def state(self) -> TurnState | None:
        """The first choice's. A turn that starts empty has none until it is used."""
        return self.all[0].scope.state

    @property
    def asked(self) -> list[Turn]:
        """A turn for each prompt, with its history for a model."""
        return [choice.planned.asked for choice in self.all[:: self.request.turns[0].n]]  # type: ignore[misc]

    def outcome(self, stopped: StopReason | None) -> Outcome:
        """Close what is open, and say how the run ended."""
        if self.state:
            try:
                self.state.check_state()
            except GatewayError as error:
                stopped = error if stopped in (None, "paused") else stopped
            if stopped == "paused" and self.state.waits.suspension:
                self.state.pause(self.state.waits.suspension.questions, self.assemblers[0], self._as_pause())
                stopped = None
        if stopped == "steered":
            self.assemblers[0].feed(Finish("steered"))
        usages = []
        for choice in self.all:
            choice.assembler.close("incomplete")
            usages.append(self._usage(choice, has_ended=stopped is None))
        usage = sum(usages[1:], usages[0])
        answers = [assembler.answer for assembler in self.assemblers]
        status: Status = "completed" if answers[0].finish.reason == "stop" else "incomplete"
        if isinstance(stopped, GatewayError):
            return Outcome("failed", answers, usage, stopped, time.time())
        return Outcome(
            status if stopped in (None, "steered") else "cancelled", answers, usage, None, time.time()
        )

    def _starts_empty(self) -> bool:
        """Whether there is nothing to load, and nothing to store unless the turn asks for it."""
        request = self.request
        is_linked = self.history or self.answered or CONVERSATION_HEADER in request.headers
        return not (is_linked or request.background or len(self.assemblers) > 1)

    def _state_on_first_use(self) -> TurnState:
        state = self._new_state()
        if self.on_state:
            self.on_state(state)
        return state

    def _new_state(self) -> TurnState:
        return TurnState(self._runtime, self.request, self._stored_state, self.answered, self._resumption)

    def _scope(self, id: str, turn: Turn, assembler: Assembler, state: TurnState | None) -> ChoiceScope:
        request = self.request
        return ChoiceScope(
            runtime=self._runtime,
            id=id,
            user=request.user,
            request=turn,
            headers={**request.headers, **self.answered.pause.request.headers}
            if self.answered
            else request.headers,
            shutdown=self._runtime.drain.shutdown,
            background=request.background,
            can_resume=self.can_resume,
            add_usage=assembler.feed,
            files=self._files,
            state=state,
            make_state=self._state_on_first_use if self._runs_users_code else None,
        )

    def _context(self, choice: ChoiceScope) -> RunContext:
        scope = TurnScope(history=self._first_history, answer_info=self.answer_info)
        if self._first_storage:  # such a client need not send its history, so all of the input may be new
            scope.find_new_items = last_answer_end
        if state := choice.state:
            scope.state, scope.earlier_output = state.checkpoint_state, state.earlier_output
        return RunContext(choice, scope, choice.request)

    def _as_pause(self) -> Pause:
        request, storage = self.request, self.request.storage or StorageOptions()
        return Pause(
            journal_id=request.id,
            model=self.entry.name,
            request=saved_request(request, request.turns[0].input),
            has_storage=request.storage is not None,
            previous_id=storage.previous_id,
            conversation_id=storage.conversation_id,
            conversation_name=conversation_name(request),
            conversation_position=self.history.position if self.history else None,
            unstored_history=storage.unstored_history,
        )

    def outlast_outages(self) -> None:
        """From now on, a read of the history waits for a store that is away."""
        for history in filter(None, (self.history, self._first_history)):
            history.is_patient = True

    def _go_on_from(self, pause: Pause) -> None:
        storage = StorageOptions(
            previous_id=pause.previous_id,
            conversation_id=pause.conversation_id,
            unstored_history=pause.unstored_history,
        )
        self._first_storage, self._first_history = storage if pause.has_storage else None, None
        if storage.has_history:
            self._first_history = History(self._runtime, self.request.user.tenant, storage, self.reservation)
            self._first_history.position = pause.conversation_position

    def _usage(self, choice: Choice, has_ended: bool) -> Usage:
        answer, turn = choice.assembler.answer, choice.turn
        if not choice.assembler.has_usage and self.request.generate and (has_ended or answer.items):
            if self.entry.backend.reads_history and self._first_history and self._first_history.loaded:
                turn = replace(turn, input=self._first_history.loaded + turn.input)
            answer.usage = estimate_answer(turn, answer.items)
            if self.answer_info.record_estimate:
                self.answer_info.record_estimate(answer.usage)
        # Each prompt is counted once, but an upstream reports what it has really read.
        if turn.choice and self.entry.backend.abilities.kind != "upstream":
            return replace(answer.usage, input_tokens=0, cached_tokens=0, cache_write_tokens=0)
        return answer.usage


def _check_size(request: RunRequest, max_items: int) -> None:
    prompts, n, items = len(request.turns), request.turns[0].n, len(request.turns[0].input)
    if prompts * n > MAX_CHOICES:
        message = f"{prompts} prompts × n={n} is {prompts * n} choices, and the limit is {MAX_CHOICES}."  # noqa: RUF001
        raise GatewayError(message, param="n" if prompts == 1 else "prompt")
    if items > max_items:
        message = f"The request has {items} items, and the limit is {max_items}."
        raise GatewayError(message, param="input" if request.storage else "messages")
