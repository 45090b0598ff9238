"""A turn as rounds: a framework runs until it needs answers, and is then run again with them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import json

from gateway.backends.adapters import common
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.backends.adapters.spans import CallSpan
from gateway.core.context import Context
from gateway.core.events import BREAK, Event, Events, Progress
from gateway.core.items import ToolRun
from gateway.core.questions import Approval
from gateway.runtime.durable import values

_questions_asked: WeakKeyDictionary[Context, Counter[str]] = WeakKeyDictionary()


class RoundRunner:
    """A `RecordedRun` for a framework that stops to ask, and shows its tools' results only in later hooks."""

    def __init__(self, ctx: Context, agent_name: str) -> None:
        self.finished: set[str] = set()  # the ids of the calls that have run
        self._ctx = ctx
        self._run = RecordedRun(ctx, agent_name)
        self._round = 0
        self._spans = ExitStack()
        self._names: Counter[str] = Counter()
        self._calls: dict[str, tuple[str, Any]] = {}  # begun and not yet reported: the name and arguments
        self._approvals: dict[str, Approval] = {}

    @property
    def sent(self) -> list[Event]:
        return self._run.emitted

    def events(self, work: Callable[[], Awaitable[None]]) -> Events:
        async def run() -> None:
            try:
                with self._spans:
                    await work()
            except (Exception, asyncio.CancelledError):
                for id in [id for id in self._calls if id in self.finished and not self._ctx.will_resume]:
                    self._run.emit(self._take_run(id, common.RESULT_WITHHELD))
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

    async def begin_call(self, id: str, name: str, arguments: Any) -> None:
        self._calls[id] = name, arguments
        self.finished.discard(id)
        self._run.emit(BREAK, Progress(f"Calling {name}"))
        await self._run.flush()

    @property
    def unreported_calls(self) -> list[str]:
        return list(self._calls)

    async def report_call(self, id: str, output: str, failed: bool = False) -> None:
        """Does nothing for a call that was not begun, or has been reported."""
        if id in self._calls:
            await self.send(self._take_run(id, output, failed))

    def _take_run(self, id: str, output: str, failed: bool = False) -> ToolRun:
        run = common.tool_run(*self._calls.pop(id), id, output, failed)
        return self._approvals.pop(id).label(run) if id in self._approvals else run

    def forget_call(self, id: str) -> None:
        self._calls.pop(id, None)

    async def approve(self, id: str, name: str, arguments: str) -> Approval:
        approval = self._approvals[id] = await self._run.approve(name, id, arguments)
        return approval

    def take_denial(self, id: str) -> str | None:
        """Words for the model, if this call was denied with a reason. The framework has no place for one."""
        approval = self._approvals.get(id)
        if approval is None or approval or not approval.reason:
            return None
        return f"The reason: {self._approvals.pop(id).reason}"

    async def ask(self, name: str, question: str, schema: Any) -> Any:
        """The client sees the name, so it gets a number only if it has been used in this turn."""
        name = "".join(filter(str.isprintable, name))[:150] or "input"
        used = _questions_asked.setdefault(self._ctx, Counter())
        used[name] += 1
        number = used[name]
        await self._run.flush()
        return await self._ctx.interrupt(name if number == 1 else f"{name}.{number}", question, schema)


async def all_answers(questions: Sequence[Awaitable[Any]]) -> list[Any]:
    """Asks them together, and leaves none open if one cannot be asked."""
    tasks = [asyncio.ensure_future(question) for question in questions]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
