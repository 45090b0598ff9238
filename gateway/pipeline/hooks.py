"""The outermost wrappers: the user's own code around every turn of a model."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from itertools import count
from typing import Any, Protocol

from msgspec.structs import replace

from gateway.core.backend import Abilities, Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.events import BREAK, Asking, Checkpoint, Event, Events, Finish, Usage
from gateway.core.held_runs import remaining_tool_runs
from gateway.core.items import Item
from gateway.core.parts import as_parts
from gateway.core.questions import question_id_of
from gateway.core.turn import Turn, Work
from gateway.fields import judge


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
        self._hook = hook

    async def plan(self, work: Work, ctx: Context) -> Plan:
        plan = await self.inner.plan(work, ctx)
        if not isinstance(work, Turn):
            return plan

        def answer(given: Turn, ctx: Context) -> Events:
            asked = work if work.n == 1 else replace(work, n=1, choice=given.choice, seed=given.seed)
            return ctx.call_hook(lambda own, add: self._call(own, add, ctx), asked)

        return Plan(plan.work, answer, plan.verdicts)

    async def _call(self, own: Context, add: Callable[[Event], Awaitable[None]], outer: Context) -> Events:
        """Usage, checkpoints and the finish go round the hook, so that one which filters parts loses none."""
        tries, finish, has_proceeded = count(), None, False
        questions: dict[str | None, Asking] = {}

        async def ask_model(turn: Turn) -> Events:
            nonlocal finish
            ctx = outer.for_another_try(number) if (number := next(tries)) else outer
            # Planned anew even if it is the same object, since the hook may have changed it in place.
            plan = await self.inner.plan(turn, ctx)
            async with aclosing(as_parts(plan.answer(plan.work, ctx))) as parts:
                async for part in parts:
                    if isinstance(part, Finish):
                        finish = part
                    elif isinstance(part, Asking):
                        questions[question_id_of(part.item[0])] = part
                        yield BREAK
                        yield part.item[0]
                    elif isinstance(part, (Checkpoint, Usage)):
                        if isinstance(part, Checkpoint):
                            yield BREAK  # so that the hook lets go of any text that it holds
                        try:
                            await add(part)
                        except asyncio.CancelledError:
                            for run in await remaining_tool_runs(parts, ctx):
                                yield run
                            raise
                    else:
                        yield part

        def proceed(turn: Turn | None = None, /) -> Events:
            nonlocal has_proceeded
            has_proceeded = True
            if turn is not None and (not isinstance(turn, Turn) or turn.model != own.request.model):
                raise TypeError(
                    "proceed() takes a Turn for the same model. Use ctx.generate() to ask another"
                )
            own.close_at_end(parts := ask_model(turn or own.request))
            return parts

        own.close_at_end(parts := self._hook.function(own, proceed))
        part: Event | None = ""
        first = [await anext(parts, "")]
        if self.abilities.kind == "agent" and _has_sent_before(own):
            # The agent's replayed output is dropped inside. What the hook says before it is dropped here.
            while not has_proceeded and (part := await anext(parts, None)) is not None:
                first = [part] if has_proceeded else [*first, part]
            first = [] if has_proceeded and part is None else first
        parts = _after(first, parts)
        async with aclosing(parts if has_proceeded else _checked_as_an_agents(parts, own)) as parts:
            async for part in parts:
                finish = None if isinstance(part, Finish) else finish
                if (
                    questions
                    and isinstance(part, Item)
                    and (asking := questions.pop(question_id_of(part), None))
                ):
                    asking.item[0], part = part, asking  # the run sends it when it pauses
                yield part
        if finish:
            yield finish


def _has_sent_before(ctx: Context) -> bool:
    earlier = ctx.earlier_output
    return bool(earlier and (earlier.sent or not earlier.is_same_response))


async def _after(first: list[Event], rest: Events) -> Events:
    for part in first:
        yield part
    async for part in rest:
        yield part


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
