"""The innermost wrappers, which enter each call to a backend in the ledger, however it ends.

They stand inside the enforcer and the tool loop, so a retry, a round of tools and each of several choices is
a call of its own, as it is for the upstream. What a hook answers or a journal replays never reaches them.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from msgspec.structs import replace

from gateway.core.backend import Payload, Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.events import Usage
from gateway.core.prices import NO_UNITS, REPORTED_UNITS
from gateway.core.turn import ImageTask, RouteTask, Turn, Work
from gateway.fields.estimates import estimated, output_text
from gateway.runtime.accounting.ledger import Ledger, Source
from gateway.runtime.accounting.limiter import Limiter
from gateway.runtime.accounting.units import estimate_units
from gateway.tokens import estimate_prompt, estimate_text

AnyEvents = AsyncGenerator[Any, None]
Answerer = Callable[[Any, Context], AnyEvents]


class Meter(Wrapper):
    def __init__(self, inner: Planner, name: str, ledger: Ledger, limiter: Limiter) -> None:
        super().__init__(inner)
        self._name = name
        self._ledger = ledger
        self._limiter = limiter

    async def plan(self, work: Work, ctx: Context) -> Plan:
        plan = await self.inner.plan(work, ctx)
        plan.answer = partial(self._metered, plan.answer)
        return plan

    def _metered(self, answer: Answerer, work: Work, ctx: Context) -> AnyEvents:
        raise NotImplementedError


class ModelMeter(Meter):
    async def _metered(self, answer: Answerer, work: Work, ctx: Context) -> AnyEvents:
        if self._limiter.has_limits:  # so that a budget also stops an agent or a tool loop that is running
            await self._limiter.check_budgets(ctx.user)
        # Beforehand, so that a client that leaves before the answer's end is charged too.
        units = await estimate_units(work) if isinstance(work, (RouteTask, ImageTask)) else NO_UNITS
        source: Source | None = None
        usage: Usage | None = None
        uncounted: list[Any] = []  # the output since the last count of it
        has_ended = has_failed = False
        try:
            async with aclosing(answer(work, ctx)) as events:
                async for event in events:
                    if source is None:  # now, since the choices of a request share one `answer_info`
                        source = Source.of(ctx.answer_info)
                    if type(event) is Usage:
                        usage = event if usage is None else usage + event
                        if event.output_tokens:
                            uncounted.clear()
                    elif type(event) is not Payload:  # it has no text to estimate, and may be large
                        uncounted.append(event)
                    yield event
            has_ended = True
        except Exception:
            has_failed = True
            raise
        finally:
            if source or not has_failed:  # a model charges nothing for a call that it refuses
                is_call = bool(usage and usage.input_tokens) or not _shares_call(work, ctx)
                if not (has_ended and usage):
                    usage = _with_estimate(usage or Usage(), work if is_call else None, uncounted)
                model = self._ledger.model_name(ctx.user, self._name, work.model)
                if reported := usage.native_to(REPORTED_UNITS):
                    units = replace(units, **reported)
                source = source or Source.of(ctx.answer_info)
                self._ledger.add_call(ctx.user, model, source, usage, is_call, units)


class AgentMeter(Meter):
    """The models that an agent asks have rows of their own, so its row has only the rest of its usage."""

    async def _metered(self, answer: Answerer, work: Work, ctx: Context) -> AnyEvents:
        info, model = ctx.answer_info, self._ledger.model_name(ctx.user, self._name, work.model)
        if not (ctx.earlier_output and ctx.earlier_output.is_same_response):
            self._ledger.add_request(ctx.user, model)
        said: list[Any] = []
        try:
            async with aclosing(answer(work, ctx)) as events:
                async for event in events:
                    if type(event) is Usage:
                        info.added_usage = (info.added_usage or Usage()) + event
                    elif ctx.depth and info.added_usage is None:
                        said.append(event)
                    yield event
        finally:
            if info.added_usage is not None:
                usage, info.added_usage = info.added_usage, Usage()
                self._ledger.add_tokens(ctx.user, model, usage)
            else:
                info.record_estimate = partial(self._ledger.add_tokens, ctx.user, model)
                if said:  # by an agent that another has asked, which has no run to make the estimate
                    info.record_estimate(_with_estimate(Usage(), work, said))


def _shares_call(work: Work, ctx: Context) -> bool:
    """Whether this choice came from the upstream request that the first choice made."""
    return isinstance(work, Turn) and work.choice > 0 and ctx.answer_info.verdicts.get("n") == "honoured"


def _with_estimate(usage: Usage, prompt: Work | None, uncounted: list[Any]) -> Usage:
    """Adds what the backend had no chance to report."""
    output = output_text(uncounted)
    if usage.input_tokens and usage.output_tokens and not output:
        return usage
    input_tokens = estimate_prompt(prompt) if prompt and not usage.input_tokens else 0
    return usage + estimated(input_tokens, estimate_text(output))
