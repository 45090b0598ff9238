"""The planner of a model that has upstreams. It judges a request for each kind of server that it tries."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from time import monotonic
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.backends.upstream.attempt import ServerAttempt
from gateway.backends.upstream.defaults import usable_defaults, with_defaults
from gateway.backends.upstream.headers import name_upstream
from gateway.backends.upstream.pool import Affinity, Member, OtherModel, ServerKind, ServerPool, is_failure
from gateway.backends.upstream.retries import Retries
from gateway.core.backend import Abilities, Backend, Plan, Planner, TokenCount
from gateway.core.context import Context
from gateway.core.errors import CONTEXT_LENGTH, GatewayError
from gateway.core.events import Usage
from gateway.core.turn import RouteTask, Turn, Work
from gateway.protocols.upstream_errors import NO_CREDIT

if TYPE_CHECKING:
    from gateway.backends.upstream.transport import Transport


class Router(Struct):
    name: str
    backend: Backend
    pool: ServerPool
    transport: "Transport"
    enforcer: Callable[[Planner], Planner]
    find_model: Callable[[str], Backend]

    @property
    def abilities(self) -> Abilities:
        return self.backend.abilities

    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        return await self.backend.count(turn, ctx)

    async def plan(self, work: Work, ctx: Context) -> Plan:
        """That of the first member which can serve it. Which one answers is decided when it is sent."""
        route = Route(self, work)
        refusal = None
        for member in self.pool.members:
            if "failure" in member.on and _may_answer(member, work):
                plan = await route.plan_for(member.kind, ctx)
                if isinstance(plan, Plan):
                    route.verdicts = plan.verdicts
                    return Plan(plan.work, route.answer, plan.verdicts)
                refusal = refusal or plan
        assert refusal
        raise refusal


class _FallbackFinder(Struct):
    """Finds models for a fallback, and carries along those that the request has been to."""

    find_model: Callable[[str], Backend]
    visited: set[str]

    def __call__(self, name: str) -> Backend:
        return self.find_model(name)


class _Step(Struct):
    """A member's turn to answer."""

    member: Member
    plan: Plan
    starts_at: float
    attempt: ServerAttempt | None  # None for another model
    choices: int = 0  # that are being answered
    was_cut: bool = False


class Route:
    """One request's steps. Its choices take the same ones, to share a call or else a prefix cache."""

    def __init__(self, router: Router, work: Work) -> None:
        self.verdicts: dict[str, str] = {}  # those that the client is being told
        self._router = router
        self._work = work
        self._plans: dict[ServerKind | OtherModel, Plan | GatewayError] = {}
        self._steps: list[_Step | None] = []
        self._current: dict[int, _Step] = {}  # by choice
        self._retries: Retries | None = None
        self._blamed: _Step | None = None  # the step whose error the client would get
        self._finder: _FallbackFinder | None = None
        self._lock = asyncio.Lock()

    async def plan_for(self, kind: ServerKind | OtherModel, ctx: Context) -> Plan | GatewayError:
        if kind not in self._plans:
            try:
                self._plans[kind] = await self._plan(kind, ctx)
            except GatewayError as refusal:
                self._plans[kind] = refusal
        return self._plans[kind]

    async def answer(self, given: Work, ctx: Context) -> AsyncGenerator[Any, None]:
        """One choice. A step can be followed by another until its first output."""
        choice = _choice_of(given)
        step, number = await self._step(0, ctx), 0
        while True:
            if step.starts_at:
                await asyncio.sleep(step.starts_at - monotonic())
            self._enter(step, choice, ctx)
            passed_on = step.attempt.consumption.passed_on if step.attempt else []
            # Usage waits for the first output: alone, it must not start an answer that may yet fail.
            early: list[Usage] | None = []
            was_cut = True
            try:
                async with aclosing(step.plan.answer(step.plan.work.for_choice(choice), ctx)) as events:
                    async for event in events:
                        if type(event) is Usage:
                            if early is not None:
                                early.append(event)
                                continue
                            passed_on.append(event)
                        elif early is not None:
                            held, early = early, None
                            for usage in held:
                                passed_on.append(usage)
                                yield usage
                        yield event
                was_cut = False
                for usage in early or ():
                    passed_on.append(usage)
                    yield usage
                return
            except GatewayError as caught:
                if step.attempt:
                    step.attempt.describe(ctx)
                if early is None or not _may_go_on(step, caught):
                    raise
                error = caught
            finally:
                self._leave(choice, was_cut, ctx)
            number += 1
            step = await self._step(number, ctx, (step, error))

    async def _plan(self, kind: ServerKind | OtherModel, ctx: Context) -> Plan:
        router, work = self._router, self._work
        if isinstance(kind, ServerKind):
            planner = router.enforcer(_Servers(kind.abilities_for(work.model), router.backend, self._current))
        else:
            planner, work = self._other_model(kind.name), replace(work, model=kind.name)
        if kind.defaults:
            work = with_defaults(work, usable_defaults(kind.defaults, planner.abilities))
        plan = await planner.plan(work, ctx)
        is_raw = isinstance(work, Turn) and work.prompt is not None and "prompt" in router.abilities.honours
        if is_raw and plan.work.prompt is None:  # it would reply to the text, where the model continues it
            raise GatewayError("The fallback cannot continue a raw prompt.", param="prompt")
        return plan

    def _other_model(self, name: str) -> Planner:
        """Models may fall back on each other. A request goes to each only once."""
        router = self._router
        if self._finder is None:
            find = router.find_model
            self._finder = find if isinstance(find, _FallbackFinder) else _FallbackFinder(find, set())
            self._finder.visited |= {self._work.model, router.name}
        if name in self._finder.visited:
            raise GatewayError(f"The model '{name}' has been tried.", status=502)
        self._finder.visited.add(name)
        return self._finder(name).enforced(router.enforcer, self._finder)

    async def _step(
        self, number: int, ctx: Context, after: tuple[_Step, GatewayError] | None = None
    ) -> _Step:
        """The first choice to get this far decides. If no step is left, it raises the client's error."""
        async with self._lock:
            if self._retries is None:
                pool, work = self._router.pool, self._work
                affinity = Affinity(work, ctx.tenant) if pool.balances and isinstance(work, Turn) else None
                self._retries = Retries(pool, affinity)
            if number == len(self._steps):
                if after:
                    self._note(self._retries, *after)
                self._steps.append(await self._next_step(self._retries, ctx))
        if step := self._steps[number]:
            return step
        error = self._retries.error
        assert error
        if self._blamed and self._blamed.attempt:
            self._blamed.attempt.describe(ctx)
        if error.code == NO_CREDIT and error.retry_after is None:  # the SDKs would retry a 429
            error.headers = [(b"x-should-retry", b"false")]
        raise error

    def _note(self, retries: Retries, step: _Step, error: GatewayError) -> None:
        if error.code == CONTEXT_LENGTH:
            retries.overflowed(step.member, error)
        elif is_failure(error):
            retries.failed(step.member, error)
        else:
            retries.pass_over(step.member, error)
        if retries.error is error:
            self._blamed = step

    async def _next_step(self, retries: Retries, ctx: Context) -> _Step | None:
        while chosen := retries.next():
            member, wait = chosen
            if not _may_answer(member, self._work):
                retries.pass_over(member)
                continue
            plan = await self.plan_for(member.kind, ctx)
            if isinstance(plan, Plan):
                return _Step(member, plan, wait and monotonic() + wait, self._attempt(member, plan))
            retries.pass_over(member, plan)
        return None

    def _attempt(self, member: Member, plan: Plan) -> ServerAttempt | None:
        """Choices share a call only while all of them are sure to come to it."""
        if member.server is None:
            return None
        may_share = plan.verdicts.get("n") == "honoured" and all(
            step and step.attempt and step.attempt.shared and step.attempt.shared.failed_for_all
            for step in self._steps
        )
        return ServerAttempt(self._router.transport, member, member.server, plan.work, may_share)

    def _enter(self, step: _Step, choice: int, ctx: Context) -> None:
        self._current[choice] = step
        step.choices += 1
        info = ctx.answer_info
        if step.plan.verdicts is not self.verdicts:
            for name, verdict in self.verdicts.items():
                if info.verdicts.get(name) == verdict:
                    del info.verdicts[name]
            self.verdicts = step.plan.verdicts
            info.verdicts |= self.verdicts
        if isinstance(kind := step.member.kind, OtherModel):
            info.model, info.price = kind.name, None
            name_upstream(info, kind.name)  # one that has servers then names the server

    def _leave(self, choice: int, was_cut: bool, ctx: Context) -> None:
        """Tokens stay in the usage, however an attempt ends."""
        step = self._current.pop(choice)
        step.choices -= 1
        step.was_cut |= was_cut
        attempt = step.attempt
        # A shared call's usage goes to its first choice, which may have left at a stop sequence.
        if step.choices or not (attempt and (step.was_cut or attempt.shared)):
            return
        if missing := attempt.consumption.take_missing():
            ctx.add_usage(missing)


class _Servers(Struct):
    """Like servers, as an enforcer sees them."""

    abilities: Abilities
    backend: Backend
    steps: dict[int, _Step]  # by choice

    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        return await self.backend.count(turn, ctx)

    async def plan(self, work: Work, ctx: Context) -> Plan:
        return Plan(work, self._answer)

    def _answer(self, work: Work, ctx: Context) -> AsyncGenerator[Any, None]:
        attempt = self.steps[_choice_of(work)].attempt
        assert attempt
        return attempt.answer(work, ctx)


def _may_answer(member: Member, work: Work) -> bool:
    """A fallback's token ids would be those of another tokenizer."""
    return not (member.tier and isinstance(work, RouteTask) and work.only_tokenizes)


def _may_go_on(step: _Step, error: GatewayError) -> bool:
    """A bad request is not tried elsewhere, nor is one whose answers an enforcer has rejected."""
    attempt = step.attempt
    if error.code == CONTEXT_LENGTH or (attempt and error in attempt.refusals):
        return True
    return is_failure(error) and (attempt is None or error in attempt.errors)


def _choice_of(work: Work) -> int:
    return work.choice if isinstance(work, Turn) else 0
