"""A turn as rounds: a framework runs until it needs answers, and is then run again with them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import DecodeError, json

from gateway.backends.adapters import common
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.backends.adapters.spans import CallSpan
from gateway.core.context import Context
from gateway.core.events import BREAK, Event, Events, Progress
from gateway.core.items import ToolRun
from gateway.core.questions import Approval
from gateway.runtime.durable import values

_questions_asked: WeakKeyDictionary[Context, Counter[str]] = WeakKeyDictionary()


@dataclass(eq=False)
class OpenCall:
    """A tool's call that has not been reported. Parallel agents may use the same id."""

    caller: Any  # what tells its agent from those that run beside it
    id: str
    name: str
    arguments: Any
    has_begun: bool = False
    has_run: bool = False
    has_failed: bool = False


@dataclass
class _Decision:
    id: str
    name: str
    arguments: Any
    approval: Approval
    is_used: bool = False


class RoundRunner:
    """A `RecordedRun` for a framework that stops to ask, and shows its tools' results only in later hooks."""

    def __init__(self, ctx: Context, agent_name: str) -> None:
        self._ctx = ctx
        self._run = RecordedRun(ctx, agent_name)
        self._round = 0
        self._spans = ExitStack()
        self._names: Counter[str] = Counter()
        self._calls: list[OpenCall] = []
        self._decisions: list[_Decision] = []

    @property
    def sent(self) -> list[Event]:
        return self._run.emitted

    def events(self, work: Callable[[], Awaitable[None]]) -> Events:
        async def run() -> None:
            try:
                with self._spans:
                    await work()
            except (Exception, asyncio.CancelledError):
                for call in () if self._ctx.discards_tool_runs else list(self._calls):
                    if call.has_run:
                        self._run.emit(self._take_run(call, common.RESULT_WITHHELD))
                    elif call.has_begun and not call.has_failed:
                        self._run.emit(
                            self._labelled(call, common.stopped_run(call.name, call.arguments, call.id))
                        )
                raise

        return self._run.events(run)

    async def step(self, name: str, function: Callable[[], Awaitable[Any]]) -> Any:
        await self._run.flush()
        return await self._ctx.step(name, function)

    def until_end(self, span: CallSpan) -> CallSpan:
        """For a call that ends in a later hook. If it fails, its span ends with the run."""
        return self._spans.enter_context(span)

    def name_stem(self, kind: str, *subject: Any) -> str:
        return f"{self._run.prefix}.{self._round}.{kind}.{values.fingerprint(*subject)[:12]}"

    def step_name(self, kind: str, *subject: Any) -> str:
        """The same on a replay, for the same subject at the same place among its like."""
        stem = self.name_stem(kind, *subject)
        self._names[stem] += 1
        return f"{stem}.{self._names[stem]}"

    async def send(self, event: Event) -> None:
        self._run.emit(event)
        await self._run.keep_pace()

    async def run_round(self, run: Callable[[], Awaitable[dict[str, Any] | None]]) -> dict[str, Any] | None:
        """`run` returns a snapshot if the framework stopped for answers. Such a round never runs again."""
        self._round += 1
        name, start = self.step_name("round"), len(self._run.emitted)
        if saved := self._ctx.saved(name):
            for event in values.decode_events(saved["sent"].encode()):
                await self.send(event)
            return dict(saved["snapshot"])
        if snapshot := await run():
            sent = json.encode([values.encode_event(event) for event in self._run.emitted[start:]]).decode()
            await self._ctx.save(name, {"sent": sent, "snapshot": snapshot})
        return snapshot

    async def begin_call(self, caller: Any, id: str, name: str, arguments: Any) -> OpenCall:
        self._calls.append(call := OpenCall(caller, id, name, arguments))
        self._run.emit(BREAK, Progress(f"Calling {name}"))
        await self._run.flush()
        call.has_begun = True
        return call

    def open_calls(self, caller: Any) -> list[OpenCall]:
        return [call for call in self._calls if call.caller == caller]

    async def report_call(self, call: OpenCall, output: str, failed: bool = False) -> None:
        """Does nothing for a call that has been reported."""
        if call in self._calls:
            await self.send(self._take_run(call, output, failed))

    def forget_call(self, call: OpenCall) -> None:
        self._calls.remove(call)

    def _take_run(self, call: OpenCall, output: str, failed: bool = False) -> ToolRun:
        self.forget_call(call)
        return self._labelled(call, common.tool_run(call.name, call.arguments, call.id, output, failed))

    def _labelled(self, call: OpenCall, run: ToolRun) -> ToolRun:
        decision = self._decision_on(call.id, call.name, call.arguments)
        if decision is None or decision.is_used or not decision.approval:
            return run
        decision.is_used = True
        return decision.approval.label(run)

    async def approve(self, id: str, name: str, arguments: str) -> Approval:
        approval = await self._run.approve(name, id, arguments)
        self._decisions.append(_Decision(id, name, _parsed(arguments), approval))
        return approval

    def take_denial(self, id: str, name: str, arguments: Any) -> str | None:
        """Words for the model, if this call was denied with a reason. The framework has no place for one."""
        decision = self._decision_on(id, name, arguments)
        if decision is None or decision.is_used or decision.approval or not decision.approval.reason:
            return None
        decision.is_used = True
        return f"The reason: {decision.approval.reason}"

    def _decision_on(self, id: str, name: str, arguments: Any) -> _Decision | None:
        """The arguments need not be the same, since a framework may fill in defaults."""
        candidates = [each for each in reversed(self._decisions) if (each.id, each.name) == (id, name)]
        given = _parsed(arguments) if candidates else None
        return max(candidates, key=lambda each: (each.arguments == given, not each.is_used), default=None)

    async def ask(self, name: str, question: str, schema: Any) -> Any:
        """The client sees the name, so it gets a number only if it has been used in this turn."""
        name = "".join(filter(str.isprintable, name))[:150] or "input"
        used = _questions_asked.setdefault(self._ctx, Counter())
        used[name] += 1
        number = used[name]
        await self._run.flush()
        return await self._ctx.interrupt(name if number == 1 else f"{name}.{number}", question, schema)


def _parsed(arguments: Any) -> Any:
    try:
        return json.decode(arguments) if isinstance(arguments, str) else arguments
    except DecodeError:
        return arguments
