"""One run, from its start to its end, in the end's fixed order: cleanup, commit, terminal event."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from gateway.core.assembler import Assembler
from gateway.core.encoder import Encoder
from gateway.core.errors import SERVER_ERROR, GatewayError, masked
from gateway.core.events import Break, Checkpoint, Usage
from gateway.core.held_runs import remaining_tool_runs
from gateway.core.items import ToolRun
from gateway.core.observer import RunInfo, current_response_id
from gateway.core.outcome import Answer, Outcome
from gateway.core.timeline import Ending, Timeline, current_timeline, note_exception
from gateway.runtime.choices import Choice, Choices
from gateway.runtime.durable.turn_state import TurnState
from gateway.runtime.frames import FrameBuffer
from gateway.runtime.journal import Journal
from gateway.runtime.outages import persistently
from gateway.runtime.runtime import Runtime
from gateway.runtime.states import TRANSITIONS, Signal, State, StopReason, signal_for
from gateway.runtime.work import observed
from gateway.store.database import CommitUnknown, Operation, Transaction
from gateway.store.lease import LeaseLost
from gateway.store.records import SavedCheckpoint
from gateway.store.steps import StepRecord

log = logging.getLogger("gateway")

FIRST_EVENT_SECONDS = 15  # until then, a model's refusal of a streamed request is an HTTP error
CLEANUP_SECONDS = 10  # for a cancelled backend's `finally` blocks
LAST_CLEANUP_SECONDS = 2  # the same, once the drain's time is up
PACE_CHARS = 16_384  # after this many, a backend waits for the reader, and lets other tasks run

_ENDINGS: dict[State, Ending] = {State.WAITING: "waiting", State.HANDED_OVER: "handed_over"}


class Run:
    """Its stream, if it has an encoder, arrives in `frames`. Once those close, `outcome` is final.

    It has two tasks: one for its life, and one for the backend, which a stop cancels.
    """

    def __init__(
        self,
        runtime: Runtime,
        choices: Choices,
        encoder: Encoder | None,
        journal: Journal | None = None,
        must_replan: bool = False,
    ) -> None:
        self.id = choices.request.id
        self.choices = choices
        self.state = State.PENDING
        self.frames = FrameBuffer()
        self.outcome = Outcome("in_progress", [Answer()])
        self.background = choices.request.background
        self._runtime = runtime
        self._encoder = encoder
        self._journal = journal
        self._must_replan = must_replan
        self._max_seconds = runtime.settings.max_run_seconds
        self._has_stream = False
        self._held_runs: list[ToolRun] = []
        self._stopped: StopReason | None = None
        self._backend: asyncio.Task[None] | None = None
        self._backend_done = self.frames.loop.create_future()
        self._timers: list[asyncio.TimerHandle] = []
        runtime.runs.add(self)
        self.task = runtime.tasks.start(self._live())

    @property
    def has_acted(self) -> bool:
        """Whether sending its request again would repeat a side effect."""
        state = self.choices.state
        return self.outcome.has_run_tools or bool(state and state.steps.has_acted and not state.answered)

    def is_response(self, tenant: str, id: str) -> bool:
        return self.id == id and self.choices.request.user.tenant == tenant

    def stop(self, why: StopReason) -> None:
        self._interrupt(signal_for(why), why)

    def disconnect(self) -> None:
        self.frames.abandon()
        self.stop("cancelled")

    def hand_over(self) -> None:
        """Leave it to another replica, if one can resume it."""
        if self.choices.can_resume:
            self.stop("handover")

    def _signal(self, signal: Signal) -> bool:
        """Whether it changed the state."""
        before, self.state = self.state, TRANSITIONS[self.state].get(signal, self.state)
        return self.state is not before

    def _interrupt(self, signal: Signal, why: StopReason) -> None:
        if not self._signal(signal):
            return
        is_first, self._stopped = self._stopped is None, why
        if self.choices.state and signal not in (Signal.STOP, Signal.FAIL, Signal.REFUSE):
            self.choices.state.steps.is_suspended = True
            self.choices.state.is_lost = signal is Signal.LOSE_LEASE
        if is_first and not self._backend_done.done():
            seconds = CLEANUP_SECONDS if self._runtime.drain.seconds_left else LAST_CLEANUP_SECONDS
            self._timers.append(self.frames.loop.call_later(seconds, self._give_up_on_cleanup, seconds))
            if self._backend:  # a pass later, when the task has entered its `try`
                self.frames.loop.call_soon(self._backend.cancel)

    async def _live(self) -> None:
        first = self.choices.all[0]
        current_response_id.set(self.id)
        current_timeline.set(timeline := self._start_timeline())
        try:
            with observed(self._runtime, self.id, first.planned, first.ctx, nested=False) as info:
                await self._run_backend(info)
                await self._end(info)
                info.outcome = self.outcome
        except Exception:
            log.exception("%s failed", self.id)
            self.state, self.outcome = State.IN_DOUBT, self._failure(masked(self.id))
        finally:
            if timeline:
                replays = self.choices.state.steps.replays if self.choices.state else 0
                timeline.end(_ENDINGS.get(self.state, "ended"), replays)
            self._runtime.timers.cancel(self._max_seconds, self._time_out)
            for timer in self._timers:
                timer.cancel()
            if self._journal:
                self._journal.close()
            self.choices.detach()
            self.frames.close()
            self.choices.reservation.release()
            self._runtime.runs.discard(self)

    def _start_timeline(self) -> Timeline | None:
        if not self._journal or self._runtime.settings.no_inspector:
            return None
        claim = self.choices.answered and self.choices.answered.claim
        return self._runtime.store.timelines.start(
            self._journal.record, self.choices.is_resumed, claim.paused_by if claim else None
        )

    async def _run_backend(self, info: RunInfo) -> None:
        journal, later = self._journal, self.frames.loop.call_later
        if journal and self._encoder and not journal.has_row:
            self.frames.held = True  # no client hears an id that is not stored
        if self.background or self.choices.entry.backend.has_side_effects:
            self._begin()
        elif self._encoder:
            self._timers.append(later(FIRST_EVENT_SECONDS, self._begin))
        if journal and journal.has_row:
            journal.attend(self.frames, self.stop)
        if self._runtime.drain.has_begun:
            self.hand_over()
        self._runtime.timers.set(self._max_seconds, self._time_out)
        self._backend = self._runtime.tasks.start(self._produce(info))
        if journal and self.frames.held:
            await self._admit_stream(journal)
        await self._backend_done
        self._backend = None
        info.last_event = time.monotonic()
        info.deltas = sum([each.deltas for each in self.choices.assemblers]) // len(self.choices.assemblers)

    async def _admit_stream(self, journal: Journal) -> None:
        """A run that ends at once needs only its last commit."""
        await asyncio.sleep(0)
        if not self._backend_done.done():
            try:
                await journal.admit()
            except GatewayError as error:
                return self._interrupt(Signal.REFUSE, error)
            journal.attend(self.frames, self.stop)
            self.frames.release()

    def _begin(self, usage: Usage | None = None) -> None:
        if self._signal(Signal.BEGIN):
            self._start_stream(usage)

    def _start_stream(self, usage: Usage | None = None) -> None:
        if self._encoder and not self._has_stream:
            self._has_stream = True
            self._encoder.begin(self.frames.put, usage or Usage())
            for index, assembler in enumerate(self.choices.assemblers):
                assembler.listener = self._encoder.listener(index)

    async def _produce(self, info: RunInfo) -> None:
        """The backend's task."""
        if self.background:
            self.choices.outlast_outages()
        try:
            if self._must_replan and not self._stopped:
                await self._replan()
            if self._stopped or not self.choices.request.generate:
                return
            if pauses := list(self.choices.abandoned_pauses):
                abandon = partial(
                    self._runtime.store.pauses.abandon, self.choices.request.user.tenant, pauses
                )
                await persistently(self._runtime, abandon, self.background)
            if len(self.choices.all) == 1:
                self.choices.on_state = self._attach_state
                if state := self.choices.state:
                    self._attach_state(state)
                return await self._consume(self.choices.all[0], info)
            async with asyncio.TaskGroup() as group:
                for choice in self.choices.all:
                    group.create_task(self._consume(choice, info))
        except Exception as error:
            self._fail(error)
        finally:
            self._note_backend_done()

    def _attach_state(self, state: TurnState) -> None:
        state.waits.suspend = self.stop
        if self._journal and (self.choices.can_resume or state.answered):
            state.steps.store_step = partial(self._store_step, self._journal, state.steps.journal_id)

    async def _store_step(self, journal: Journal, journal_id: str, step: StepRecord) -> None:
        """The step may be in a task that nobody awaits any more, where an exception would be logged."""
        try:
            await journal.add_step(journal_id, step)
        except LeaseLost:
            if not self._backend_done.done():
                self.stop("lost")
            raise asyncio.CancelledError from None

    async def _replan(self) -> None:
        """The history has changed since it was checked, or will once the turns ahead have ended."""
        journal, history = self._journal, self.choices.history
        assert journal and history
        history.reset(await journal.await_turn() if journal.queued else history.position)
        await persistently(self._runtime, self.choices.plan, self.background)

    async def _consume(self, choice: Choice, info: RunInfo) -> None:
        assembler, limit = choice.assembler, self._runtime.settings.max_output_chars
        pace_at = -1  # until the first output
        try:
            async with aclosing(choice.events()) as events:
                try:
                    async for event in events:
                        if self._stopped and type(event) is ToolRun and not self._backend_done.done():
                            self._keep_late_run(assembler, event)
                            continue
                        if self._stopped:  # the handler swallowed its cancellation
                            return
                        if pace_at < 0:
                            # A plain answer never begins: a model's failure is an HTTP error.
                            if self._encoder:
                                self._begin(event if isinstance(event, Usage) else assembler.answer.usage)
                            if not isinstance(event, (Usage, Break)):
                                info.first_event = info.first_event or time.monotonic()
                                pace_at = min(PACE_CHARS, limit)
                        assembler.feed(event)
                        if assembler.size > pace_at > 0:
                            pace_at = min(assembler.size + PACE_CHARS, limit)
                            await self._pace(limit)
                        if type(event) is Checkpoint or type(event) is ToolRun:
                            await self._checkpoint(choice, event)
                finally:
                    if self._stopped and not self._backend_done.done():
                        for run in await remaining_tool_runs(events, choice.ctx):
                            self._keep_late_run(assembler, run)
            if not self._stopped:
                if self._encoder:
                    self._begin(assembler.answer.usage)
                assembler.close()
                assembler.listener.finished(assembler.answer)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # an agent may raise anything, even SystemExit or CancelledError
            if not (self._stopped and isinstance(error, asyncio.CancelledError)):
                self._fail(error)

    def _keep_late_run(self, assembler: Assembler, run: ToolRun) -> None:
        """One that the backend had held back. If the run is resumed, its client gets it from the replay."""
        if self.state in (State.PARKING, State.HANDING_OVER):
            self._held_runs.append(run)
        elif not self._backend_done.done():
            assembler.feed(run)

    async def _pace(self, limit: int) -> None:
        if sum(assembler.size for assembler in self.choices.assemblers) > limit:
            message = f"The output passed this server's limit of {limit} characters."
            if self.choices.entry.backend.has_side_effects:
                raise GatewayError(message, status=500, code="output_limit_exceeded")
            raise GatewayError(f"{message} Ask for fewer tokens, choices or logprobs.")
        await self.frames.drained()

    async def _checkpoint(self, choice: Choice, event: Checkpoint | ToolRun) -> None:
        """A tool run is committed at once where no replay would bring it back after a crash."""
        journal, answer = self._journal, choice.assembler.answer
        if isinstance(event, Checkpoint) and (state := choice.scope.state):
            saved, is_needed = state.note_checkpoint(event, choice.assembler), self.background
        else:
            saved = SavedCheckpoint(answer.usage)
            is_needed = (
                bool(journal and (self.background or journal.record.conversation_id))
                and not self.choices.can_resume
            )
        try:
            if journal and is_needed:
                await journal.checkpoint(self.frames, answer, saved)
        except GatewayError as error:  # the store has been away for longer than any lease
            raise LeaseLost from error

    def _fail(self, error: BaseException) -> None:
        if self.choices.state:
            self.choices.state.failure = error
        if isinstance(error, LeaseLost):
            return self.stop("lost")
        note_exception(error)
        if isinstance(error, GatewayError):
            self.stop(error)
        else:
            log.error("%s failed", self.id, exc_info=error)
            self.stop(masked(self.id))

    def _time_out(self) -> None:
        message = f"The run passed this server's limit of {self._max_seconds:g} seconds."
        self.stop(GatewayError(message, status=504, code="run_timeout"))

    def _give_up_on_cleanup(self, seconds: float) -> None:
        if self._backend and not self._backend.done():
            log.warning("%s: its handler's cleanup took over %g s", self.id, seconds)
            self._backend.cancel()
            self._note_backend_done()

    def _note_backend_done(self) -> None:
        if not self._backend_done.done():
            self._signal(Signal.BACKEND_DONE)
            self._backend_done.set_result(None)

    async def _end(self, info: RunInfo) -> None:
        journal = self._journal
        if self.state in (State.HANDED_OVER, State.WAITING) and journal:
            await self._save_uncommitted(journal)
        if self.state is State.HANDED_OVER and journal:
            self.outcome.status = "cancelled"
            return await journal.hand_over()
        if (
            self.state is State.WAITING
            and journal
            and (state := self.choices.state)
            and state.waits.suspension
        ):
            self.outcome.usage = self.choices.assemblers[0].answer.usage
            return await journal.park(state.steps.journal_id, *state.waits.suspension[1:])
        if self.state is State.COMMITTING:
            await self._commit(info)
        elif self.state is State.REFUSED:
            self.outcome = self.choices.outcome(self._stopped)
            if journal:
                await journal.discard(self._last_writes())
        if self.state is State.LOST and journal:
            await self._learn_outcome(journal)
        if self.state is State.REFUSED:
            self.frames.abandon()
        elif self.state is State.ENDED and self._encoder and not self.background:
            self._start_stream()
            self.frames.put(self._encoder.end(self.outcome))

    async def _save_uncommitted(self, journal: Journal) -> None:
        state, history = self.choices.state, self.choices.history
        output, position = self.choices.assemblers[0].answer.items, history.position if history else None
        if state and (step := state.uncommitted(output, self._held_runs, position)):
            with suppress(LeaseLost, GatewayError):  # whoever resumes the run does not need it
                await journal.add_step(state.steps.journal_id, step)

    async def _commit(self, info: RunInfo) -> None:
        self._start_stream()
        self.outcome = self.choices.outcome(self._stopped)
        try:
            if self._journal:
                result = self._journal.record.result
                result.verdicts = self.choices.answer_info.verdicts
                result.has_acted = bool(
                    (state := self.choices.state) and (state.steps.has_acted or state.steps.replays)
                )
                if info.first_event:
                    result.first_event_ms = round((info.first_event - info.started) * 1000, 1)
                await self._journal.finish(self.outcome, self.frames, self._last_writes())
            elif writes := self._last_writes():
                await self._runtime.store.database.write(partial(_write_all, writes=writes))
        except LeaseLost:
            self._signal(Signal.COMMIT_REJECTED)
        except GatewayError as error:  # if the run has a row, recovery fails that too
            self._tell_failure(error)
        else:
            self._signal(Signal.TELL_OUTCOME)

    def _last_writes(self) -> list[Operation[Any]]:
        state, history = self.choices.state, self.choices.history
        return state.last_writes(self.outcome, history.position if history else None) if state else []

    async def _learn_outcome(self, journal: Journal) -> None:
        log.warning("%s: this replica no longer owns it", self.id)
        if not self.background and (stored := await journal.stored_outcome()):
            self.outcome = stored
            self._signal(Signal.TELL_OUTCOME)
        else:
            self._tell_failure(
                GatewayError("This server lost its hold on the response.", status=503, code=SERVER_ERROR)
            )

    def _tell_failure(self, error: GatewayError) -> None:
        self.outcome = self._failure(error)
        if not self._has_stream or self.frames.held:
            self._signal(Signal.REFUSE)
        else:
            self._signal(Signal.DOUBT if isinstance(error, CommitUnknown) else Signal.TELL_OUTCOME)

    def _failure(self, error: GatewayError) -> Outcome:
        return Outcome("failed", [Answer()], self.outcome.usage, error, time.time())


async def _write_all(tx: Transaction, writes: list[Operation[Any]]) -> None:
    for write in writes:
        await write(tx)
