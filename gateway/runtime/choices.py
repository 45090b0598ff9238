"""A request's choices: each one's context, plan and output, and their outcome together."""

import time

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.context import EarlierOutput
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Finish, Usage
from gateway.core.history import all_tools, last_answer_end
from gateway.core.ids import item_ids
from gateway.core.items import Item
from gateway.core.observer import AnswerInfo
from gateway.core.outcome import Answer, Outcome, Status
from gateway.core.run_request import RunRequest
from gateway.core.turn import MAX_CHOICES, Turn
from gateway.fields.estimates import estimate_answer
from gateway.runtime.capacity import Reservation
from gateway.runtime.context import ChoiceScope, RunContext, TurnScope
from gateway.runtime.history import History
from gateway.runtime.runtime import Runtime
from gateway.runtime.states import StopReason
from gateway.runtime.work import PlannedWork, plan_work
from gateway.store.records import SavedCheckpoint


class Choice(Struct):
    ctx: RunContext
    planned: PlannedWork
    turn: Turn
    assembler: Assembler

    def events(self) -> Events:
        return self.planned.plan.answer(self.turn, self.ctx)


class Choices:
    """`plan` fills `all`. It is called again if the history changes before the run's turn has come."""

    def __init__(
        self,
        runtime: Runtime,
        request: RunRequest,
        reservation: Reservation,
        resumes: tuple[SavedCheckpoint, list[Item]] | None = None,
    ) -> None:
        """`resumes` is the checkpoint to go on from, with the output up to it."""
        turns, storage = request.turns, request.storage
        self.request = request
        self.reservation = reservation
        self.entry = runtime.models.find(turns[0].model)
        _check_size(request, runtime.settings.max_items)
        self.answer_info = AnswerInfo(dict.fromkeys(request.ignored, "ignored"))
        self.all: list[Choice] = []
        self.make_id = request.make_item_id or item_ids(request.id)
        self.history: History | None = None
        if storage and (storage.previous_id is not None or storage.conversation_id is not None):
            self.history = History(runtime, request.user.tenant, storage, reservation)
        self._runtime = runtime
        self._resumes = resumes
        if resumes:
            saved, output = resumes
            answer = Answer(list(output), usage=saved.usage)
            self.assemblers = [Assembler(self.make_id, answer=answer, size=saved.size)]
        else:
            self.assemblers = [Assembler(self.make_id) for _ in range(len(turns) * turns[0].n)]

    async def plan(self) -> None:
        request, choices, assemblers = self.request, [], iter(self.assemblers)
        for number, turn in enumerate(request.turns):
            if request.storage and request.storage.unstored_history and self.history:
                turn = replace(turn, tools=all_tools(turn.tools, await self.history.items()))
            id = f"{request.id}-{number}" if len(request.turns) > 1 else request.id
            planned = None
            for index in range(turn.n):
                assembler = next(assemblers)
                ctx = self._context(id, turn, assembler)
                planned = planned or await plan_work(self._runtime, self.entry, turn, ctx, request.compact)
                choices.append(Choice(ctx, planned, _one_choice(planned.plan.work, index), assembler))
        self.all = choices

    @property
    def asked(self) -> list[Turn]:
        """A turn for each prompt, with its history for a model."""
        return [choice.planned.asked for choice in self.all[:: self.request.turns[0].n]]  # type: ignore[misc]

    def outcome(self, stopped: StopReason | None) -> Outcome:
        """Close what is open, and say how the run ended."""
        if stopped == "steered":
            self.assemblers[0].feed(Finish("steered"))
        usage = Usage()
        for choice in self.all:
            choice.assembler.close("incomplete")
            usage += self._usage(choice, has_ended=stopped is None)
        answers = [assembler.answer for assembler in self.assemblers]
        status: Status = "completed" if answers[0].finish.reason == "stop" else "incomplete"
        if isinstance(stopped, GatewayError):
            return Outcome("failed", answers, usage, stopped, time.time())
        return Outcome(
            status if stopped in (None, "steered") else "cancelled", answers, usage, None, time.time()
        )

    def _context(self, id: str, turn: Turn, assembler: Assembler) -> RunContext:
        request = self.request
        choice = ChoiceScope(
            runtime=self._runtime,
            id=id,
            user=request.user,
            headers=request.headers,
            protocol=turn.protocol,
            shutdown=self._runtime.drain.shutdown,
            background=request.background,
            add_usage=assembler.feed,
        )
        scope = TurnScope(history=self.history, answer_info=self.answer_info)
        if request.storage:  # such a client need not send its history, so all of the input may be new
            scope.find_new_items = last_answer_end
        if self._resumes:
            saved, output = self._resumes
            scope.state, scope.earlier_output = saved.state, EarlierOutput(output, saved.held)
        return RunContext(choice, scope, turn)

    def _usage(self, choice: Choice, has_ended: bool) -> Usage:
        answer, turn = choice.assembler.answer, choice.turn
        if not choice.assembler.has_usage and self.request.generate and (has_ended or answer.items):
            if self.entry.backend.reads_history and self.history and self.history.loaded:
                turn = replace(turn, input=self.history.loaded + turn.input)
            answer.usage = estimate_answer(turn, answer.items)
        # Each prompt is counted once, but an upstream reports what it has really read.
        if turn.choice and self.entry.backend.abilities.kind != "upstream":
            return replace(answer.usage, input_tokens=0, cached_tokens=0, cache_write_tokens=0)
        return answer.usage


def _one_choice(turn: Turn, index: int) -> Turn:
    if turn.n == 1:
        return turn
    # One seed for all would make the choices equal.
    return replace(turn, n=1, choice=index, seed=None if turn.seed is None else turn.seed + index)


def _check_size(request: RunRequest, max_items: int) -> None:
    prompts, n, items = len(request.turns), request.turns[0].n, len(request.turns[0].input)
    if prompts * n > MAX_CHOICES:
        message = f"{prompts} prompts × n={n} is {prompts * n} choices, and the limit is {MAX_CHOICES}."  # noqa: RUF001
        raise GatewayError(message, param="n" if prompts == 1 else "prompt")
    if items > max_items:
        message = f"The request has {items} items, and the limit is {max_items}."
        raise GatewayError(message, param="input" if request.storage else "messages")
