"""The outermost wrappers: the user's own code around every turn of a model."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from itertools import count
from typing import Any, Protocol
from weakref import WeakSet

from msgspec.structs import replace

from gateway.core.backend import Abilities, Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Asking, Break, Checkpoint, Event, Events, Finish, Progress, Usage
from gateway.core.held_runs import remaining_tool_runs
from gateway.core.items import Item, ToolRun
from gateway.core.parts import as_parts
from gateway.core.questions import question_id_of
from gateway.core.turn import Turn, Work
from gateway.fields import judge

WITHHELD = "This call was made. The turn ended before its arguments and its result could be shown."


class Proceed(Protocol):
    """A hook's second argument. `proceed(turn=None)` gives the parts of the model's answer."""

    def __call__(self, turn: Turn | None = None, /) -> Events:
        """The model's answer to this turn, by default the one that was asked."""


HookFunction = Callable[[Context, Proceed], AsyncGenerator[Any, None]]


class Hook:
    def __init__(self, function: HookFunction, models: Collection[str] | None) -> None:
        if not any(
            map(inspect.isasyncgenfunction, (function, inspect.unwrap(function), type(function).__call__))
        ):
            raise TypeError("a hook is an `async def` that takes `ctx` and `proceed`, and yields the answer")
        self.function = function
        self.models = None if models is None else frozenset([models] if isinstance(models, str) else models)

    def applies_to(self, *names: str | None) -> bool:
        return self.models is None or not self.models.isdisjoint(names)


class Hooked(Wrapper):
    """The request's fields are judged first, and those of a rewritten turn again."""

    def __init__(self, inner: Planner, hook: Hook) -> None:
        super().__init__(inner)
        self.hook = hook

    async def plan(self, work: Work, ctx: Context) -> Plan:
        plan = await self.inner.plan(work, ctx)
        if not isinstance(work, Turn):
            return plan

        def answer(given: Turn, ctx: Context) -> Events:
            asked = work if work.n == 1 else replace(work, n=1, choice=given.choice, seed=given.seed)
            return ctx.call_hook(lambda own, add: _HookCall(self, ctx, own, add).events(), asked)

        return Plan(plan.work, answer, plan.verdicts)


class _HookCall:
    """Usage, checkpoints and the finish go round the hook, so that one which filters parts loses none."""

    def __init__(
        self, wrapper: Hooked, outer: Context, own: Context, add: Callable[[Event], Awaitable[None]]
    ) -> None:
        self._function, self._inner = wrapper.hook.function, wrapper.inner
        self._outer, self._own, self._add = outer, own, add
        self._tries = count()
        self._has_proceeded = False
        self._streams: WeakSet[Events] = WeakSet()  # that `proceed` has returned
        self._finish: Finish | None = None
        self._questions: dict[str | None, Asking] = {}  # that the hook has been given, and not passed on
        self._dropped_questions: set[str | None] = set()
        self._held_runs: deque[ToolRun] = deque()  # that the hook has been given, and may still pass on
        self._unseen_runs: list[ToolRun] = []  # of streams that it has left
        self._has_yielded = False  # since it was last given a part
        self._has_left_a_stream = False

    async def events(self) -> Events:
        try:
            self._own.close_at_end(parts := self._function(self._own, self._proceed))
            parts = self._watched(await self._first_parts(parts), parts)
            parts = parts if self._has_proceeded else _checked_as_an_agents(parts, self._own)
            async with aclosing(parts):
                async for part in parts:
                    if isinstance(part, Finish):
                        self._finish = None
                    yield part
        except (Exception, asyncio.CancelledError):
            for run in await self._withheld_runs():
                yield run
            raise
        await self._close_streams()
        if not self._has_left_a_stream:  # it has read on, so it has chosen to leave these out
            self._held_runs.clear()
        for run in await self._withheld_runs():
            yield run
        if self._finish:
            yield self._finish

    async def _first_parts(self, parts: Events) -> list[Event]:
        """Enough of them to tell whether the hook begins the answer itself."""
        first = [await anext(parts, "")]
        if self._inner.abilities.kind != "agent" or not _has_sent_before(self._own):
            return first
        # The agent's replayed output is dropped inside. What the hook says before it is dropped here.
        part: Event | None = ""
        while not self._has_proceeded and (part := await anext(parts, None)) is not None:
            first = [part] if self._has_proceeded else [*first, part]
        return [] if self._has_proceeded and part is None else first

    async def _watched(self, first: list[Event], rest: Events) -> Events:
        for part in first:
            yield self._note_yielded(part)
        async for part in rest:
            yield self._note_yielded(part)

    def _note_yielded(self, part: Event) -> Event:
        if part and not isinstance(part, (Progress, Break)):
            self._has_yielded = True
        if type(part) is ToolRun and self._held_runs:
            self._held_runs.popleft()
        elif (self._questions or self._dropped_questions) and isinstance(part, Item):
            if asking := self._questions.pop(id := question_id_of(part), None):
                asking.item[0] = part
                return asking  # the run sends the item when it pauses
            if id in self._dropped_questions:
                message = (
                    "A hook held a question back, which ended the turn. It must yield one before it reads on."
                )
                raise GatewayError(message, status=500)
        return part

    def _proceed(self, turn: Turn | None = None, /) -> Events:
        self._has_proceeded, asked = True, self._own.request
        if turn is not None and (not isinstance(turn, Turn) or turn.model != asked.model):
            raise TypeError("proceed() takes a Turn for the same model. Use ctx.generate() to ask another")
        self._own.close_at_end(parts := self._ask_model(turn or asked))
        self._streams.add(parts)
        return parts

    async def _ask_model(self, turn: Turn) -> Events:
        ctx = self._outer.for_another_try(number) if (number := next(self._tries)) else self._outer
        # Planned anew even if it is the same object, since the hook may have changed it in place.
        plan = await self._inner.plan(turn, ctx)
        self._has_yielded = False
        async with aclosing(as_parts(plan.answer(plan.work, ctx))) as parts:
            try:
                async for part in parts:
                    if type(part) is str:
                        yield part
                    elif isinstance(part, Finish):
                        self._finish = part
                    elif isinstance(part, Asking):
                        self._questions[id := question_id_of(part.item[0])] = part
                        yield BREAK
                        yield part.item[0]
                        if self._questions.pop(id, None):  # nobody can answer it, so the model's turn ends
                            self._dropped_questions.add(id)
                            break
                    elif isinstance(part, (Checkpoint, Usage)):
                        if isinstance(part, Checkpoint):
                            yield BREAK  # so that the hook lets go of any text that it holds
                        await self._add(part)
                    elif type(part) is ToolRun:
                        self._held_runs.append(part)
                        with ctx.holding_tool_runs():
                            yield part
                    else:
                        yield part
                    if self._has_yielded:  # and now reads on, so it has left out the runs that it kept
                        self._has_yielded = False
                        self._held_runs.clear()
                else:
                    return
                async with aclosing(self._last_runs(parts, ctx)) as runs:
                    async for run in runs:
                        yield run
            except asyncio.CancelledError:
                async with aclosing(self._last_runs(parts, ctx)) as runs:
                    async for run in runs:
                        yield run
                raise
            except GeneratorExit:
                self._has_left_a_stream = True
                self._unseen_runs += await remaining_tool_runs(parts, ctx)
                raise

    async def _last_runs(self, parts: Events, ctx: Context) -> Events:
        """Stops the model's stream, and gives the hook the runs that it still held."""
        self._unseen_runs += await remaining_tool_runs(parts, ctx)
        while self._unseen_runs:
            self._held_runs.append(run := self._unseen_runs.pop(0))
            yield run

    async def _close_streams(self) -> None:
        for stream in list(self._streams):
            if not getattr(stream, "ag_running", False):
                await stream.aclose()

    async def _withheld_runs(self) -> list[ToolRun]:
        """The runs that the hook can no longer pass on, without what it might have redacted."""
        await self._close_streams()
        if self._own.discards_tool_runs:  # a replay brings them
            return []
        return [
            ToolRun(run.name, "{}", run.call_id, output=WITHHELD, is_error=run.is_error, server=run.server)
            for run in (*self._held_runs, *self._unseen_runs)
        ]


def _has_sent_before(ctx: Context) -> bool:
    earlier = ctx.earlier_output
    return bool(earlier and (earlier.sent or not earlier.is_same_response))


def _checked_as_an_agents(parts: Events, ctx: Context) -> Events:
    """For an answer that the hook begins itself, which no model's enforcer has seen."""
    asked = ctx.request
    from gateway.fields.enforcement import enforce

    turn = Turn(
        protocol=asked.protocol,
        model=asked.model,
        stream=asked.stream,
        stop=asked.stop,
        max_output_tokens=asked.max_output_tokens,
        format=asked.format,
    )
    return enforce(judge(turn, Abilities("agent")), lambda _: parts, ctx, turn)
