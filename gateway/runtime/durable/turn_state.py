"""What a turn carries across crashes, pauses and turns: how it is loaded, and what its end writes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.context import EarlierOutput
from gateway.core.conversation import CONVERSATION_HEADER, Conversation
from gateway.core.errors import GatewayError
from gateway.core.events import Checkpoint, Usage
from gateway.core.history import last_answer_end
from gateway.core.ids import CLIENT_ID, new_key
from gateway.core.items import Item, ToolRun
from gateway.core.json_values import check_json
from gateway.core.outcome import Outcome
from gateway.core.questions import Question, question_item, with_id
from gateway.core.run_request import RunRequest
from gateway.runtime.durable.answers import AnsweredPause
from gateway.runtime.durable.steps import Steps
from gateway.runtime.durable.uncommitted import Uncommitted
from gateway.runtime.durable.waits import Waits
from gateway.runtime.runtime import Runtime
from gateway.store import pauses, states
from gateway.store.database import Operation, Row
from gateway.store.pauses import Pause
from gateway.store.records import ReplayPoint, SavedCheckpoint, SavedRequest
from gateway.store.states import NO_STATE, StoredState
from gateway.store.steps import StepRecord, delete_journal, delete_steps, insert_steps, to_step_row

MAX_STATE_BYTES = 32 * 2**20


class Resumption(Struct):
    """What a run had committed when its last owner let go of it."""

    checkpoint: SavedCheckpoint
    output: list[Item]
    steps: list[StepRecord]
    earlier_steps: int = 0  # that belong to the responses before this one

    @property
    def usage(self) -> Usage:
        counted = self.checkpoint.point.steps if self.checkpoint.point else self.earlier_steps
        return sum((s.usage for s in self.steps if s.usage and s.number >= counted), self.checkpoint.usage)


def conversation_name(request: RunRequest, answered: AnsweredPause | None = None) -> str | None:
    """From the header, for a request that has no other link to earlier turns. A paused turn keeps its own."""
    storage = request.storage
    if answered:
        return answered.pause.conversation_name
    if (name := request.headers.get(CONVERSATION_HEADER)) is None or (storage and storage.has_history):
        return None
    if not CLIENT_ID.fullmatch(name):
        message = f"The header {CONVERSATION_HEADER} must be 1 to 256 characters of A-Z a-z 0-9 _ . : -"
        raise GatewayError(message, param=CONVERSATION_HEADER)
    return name


def check_same_conversation(request: RunRequest, pause: Pause) -> None:
    """The turn's state must go back to where it came from, and replace no other."""
    if (request.storage.conversation_id if request.storage else None) != pause.conversation_id:
        wanted = f"the conversation '{pause.conversation_id}'" if pause.conversation_id else "no conversation"
        raise GatewayError(f"The question was asked in {wanted}. Answer it there.", param="conversation")
    if conversation_name(request) not in (None, pause.conversation_name):
        message = f"The question was not asked with this {CONVERSATION_HEADER}. Leave the header out."
        raise GatewayError(message, param=CONVERSATION_HEADER)


async def load_state(runtime: Runtime, request: RunRequest, answered: AnsweredPause | None) -> StoredState:
    storage, tenant, store = request.storage, request.user.tenant, runtime.store
    if name := conversation_name(request, answered):
        return await store.states.of_conversation(tenant, states.NAMED + name)
    if storage and storage.conversation_id:
        return await store.states.of_conversation(tenant, storage.conversation_id)
    if storage and storage.unstored_history is not None:
        return StoredState(storage.unstored_state or b"{}")
    if storage and storage.previous_id:
        return await store.states.of_chain(tenant, storage.previous_id)
    return NO_STATE


def saved_request(request: RunRequest, turn_input: list[Item]) -> SavedRequest:
    # Other headers may hold secrets, which are never stored.
    headers = {
        k: v for k, v in request.headers.items() if k.startswith("x-client-") or k == CONVERSATION_HEADER
    }
    return SavedRequest(replace(request.turns[0], input=turn_input, wire=None), headers, request.user)


class TurnState:
    def __init__(
        self,
        runtime: Runtime,
        request: RunRequest,
        stored: StoredState,
        answered: AnsweredPause | None = None,
        resumption: Resumption | None = None,
    ) -> None:
        pause, storage = answered.pause if answered else None, request.storage
        self.answered = answered
        self._runtime = runtime
        self._request = request
        self._stored = stored
        self._name = conversation_name(request, answered)
        point, sent, records = (
            (pause.point, pause.sent, answered.steps) if pause and answered else (None, [], [])
        )
        self.earlier_output = EarlierOutput() if pause else None
        # None until the agent's last checkpoint has come through the stream.
        self._epoch_start: int | None = 0
        self._committed_items = len(resumption.output) if resumption else 0
        self._sent_before = sent  # by the responses before this one, since the agent's last checkpoint
        if resumption:
            saved, output, records = resumption.checkpoint, resumption.output, resumption.steps
            if saved.point is None and (saved.state or (output and not records)):  # from format 1 or 2
                saved = replace(saved, point=ReplayPoint(1, saved.state), epoch_start=len(output))
            if saved.point and (point is None or saved.point.epoch != point.epoch):
                self._sent_before = []
            point, self._epoch_start = saved.point or point, saved.epoch_start
            self.earlier_output = EarlierOutput(output, saved.held, is_same_response=True)
            sent = [
                *self._sent_before,
                *output[saved.epoch_start :],
                *(saved.held if point and point.marker else ()),
            ]
        conversation = (
            self._first_state()
            if point is None or point.conversation is None
            else deepcopy(point.conversation)
        )
        self.conversation = Conversation(
            self._name or (storage.conversation_id if storage else None), conversation
        )
        self.checkpoint_state = deepcopy(point.state) if point else {}
        self.steps = Steps(pause.journal_id if pause else request.id, self.conversation, records, point, sent)
        self.waits = Waits(runtime, request, self.steps, answered)
        self._has_stored_steps = bool(records or answered)
        self.failure: BaseException | None = None  # what the agent raised
        self.is_lost = False  # to another replica, so nothing more of it can be stored
        self._pause: Pause | None = None
        self._state_json: bytes | None = None

    def detach(self) -> None:
        """Let go of the run, so that no cycle keeps its request in memory."""
        self.failure = None
        self.waits.detach()
        self.steps.close()

    def start_epoch(self, state: dict[str, Any]) -> None:
        self.steps.start_epoch(state)
        self._epoch_start, self._sent_before = None, []

    def note_checkpoint(self, checkpoint: Checkpoint, assembler: Assembler) -> SavedCheckpoint:
        """The event has come through the wrappers, and the assembler has closed its open item."""
        self._committed_items = len(assembler.answer.items)
        if checkpoint.marker is None or self._epoch_start is None:
            self._epoch_start = len(assembler.answer.items)
        point = self.steps.point = replace(
            self.steps.point, marker=checkpoint.marker, steps=self.steps.next_number
        )
        return SavedCheckpoint(
            assembler.answer.usage, assembler.size, checkpoint.held, point, self._epoch_start
        )

    def uncommitted(self, output: list[Item], held: list[ToolRun], position: int | None) -> StepRecord | None:
        """For a run that is to be resumed. `held` are the tool runs that it yielded as it was stopped."""
        if not (held or any(type(item) is ToolRun for item in output)):
            return None
        runs = [item for item in output[self._committed_items :] if type(item) is ToolRun] + held
        with suppress(GatewayError):  # the turn's end says why it cannot be stored
            self.check_state()
        row = self._state_row(position)
        if not (runs or row):
            return None
        return Uncommitted(self._committed_items, runs, row).as_step(self._request.id, self.steps.next_number)

    def pause(self, questions: Sequence[Question], assembler: Assembler, first: Pause) -> None:
        """End the answer with the questions. `first` says how the first turn was asked."""
        steps, earlier = self.steps, self.answered.pause if self.answered else None
        for event in steps.replay.take_unmatched() if steps.replay and steps.replay.marker else ():
            assembler.feed(event)
        assembler.close()
        own = [] if self._epoch_start is None else assembler.answer.items[self._epoch_start :]
        still_open = {question.step: question for question in questions}
        pause = self._pause = replace(
            earlier or replace(first, id=new_key(), first_state=self._first_state()),
            point=replace(steps.point, marker=f"{questions[-1].step}/start", steps=steps.next_number),
            sent=[*self._sent_before, *own],
            questions={id: q for id, q in earlier.questions.items() if still_open.get(q.step) == q}
            if earlier
            else {},
        )
        for question in questions:
            id, item = question_item(
                question, pause.id, pause.questions_asked, self._request.turns[0].protocol
            )
            pause.questions[id], pause.questions_asked = question, pause.questions_asked + 1
            assembler.feed(with_id(self.waits.shown.get(question.step, item), id))
            assembler.close()

    def check_state(self) -> None:
        """Raises if the conversation's state cannot be stored."""
        if not (saved := {owner: part for owner, part in (self.conversation.saved or {}).items() if part}):
            self._state_json = b"{}" if self.conversation.has_state else None
            return
        try:
            check_json(saved.get("state", {}), "ctx.conversation.state")
            data = msgspec.json.encode(saved)
        except TypeError as error:
            raise GatewayError(
                f"The agent's state cannot be saved: {error}.", status=500, code="invalid_state"
            ) from None
        if len(data) > MAX_STATE_BYTES:
            message = f"The conversation's state is over its limit of {MAX_STATE_BYTES} bytes."
            raise GatewayError(message, status=500, code="state_limit_exceeded")
        self._state_json = data

    @property
    def state_json(self) -> bytes:
        return self._state_json or self._stored.json

    def last_writes(self, outcome: Outcome, position: int | None) -> list[Operation[Any]]:
        """What is committed with the run's end. `position` is the conversation's length before the turn."""
        request, steps, tenant = self._request, self.steps, self._request.user.tenant
        writes: list[Operation[Any]] = []
        owner = self._state_owner()
        if outcome.is_remembered and (row := self._state_row(position)):
            writes.append(partial(states.put, row=row))
        if self._pause:
            rows = [to_step_row(tenant, steps.journal_id, record) for record in steps.unsaved]
            put = partial(pauses.put, tenant=tenant, pause=self._pause, response_id=request.id)
            seconds = self._runtime.settings.pause_days * 86400
            conversation = owner if self.conversation.id else None
            return [
                *writes,
                partial(insert_steps, rows=rows),
                partial(put, conversation_id=conversation, seconds=seconds),
            ]
        if self.answered and not outcome.is_remembered:
            return self._give_pause_back()
        if self._has_stored_steps or request.background or self.waits.has_inbox:
            writes.append(partial(delete_journal, tenant=tenant, journal_id=steps.journal_id))
        return writes

    def _give_pause_back(self) -> list[Operation[Any]]:
        """An answer can be sent again, and may differ unless a step has succeeded since it was given.

        Steps are tried anew if they failed last, or if their error ended the turn. Any other error was
        handled, and the steps after it may rest on that.
        """
        assert self.answered
        steps, first = self.steps, self.answered.pause.point.steps
        done = [r.number for r in steps.records.values() if not (r.error or r.name in self.answered.answers)]
        causes = list(_causes(self.failure))
        forgotten = [
            number for number, error in steps.errors.items() if any(error is each for each in causes)
        ]
        forgotten += range(max([first, *(number + 1 for number in done)]), steps.next_number)
        key: dict[str, Any] = {"tenant": self._request.user.tenant, "journal_id": steps.journal_id}
        return [partial(pauses.give_back, **key), partial(delete_steps, **key, numbers=forgotten)]

    def _state_row(self, position: int | None) -> Row | None:
        if not (owner := self._state_owner()) or self.state_json == self._stored.json:
            return None
        tenant, id = self._request.user.tenant, self._request.id
        return states.to_state_row(tenant, owner, id, position or 0, self._stored, self.state_json)

    def _state_owner(self) -> str | None:
        storage = self._request.storage
        if self._name:
            return states.NAMED + self._name
        if storage and storage.store and storage.unstored_history is None:
            return storage.conversation_id or self._request.id
        return None

    def _first_state(self) -> dict[str, Any] | None:
        if self.answered:
            return deepcopy(self.answered.pause.first_state)
        request = self._request
        is_linked = self._name or (request.storage and request.storage.has_history)
        if not is_linked and last_answer_end(request.turns[0].input):
            return None
        state: dict[str, Any] = msgspec.json.decode(self._stored.json)
        return state


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    if error:
        yield error
        for inner in (
            *(error.exceptions if isinstance(error, BaseExceptionGroup) else ()),
            error.__context__,
        ):
            yield from _causes(inner)
