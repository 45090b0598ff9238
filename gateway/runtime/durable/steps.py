"""One turn's steps: each runs once, and is found again by its name."""

import asyncio
import heapq
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from time import monotonic
from typing import Any, Literal

from anyio import to_thread
from msgspec import Raw, json

from gateway.core.conversation import Conversation
from gateway.core.errors import GatewayError
from gateway.core.events import Checkpoint, Event, Events, Usage
from gateway.core.items import Item, ToolCall
from gateway.core.json_values import check_json
from gateway.runtime.durable import state_changes, values
from gateway.runtime.durable.replay_order import ReplayOrder
from gateway.runtime.durable.replayed_output import ReplayedOutput
from gateway.runtime.durable.saved_errors import decode_error, encode_error
from gateway.runtime.durable.state_changes import Place, Snapshot
from gateway.store.records import ReplayPoint
from gateway.store.steps import StepRecord

MAX_NAME_LENGTH = 200
MAX_STEPS = 100_000
MAX_VALUE_BYTES = 16 * 2**20
MAX_JOURNAL_BYTES = 256 * 2**20
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.1, 30
REPLAY_PASSES = 6  # of the event loop between two replayed steps, for the agent to act on the first
STALLED_STREAM_SECONDS = 0.5
CANCELLED = "/\tcancelled"  # after a step's name. No inner step can have it, since it is not printable
CANCELLATION_SLACK_SECONDS = 1

NOTHING = Raw(b"null")

Source = Literal["model", "agent", "tool loop"]


class ActiveStep:
    """A step that is under way. The turn pauses only when each is over, or itself waits for an answer."""

    def __init__(self, steps: "Steps", name: str, outer: "ActiveStep | None") -> None:
        self.steps = steps
        self.name = name
        self.outer = outer
        self.task = asyncio.current_task()
        self.waits = 0
        self.state_before: Snapshot | None = None
        self.changed: set[Place] = set()  # by its own code, as far as another step has had to know
        self.idle_since: float | None = None  # for a stream, while its reader has not asked for more

    def is_within(self, other: "ActiveStep") -> bool:
        return self is other or bool(self.outer and self.outer.is_within(other))

    @property
    def is_busy(self) -> bool:
        is_stalled = self.idle_since is not None and monotonic() - self.idle_since > STALLED_STREAM_SECONDS
        return not (self.waits or is_stalled)


_enclosing: ContextVar[ActiveStep | None] = ContextVar("enclosing_step", default=None)


class Steps:
    def __init__(
        self,
        journal_id: str,
        conversation: Conversation,
        records: Sequence[StepRecord] = (),
        point: ReplayPoint | None = None,
        sent: Sequence[Item] = (),
    ) -> None:
        self.journal_id = journal_id
        self.point = point or ReplayPoint()
        self.records: dict[str, StepRecord] = {}
        self.next_number = self._bytes = 0
        for record in records:
            self.records[record.name] = record
            self.next_number = max(self.next_number, record.number + 1)
            self._bytes += len(record.value)
        self.unsaved: list[StepRecord] = []  # only a pause stores these
        self.replay = ReplayedOutput(sent, self.point.marker) if sent or self.point.marker else None
        self.replays = 0
        self.has_acted = False  # a function has run in this call of the agent
        self.is_suspended = False  # the agent is being cancelled, to be called again
        self._waiting_tasks: list[asyncio.Task[Any] | None] = []
        self.errors: dict[int, Exception] = {}  # of the steps that failed in this call, by number
        self.under_way: set[ActiveStep] = set()
        # Set for a run that has a lease, and for one whose output is committed as it goes.
        self.store_step: Callable[[StepRecord], Awaitable[None]] | None = None
        self.commit_output: Callable[[Checkpoint], Awaitable[None]] | None = None
        self.add_event: Callable[[Event], Awaitable[None]] | None = None  # set if a wrapper may hold output
        self._conversation = conversation
        self._used: set[str] = set()
        self._calls: Counter[str] = (
            Counter()
        )  # of unnamed calls by their content, and of steps' tries by name
        self._streaming = 0
        self._started = monotonic()
        self._loop: asyncio.AbstractEventLoop | None = None  # set by the first step that can change the state
        self._before_agents_change: Snapshot | None = None
        self._replaying: list[tuple[int, int, asyncio.Future[None]]] = []
        self._replays_changes = any(record.changed or record.removed for record in records)
        self._order = ReplayOrder()

    def close(self) -> None:
        """The run has ended. A step or a wait in a task that the agent left behind ends with it."""
        self.is_suspended = True
        self.store_step = self.commit_output = self.add_event = self._conversation.on_use = None
        self.errors.clear()
        if self.under_way or self._waiting_tasks:
            for task in filter(None, {*(step.task for step in self.under_way), *self._waiting_tasks}):
                task.cancel()

    def full_name(self, prefix: str, name: str) -> str:
        """A step inside another is named after it, so it may be reused in each."""
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise TypeError(
                f"a step's name is 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.200}"
            )
        outer = self._outer()
        return f"{outer.name}/{name}" if outer and not prefix.startswith(outer.name + "/") else prefix + name

    def claim_name(self, prefix: str, name: str) -> str:
        if (full := self.full_name(prefix, name)) in self._used:
            raise ValueError(f"two steps are named '{name}'. In a loop, put the round's number in the name")
        self._used.add(full)
        return full

    def name_for_call(self, prefix: str, kind: str, content: str) -> str:
        """A name for a call that the agent did not name: by its content, since its place may change."""
        stem = self.full_name(prefix, f"generate.{self.point.epoch}.{kind}.")
        self._calls[stem + content] += 1
        name = f"{stem}{content}.{self._calls[stem + content]}"
        if self.records and name not in self.records:
            # A call that was cut off has run tools. It goes on even if its prompt has, say, the time in it.
            begun = {
                stem + each[len(stem) :].partition("/")[0] for each in self.records if each.startswith(stem)
            }
            unfinished = begun - self.records.keys() - self._used
            name = unfinished.pop() if len(unfinished) == 1 else name
        self._used.add(name)
        return name

    async def call(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        attempt: Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]],
    ) -> Any:
        """`attempt` is given the function as a coroutine function, and makes the tries."""
        kind, fingerprint = values.return_type(function), values.fingerprint(*args, kwargs)
        await self.begin(name)
        if record := await self.replayed(name, fingerprint):
            return self.result_of(record, kind)
        await self._await_cancellation(name)
        with self.work(name) as work:
            if self._replays_changes:
                await self._order.before_running(name)
            self._loop, self._conversation.on_use = asyncio.get_running_loop(), self._note_use_of_state
            self._discount_agents_change()
            before = self._snapshot()
            for other in self.under_way:
                if other.state_before is not None and not work.is_within(other):
                    other.changed |= state_changes.changed_places(other.state_before, before)
            work.state_before = before
            token = _enclosing.set(work)
            try:
                result = await attempt(partial(self._call_once, name, partial(function, *args, **kwargs)))
                value = self._within_limits(
                    name, values.encode_value(result, kind, f"the result of the step '{name}'")
                )
            except Exception as error:
                await self.save(name, NOTHING, fingerprint, error=error, state=(before, self._snapshot()))
                # The agent must catch the same class now as in a replay.
                if type(replayed := decode_error(encode_error(error))) is not type(error):
                    raise replayed from error
                raise
            except asyncio.CancelledError:
                await self._note_cancellation(work)
                raise
            finally:
                _enclosing.reset(token)
            self.has_acted = True
            self._discount_agents_change()
            await self.save(name, value, fingerprint, state=(before, self._snapshot()))
        return values.decode_value(value, kind)

    async def stream(self, name: str, make_events: Callable[[], Events], source: Source) -> Events:
        """A model's calls come only once they are recorded, since the agent acts on them."""
        await self.begin(name)
        if record := await self.replayed(name):
            for event in values.decode_events(record.value):
                yield event
            self._pass(name, with_inner=True)
            self.result_of(record, Any)
            return
        if self.replay and source == "model":
            self.replay.end()
        recorded: list[Any] = []
        held: list[Event] = []
        usage, failure, before = Usage(), None, self._snapshot(with_adapters=source == "agent")
        with self._streaming_work(name, source) as work:
            try:
                async with aclosing(make_events()) as events:
                    async for event in events:
                        if isinstance(event, Usage):
                            usage += event
                            yield event
                            continue
                        recorded.append(values.encode_event(event))
                        if held or (source == "model" and type(event) is ToolCall):
                            held.append(event)
                        else:
                            work.idle_since = monotonic()
                            yield event
                            work.idle_since = None
            except GatewayError as error:
                failure = error
            value = Raw(json.encode(recorded))
            await self.save(
                name,
                value,
                usage=None if source == "tool loop" else usage,
                error=failure,
                state=None
                if source == "model"
                else (before, self._snapshot(with_adapters=source == "agent")),
            )
        for event in held:
            yield event
        if failure:
            raise failure
        await self._commit_output(f"{name}/end")

    async def begin(self, name: str) -> None:
        """Commit the output so far, so that a crash during this step does not repeat it."""
        if self.is_suspended:  # this is a `finally` block, and its time has not come
            raise asyncio.CancelledError
        self._pass(f"{name}/start")
        await self._commit_output(f"{name}/start")

    async def replayed(self, name: str, fingerprint: str = "") -> StepRecord | None:
        if (record := self.records.get(name)) is None:
            return None
        if record.fingerprint != fingerprint:
            message = f"The step '{name[:256]}' was replayed with other arguments than it ran with."
            raise GatewayError(message, status=500, code="step_mismatch")
        with self.work(), self._order.replaying(record.beside):
            await self._await_turn(record.number)
            state_changes.apply_changes(record, self._conversation)
        self.replays += 1
        return record

    def result_of(self, record: StepRecord, kind: Any) -> Any:
        if record.error:
            raise decode_error(record.error)
        return values.decode_value(record.value, kind)

    async def save(
        self,
        name: str,
        value: Raw,
        fingerprint: str = "",
        *,
        usage: Usage | None = None,
        error: Exception | None = None,
        state: tuple[Snapshot, Snapshot] | None = None,
    ) -> None:
        """`state` is the conversation's, before the step and after it."""
        self._bytes += len(value)
        if self.next_number >= MAX_STEPS or self._bytes > MAX_JOURNAL_BYTES:
            message = (
                f"The turn passed its limit of {MAX_STEPS} steps, or of {MAX_JOURNAL_BYTES} bytes in them."
            )
            raise GatewayError(message, status=500, code="journal_limit_exceeded")
        record = StepRecord(
            name, self.next_number, value, fingerprint, encode_error(error) if error else None, usage
        )
        if state:
            state_changes.note_changes(record, *state)
            places = [(owner, key) for owner, key, _ in record.changed]
            record.beside = [
                step.name
                for step in self.under_way
                if step.name != name and step.changed.intersection(places)
            ]
        if error:
            self.errors[record.number] = error
        self.records[name], self.next_number = record, self.next_number + 1
        if self.store_step:
            await self.store_step(record)
        else:
            self.unsaved.append(record)

    def start_epoch(self, state: dict[str, Any]) -> None:
        """The agent has made a checkpoint, and from now on a replay starts there."""
        saved = self._conversation.saved
        check_json(saved, "the conversation")
        self.point = ReplayPoint(
            self.point.epoch + 1, deepcopy(state), deepcopy(saved), None, self.point.steps
        )
        if self.replay:
            self.replay.marker = None
            self.replay.end()

    @contextmanager
    def work(self, name: str = "") -> Iterator[ActiveStep]:
        self.under_way.add(work := ActiveStep(self, name, self._outer()))
        try:
            yield work
        finally:
            self.under_way.discard(work)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The steps around the caller cannot go on until its wait is over."""
        outers = []
        work = self._outer()
        while work:
            outers.append(work)
            work.waits += 1
            work = work.outer
        self._waiting_tasks.append(task := asyncio.current_task())
        try:
            yield
        finally:
            self._waiting_tasks.remove(task)
            for work in outers:
                work.waits -= 1

    def _outer(self) -> ActiveStep | None:
        work = _enclosing.get()
        return work if work and work.steps is self else None

    @contextmanager
    def _streaming_work(self, name: str, source: Source) -> Iterator[ActiveStep]:
        """An agent or a tool loop is busy when one of its own steps is. A loop's text is theirs too."""
        with self.work(name) as work:
            work.waits += source != "model"
            self._streaming += source != "tool loop"
            try:
                yield work
            finally:
                self._streaming -= source != "tool loop"

    async def _call_once(self, name: str, call: "partial[Any]") -> Any:
        if self._calls[name]:  # a retry comes to the same inner steps
            self._used -= (inner := {each for each in self._used if each.startswith(name + "/")})
            for failed in [each for each in inner if each in self.records and self.records[each].error]:
                del self.records[failed]
        self._calls[name] += 1
        is_async = inspect.iscoroutinefunction(call) or inspect.iscoroutinefunction(type(call.func).__call__)
        result = call() if is_async else await to_thread.run_sync(call, abandon_on_cancel=True)
        if inspect.isawaitable(result):
            return await state_changes.between_awaits(result, self._keeping_changes_apart)
        return result

    async def _note_cancellation(self, step: ActiveStep) -> None:
        """The agent has given up on the step, as with `asyncio.timeout`, and goes on another way."""
        if not (self.is_suspended or step.outer or step.name + CANCELLED in self.records):
            seconds = Raw(json.encode(monotonic() - self._started))
            await self.save(step.name + CANCELLED, seconds, error=TimeoutError())

    async def _await_cancellation(self, name: str) -> None:
        """Give the agent as long to give up again as it took before. If it does not, the step runs."""
        if record := self.records.get(name + CANCELLED):
            with self.work():
                await asyncio.sleep(json.decode(record.value) + CANCELLATION_SLACK_SECONDS)

    async def _commit_output(self, marker: str) -> None:
        """Not while a model is in mid-answer, which it would give anew after a crash, nor inside a step."""
        if self.commit_output and not (
            self._streaming or self._outer() or (self.replay and self.replay.marker)
        ):
            with self.work():
                await self.commit_output(Checkpoint(marker))

    def _pass(self, marker: str, with_inner: bool = False) -> None:
        if self.replay:
            self.replay.reached(marker, with_inner)

    async def _await_turn(self, number: int) -> None:
        """Replayed steps return in the order in which they finished, so that a race ends as it did."""
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        heapq.heappush(self._replaying, (number, id(turn), turn))
        if len(self._replaying) == 1:
            loop.call_soon(self._release_next, REPLAY_PASSES)
        await turn

    def _release_next(self, passes: int) -> None:
        if not passes:
            if not (turn := heapq.heappop(self._replaying)[2]).done():
                turn.set_result(None)
            passes = REPLAY_PASSES
        if self._replaying:
            asyncio.get_running_loop().call_soon(self._release_next, passes - 1)

    def _snapshot(self, with_adapters: bool = False) -> Snapshot:
        return state_changes.snapshot(self._conversation, with_adapters)

    @contextmanager
    def _keeping_changes_apart(self) -> Iterator[None]:
        """What the running step changes in the block is not recorded by those that run beside it."""
        self._discount_agents_change()
        running, is_alone = self._outer(), len(self.under_way) == 1
        before = None if is_alone else self._snapshot()
        try:
            yield
        finally:
            if running and before is not None and (after := self._snapshot()) != before:
                running.changed |= state_changes.changed_places(before, after)
                _discount([step for step in self.under_way if not running.is_within(step)], before, after)

    def _note_use_of_state(self) -> None:
        """A replay makes the changes outside steps by itself, so a step that runs meanwhile records none."""
        if self._outer():
            self._discount_agents_change()
        elif self._loop and self.under_way and self._before_agents_change is None:
            self._before_agents_change = self._snapshot()
            self._loop.call_soon_threadsafe(self._discount_agents_change)

    def _discount_agents_change(self) -> None:
        if (before := self._before_agents_change) is None:
            return
        self._before_agents_change = None
        with suppress(TypeError):  # a value that is not JSON is refused where it is saved
            after = self._snapshot()
            _discount(list(self.under_way), before, after)

    def _within_limits(self, name: str, value: Raw) -> Raw:
        if len(value) > MAX_VALUE_BYTES:
            message = f"The result of the step '{name[:256]}' is over the limit of {MAX_VALUE_BYTES} bytes."
            raise GatewayError(message, status=500, code="journal_limit_exceeded")
        return value


def _discount(steps: list[ActiveStep], before: Snapshot, after: Snapshot) -> None:
    for step in steps:
        if step.state_before is not None:
            state_changes.discount_changes(step.state_before, before, after)


async def with_retries(call: Callable[[], Awaitable[Any]], retries: int, timeout: float | None) -> Any:
    delay = FIRST_RETRY_SECONDS
    while True:
        try:
            async with asyncio.timeout(timeout):
                return await call()
        except Exception:
            if (retries := retries - 1) < 0:
                raise
        await asyncio.sleep(delay)
        delay = min(2 * delay, LONGEST_RETRY_SECONDS)
