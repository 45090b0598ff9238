"""The runtime's implementation of `Context`."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Unpack

from msgspec import Struct, field
from msgspec.structs import replace

from gateway.core.context import Context, EarlierOutput, GenerateSettings
from gateway.core.errors import GatewayError
from gateway.core.events import Checkpoint, Events, Usage
from gateway.core.history import last_turn_start
from gateway.core.items import Item, ToolRun
from gateway.core.json_values import check_json
from gateway.core.observer import AnswerInfo
from gateway.core.run_request import User
from gateway.core.turn import Turn
from gateway.runtime.agent_stream import InlineStream, TaskStream
from gateway.runtime.generate import as_parts, read_settings
from gateway.runtime.history import History
from gateway.runtime.runtime import Runtime
from gateway.runtime.work import plan_work, run_inline
from gateway.store.idempotency import spend

MAX_DEPTH = 16


class ChoiceScope(Struct, kw_only=True):
    """What a choice's context shares with those of the agents and models that answer it."""

    runtime: Runtime
    id: str
    user: User
    headers: Mapping[str, str]
    protocol: str
    shutdown: asyncio.Event
    background: bool = False
    add_usage: Callable[[Usage], None] | None = None
    approved_runs: dict[str, asyncio.Task[ToolRun]] = {}


class TurnScope(Struct, kw_only=True):
    """What belongs to one turn, and not to those that it asks for with `generate`."""

    depth: int = 0
    answer_info: AnswerInfo = field(default_factory=AnswerInfo)
    history: History | None = None
    find_new_items: Callable[[list[Item]], int] = last_turn_start  # where the history in its input ends
    state: dict[str, Any] = {}
    earlier_output: EarlierOutput | None = None  # set if it is resumed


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
        self.id = choice.id
        self.user = choice.user
        self.headers = choice.headers
        self.protocol = choice.protocol
        self.shutdown = choice.shutdown
        self.sealer = choice.runtime.sealer
        self.approved_runs = choice.approved_runs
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

    async def history(self) -> list[Item]:
        stored = await self._turn.history.items() if self._turn.history else ()
        return [*stored, *self._sent_history]

    async def checkpoint(self, **state: Any) -> None:
        if self._choice.background and (self.depth or self._stream is None):
            raise RuntimeError(
                "only the agent that the client asked can save a checkpoint, not one that it calls"
            )
        for name, value in (self.state | state).items():
            check_json(value, f"the checkpoint's {name}")
        self.state.update(state)
        if self._stream:
            await self._stream.add(Checkpoint(self.state))

    def generate(
        self, model: str, input: str | Sequence[Item] | None = None, **settings: Unpack[GenerateSettings]
    ) -> Events:
        turn, tools, max_calls = read_settings(model, input, settings)
        self._add_own_usage(Usage())  # so that the ledger does not take what it passes on for its own tokens
        events = as_parts(self._ask(turn, tools, max_calls, with_conversation=input is None), self._add_usage)
        self.close_at_end(events)
        return events

    def call_agent(self, handler: Callable[[Context], Events], turn: Turn) -> Events:
        start = self._turn.find_new_items(turn.input)
        request = replace(turn, input=turn.input[start:]) if start else turn
        stream = TaskStream() if self._choice.background and not self.depth else InlineStream()
        ctx = RunContext(self._choice, self._turn, request, turn.input[:start], stream)
        return stream.events(handler(ctx), ctx._close_generators)

    def close_at_end(self, events: Events) -> None:
        self._generators = [*(g for g in self._generators if getattr(g, "ag_frame", None)), events]

    def add_usage(self, usage: Usage) -> None:
        self._add_own_usage(usage)
        self._add_usage(usage)

    def _add_own_usage(self, usage: Usage) -> None:
        """For an agent's row in the ledger. A model's tokens are metered as it is called."""
        if self._stream:
            self.answer_info.added_usage = (self.answer_info.added_usage or Usage()) + usage

    def _add_usage(self, usage: Usage) -> None:
        if self._choice.add_usage:
            self._choice.add_usage(usage)

    async def use_approval(self, id: str) -> str | None:
        return await spend(self._choice.runtime.store.database, self.tenant, id, self.id)

    async def _ask(
        self, turn: Turn, tools: list[Any], max_calls: int | None, with_conversation: bool
    ) -> Events:
        if self.depth >= MAX_DEPTH:
            raise GatewayError(f"Models called each other more than {MAX_DEPTH} deep.", status=500)
        runtime = self._choice.runtime
        entry = runtime.models.find(turn.model)
        if tools or max_calls is not None:
            entry = entry.with_tools(tools, max_calls, for_one_call=True)
        if with_conversation:
            turn.input = await self.history() + await self.input_items()
            turn.instructions = (
                "\n\n".join(filter(None, [self.request.instructions, turn.instructions])) or None
            )
            turn.prefill = self.request.prefill
        ctx = RunContext(self._choice, TurnScope(depth=self.depth + 1), turn)
        async with aclosing(run_inline(runtime, await plan_work(runtime, entry, turn, ctx), ctx)) as events:
            async for event in events:
                yield event

    async def _close_generators(self) -> None:
        generators, self._generators = self._generators, []
        for events in generators:
            if not getattr(events, "ag_running", False):
                await events.aclose()
