"""The runtime's implementation of `Context`."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, aclosing, contextmanager
from functools import partial
from typing import Any, Unpack

from msgspec import Struct, field
from msgspec.structs import replace

from gateway.core.context import Context, EarlierOutput, GenerateSettings, HookHandler
from gateway.core.conversation import Conversation
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Checkpoint, Events, Finish, Usage
from gateway.core.history import last_turn_start
from gateway.core.items import Item
from gateway.core.json_values import check_json
from gateway.core.observer import AnswerInfo, CallTracer
from gateway.core.parts import as_parts
from gateway.core.questions import Approval, Question, ToolUse
from gateway.core.run_request import User
from gateway.core.turn import Turn
from gateway.runtime.agent_stream import InlineStream, TaskStream
from gateway.runtime.durable import values
from gateway.runtime.durable.steps import Source, Steps, with_retries
from gateway.runtime.durable.turn_state import TurnState
from gateway.runtime.generate import read_settings
from gateway.runtime.history import History
from gateway.runtime.input_files import InputFiles
from gateway.runtime.registry import ModelEntry
from gateway.runtime.runtime import Runtime
from gateway.runtime.task_switch import TaskSwitch
from gateway.runtime.work import plan_work, run_inline
from gateway.store.idempotency import spend
from gateway.store.shared_states import SharedState

MAX_DEPTH = 16


class ChoiceScope(Struct, kw_only=True):
    """What a choice's context shares with those of the agents and models that answer it."""

    runtime: Runtime
    id: str
    user: User
    request: Turn  # the client's
    headers: Mapping[str, str]
    shutdown: asyncio.Event
    background: bool = False
    can_resume: bool = False
    add_usage: Callable[[Usage], None] | None = None
    files: InputFiles | None = None  # unless the work is no turn
    state: TurnState | None = None
    make_state: Callable[[], TurnState] | None = None  # unless no code of the user's runs
    tool_run_holders: int = 0
    switch: TaskSwitch | None = None  # shared by its streams, once one has a task


class TurnScope(Struct, kw_only=True):
    """What belongs to one turn, and not to those that it asks for with `generate`."""

    depth: int = 0
    step_prefix: str = ""
    answer_info: AnswerInfo = field(default_factory=AnswerInfo)
    history: History | None = None
    find_new_items: Callable[[list[Item]], int] = last_turn_start  # where the history in its input ends
    state: dict[str, Any] = {}
    earlier_output: EarlierOutput | None = None  # set if it is resumed
    has_hook: bool = False


class RunContext(Context):
    def __init__(
        self,
        choice: ChoiceScope,
        turn: TurnScope,
        request: Turn,
        sent_history: Sequence[Item] = (),
        stream: InlineStream | TaskStream | None = None,
    ) -> None:
        """Only an agent's context has a `stream`, and the history that came in its request's input."""
        self.id = (
            choice.state.answered.pause.journal_id if choice.state and choice.state.answered else choice.id
        )
        self.user = choice.user
        self.headers = choice.headers
        self.protocol = choice.request.protocol
        self.shutdown = choice.shutdown
        self.sealer = choice.runtime.sealer
        self.resources = choice.runtime.resources
        self.request = request
        self.depth = turn.depth
        self.answer_info = turn.answer_info
        self.state = turn.state
        self.earlier_output = turn.earlier_output
        self.resumed = turn.earlier_output is not None
        self._choice = choice
        self._turn = turn
        self._sent_history = sent_history
        self._stream = stream
        self._generators: list[Events] = []

    @property
    def metadata(self) -> Mapping[str, Any]:
        request = self._choice.request
        return request.metadata or request.other.get("metadata") or {}

    @property
    def conversation(self) -> Conversation:
        has_state = self._choice.state or self._choice.make_state
        return self._state.conversation if has_state else Conversation(None, None)

    @property
    def conversation_id(self) -> str | None:
        return self._choice.state.conversation.id if self._choice.state else None

    @property
    def discards_tool_runs(self) -> bool:
        if not ((state := self._choice.state) and state.steps.is_suspended):
            return False
        return state.is_lost or bool(state.waits.suspension and state.waits.suspension.questions)

    @contextmanager
    def holding_tool_runs(self) -> Iterator[None]:
        self._choice.tool_run_holders += 1
        try:
            yield
        finally:
            self._choice.tool_run_holders -= 1

    @property
    def may_hold_tool_runs(self) -> bool:
        return self._choice.tool_run_holders > 0

    @property
    def call_tracer(self) -> CallTracer | None:
        return next((each for each in self._choice.runtime.observers if isinstance(each, CallTracer)), None)

    @property
    def answers(self) -> Mapping[str, Any]:
        if not (answered := self._choice.state and self._choice.state.answered):
            return {}
        names = {question.step: question.name for question in answered.pause.questions.values()}
        return {names[step]: given.value for step, given in answered.answers.items()}

    async def history(self) -> list[Item]:
        stored = await self._turn.history.items() if self._turn.history else []
        if stored and self._choice.files:
            stored = await self._choice.files.inlined(stored, self.answer_info.verdicts, len(stored))
        return [*stored, *self._sent_history]

    async def checkpoint(self, **state: Any) -> None:
        is_asked_agent = self._stream is not None and not self.depth
        if self._choice.background and not is_asked_agent:
            raise RuntimeError(
                "only the agent that the client asked can save a checkpoint, not one that it calls"
            )
        for name, value in (self.state | state).items():
            check_json(value, f"the checkpoint's {name}")
        self.state.update(state)
        if self._stream:
            if is_asked_agent:
                self._state.start_epoch(self.state)
            await self._stream.add(Checkpoint() if is_asked_agent else BREAK)

    def generate(
        self, model: str, input: str | Sequence[Item] | None = None, **settings: Unpack[GenerateSettings]
    ) -> Events:
        turn, tools, max_calls = read_settings(model, input, settings)
        self._add_own_usage(Usage())  # so that the ledger does not take what it passes on for its own tokens
        events = self._ask(turn, tools, max_calls, with_conversation=input is None)
        self.close_at_end(events)
        return events

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> Any:
        if not callable(function):
            raise TypeError("step() takes a function and its arguments, as in ctx.step('pay', pay, order)")
        full_name = self._claim(name)

        async def attempt(call: Callable[[], Awaitable[Any]]) -> Any:
            with ExitStack() as observing:
                tool = getattr(function, "tool_name", None)
                for observer in self._choice.runtime.observers:
                    if not isinstance(observer, getattr(function, "hidden_from", ())):
                        observing.enter_context(
                            observer.step(self._choice.id, self.conversation.id, name, tool)
                        )
                return await (
                    with_retries(call, retries, timeout) if retries or timeout is not None else call()
                )

        return await self._steps.call(full_name, function, args, kwargs, attempt)

    def step_key(self, name: str) -> str:
        steps = self._steps
        subject = "\n".join([self.tenant, steps.journal_id, steps.full_name(self._turn.step_prefix, name)])
        return hashlib.sha256(subject.encode()).hexdigest()[:32]

    async def ask(self, name: str, question: str, schema: Any = str) -> Any:
        check_json(question, "the question")
        asked = Question(self._claim(name), name, str(question), values.schema_of(schema))
        return (await self._state.waits.ask(asked, schema, must_read_the_same=True)).value

    async def interrupt(self, name: str, question: str, schema: Any) -> Any:
        asked = Question(self._claim(name), name, question, values.schema_of(schema))
        return (await self._state.waits.ask(asked, schema)).value

    async def approve(self, name: str, tool: ToolUse) -> Approval:
        text = f"May {tool.name} be called with {tool.arguments}?"
        given = await self._state.waits.ask(
            Question(self._claim(name), tool.name, text, {"type": "boolean"}, tool), bool
        )
        return Approval(
            given.value, given.reason, given.question_id if given.question_id.startswith("mcpr_") else None
        )

    async def receive(self, name: str, schema: Any = Any, timeout: float | None = None) -> Any:
        return await self._state.waits.receive(self._claim(name), name, schema, timeout)

    async def sleep(self, name: str, seconds: float) -> None:
        await self._state.waits.sleep(self._claim(name), seconds)

    def recorded(self, name: str, events: Callable[[], Events]) -> Events:
        return self._steps.stream(self._claim(name), events, "model")

    def saved(self, name: str) -> Any:
        record = self._steps.records.get(self._steps.full_name(self._turn.step_prefix, name))
        return record and self._steps.result_of(record, Any)

    async def save(self, name: str, value: Any, usage: Usage | None = None) -> None:
        if usage:
            self.add_usage(usage)
        data = values.encode_value(value, Any, f"the value of '{name}'")
        await self._steps.save(self._steps.full_name(self._turn.step_prefix, name), data, usage=usage)

    async def read_shared(self, name: str) -> dict[str, Any]:
        return await self._shared(name).read()

    async def update_shared(self, name: str, values: dict[str, Any]) -> None:
        await self._shared(name).update(values)

    def working(self) -> AbstractContextManager[object]:
        return self._steps.work()

    def call_agent(self, handler: Callable[[Context], Events], turn: Turn) -> Events:
        start = self._turn.find_new_items(turn.input)
        request = replace(turn, input=turn.input[start:]) if start else turn
        # Text that a hook or a stop sequence's check holds must go out before a question ends the response.
        may_be_held = not self.depth and bool(self._turn.has_hook or self._choice.request.stop)
        stream = self._task_stream() if may_be_held else self._new_stream()
        ctx = RunContext(self._choice, self._turn, request, turn.input[:start], stream)
        parts = handler(ctx)
        if not self.depth and (self._choice.state or may_be_held):
            steps = self._steps
            if self._choice.can_resume and isinstance(stream, TaskStream):
                steps.commit_output = stream.add_if_new_output
            if may_be_held and isinstance(stream, TaskStream):
                steps.add_event = stream.add_if_from_agent
            if steps.replay:
                parts = steps.replay.filtered(parts)
        return stream.events(parts, ctx._close_generators)

    def call_hook(self, handler: HookHandler, turn: Turn) -> Events:
        self._turn.has_hook = True
        stream, ctx = self._new_stream(), RunContext(self._choice, self._turn, turn)
        return stream.events(handler(ctx, stream.add), ctx._close_generators)

    def with_questions(self, events: Events) -> Events:
        if self.depth or not self._turn.has_hook:
            return events
        stream = self._task_stream()
        self._steps.add_event = stream.add_if_from_agent
        return stream.merged_with(events)

    def for_another_try(self, number: int) -> Context:
        scope = replace(self._turn, step_prefix=f"{self._turn.step_prefix}try.{number}/")
        return RunContext(self._choice, scope, self.request)

    def close_at_end(self, events: Events) -> None:
        self._generators = [*(g for g in self._generators if getattr(g, "ag_frame", None)), events]

    def add_usage(self, usage: Usage) -> None:
        self._add_own_usage(usage)
        self._add_usage(usage)

    async def use_approval(self, id: str) -> str | None:
        return await spend(self._choice.runtime.store.database, self.tenant, id, self._choice.id)

    @property
    def _state(self) -> TurnState:
        if self._choice.state is None:
            if self._choice.make_state is None:
                raise RuntimeError("this turn has ended")
            self._choice.state = self._choice.make_state()
        return self._choice.state

    @property
    def _steps(self) -> Steps:
        return self._state.steps

    def _shared(self, name: str) -> SharedState:
        return SharedState(self._choice.runtime.store.database, self.tenant, name)

    def _claim(self, name: str) -> str:
        return self._steps.claim_name(self._turn.step_prefix, name)

    def _new_stream(self) -> InlineStream | TaskStream:
        return self._task_stream() if self._choice.background and not self.depth else InlineStream()

    def _task_stream(self) -> TaskStream:
        self._choice.switch = self._choice.switch or TaskSwitch()
        return TaskStream(self, self._choice.switch)

    def _add_own_usage(self, usage: Usage) -> None:
        """For an agent's row in the ledger. A model's tokens are metered as it is called."""
        if self._stream:
            self.answer_info.added_usage = (self.answer_info.added_usage or Usage()) + usage

    def _add_usage(self, usage: Usage) -> None:
        if self._choice.add_usage:
            self._choice.add_usage(usage)

    async def _ask(
        self, turn: Turn, tools: list[Any], max_calls: int | None, with_conversation: bool
    ) -> Events:
        if self.depth >= MAX_DEPTH:
            raise GatewayError(f"Models called each other more than {MAX_DEPTH} deep.", status=500)
        entry = self._choice.runtime.models.find(turn.model)
        if tools or max_calls is not None:
            entry = entry.with_tools(tools, max_calls, for_one_call=True)
        if with_conversation:
            turn.input = await self.history() + await self.input_items()
            turn.instructions = (
                "\n\n".join(filter(None, [self.request.instructions, turn.instructions])) or None
            )
            turn.prefill = self.request.prefill
        kind = values.fingerprint(
            turn.model, entry.toolbox and [*entry.toolbox.functions, *entry.toolbox.servers]
        )
        name = self._steps.name_for_call(self._turn.step_prefix, kind[:8], values.fingerprint(turn))
        source: Source = "agent" if entry.backend.reads_history else "tool loop" if entry.toolbox else "model"
        async with aclosing(
            self._steps.stream(name, partial(self._answer, entry, turn, name), source)
        ) as parts:
            async for part in parts:
                if isinstance(part, Usage):
                    self._add_usage(part)
                elif not (isinstance(part, Finish) and part.reason == "stop"):
                    yield part

    async def _answer(self, entry: ModelEntry, turn: Turn, step: str) -> Events:
        runtime = self._choice.runtime
        ctx = RunContext(self._choice, TurnScope(depth=self.depth + 1, step_prefix=f"{step}/"), turn)
        planned = await plan_work(runtime, entry, turn, ctx, files=self._choice.files)
        async with aclosing(as_parts(run_inline(runtime, planned, ctx))) as parts:
            async for part in parts:
                yield part

    async def _close_generators(self) -> None:
        generators, self._generators = self._generators, []
        for events in generators:
            if not getattr(events, "ag_running", False):
                await events.aclose()
