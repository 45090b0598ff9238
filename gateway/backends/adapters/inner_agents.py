"""The agents that a tool runs. Their calls are recorded too, inside the step of the tool's call."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

from gateway.backends.adapters import spans
from gateway.backends.adapters.dependencies import Dependencies
from gateway.backends.adapters.parallel_calls import ParallelCalls
from gateway.core.context import Context
from gateway.core.events import Usage
from gateway.runtime.durable.values import fingerprint

T = TypeVar("T")

_RESULT = "$result"

enclosing_call: ContextVar["CallScope | None"] = ContextVar("enclosing_call", default=None)


class CallScope:
    """The calls inside one call of a tool. They are named by their content, since runs may be parallel."""

    def __init__(
        self, ctx: Context, count_usage: Callable[[Usage], None], deps: Dependencies, calls: ParallelCalls
    ) -> None:
        self.ctx = ctx
        self.count_usage = count_usage
        self._deps = deps
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._is_open = True
        self._names: Counter[str] = Counter()

    @staticmethod
    def current() -> "CallScope | None":
        """None also in a tool's thread, which runs its agent on another event loop, or after the tool."""
        scope = enclosing_call.get()
        return scope if scope and scope._is_open and scope._loop is asyncio.get_running_loop() else None

    def name(self, kind: str, *subject: Any) -> str:
        self._names[stem := f"{kind}.{fingerprint(*subject)[:12]}"] += 1
        return f"{stem}.{self._names[stem]}"

    def replayed_answer(self, name: str) -> Any:
        if (saved := self.ctx.saved(name)) is None:
            return None
        self.count_usage(msgspec.convert(saved["usage"], Usage))
        return saved["answer"]

    async def save_answer(self, name: str, answer: Any, usage: Usage) -> None:
        self.count_usage(usage)
        await self.ctx.save(name, {"answer": answer, "usage": msgspec.to_builtins(usage)}, usage)

    async def call_once(
        self,
        step: str,
        tool: str,
        has_own_span: bool,
        call: Callable[[], Awaitable[T]],
        encode: Callable[[T], Any],
        decode: Callable[[Any], T],
    ) -> T:
        """The first time, the result is the tool's own object, not a decoded copy."""
        results: list[T] = []

        async def once() -> Any:
            token = enclosing_call.set(
                inner := CallScope(self.ctx, self.count_usage, self._deps, self._calls)
            )
            self._calls.running.append(step)
            try:
                result, changes = await self._deps.watch(call)
            finally:
                self._calls.running.remove(step)
                enclosing_call.reset(token)
                inner._is_open = False  # a task that the tool has left behind is no part of the turn
            results.append(result)
            return {_RESULT: encode(result), "deps": changes, "beside": list(self._calls.running)}

        spans.as_tool_call(once, tool, has_own_span)
        async with self._calls.in_order(step, self._calls_beside(step)):
            recorded = _as_record(await self.ctx.step(step, once))
            if results:
                return results[0]
            self._deps.apply(recorded["deps"])
        return decode(recorded[_RESULT])

    def _calls_beside(self, step: str) -> list[str] | None:
        try:
            saved = self.ctx.saved(step)
        except Exception:  # the call has failed, and its step raises that again
            return []
        return None if saved is None else list(_as_record(saved)["beside"])


def _as_record(saved: Any) -> dict[str, Any]:
    """In a store of format 3, a call's step holds only its result."""
    is_record = isinstance(saved, dict) and _RESULT in saved
    return saved if is_record else {_RESULT: saved, "deps": [], "beside": []}
