"""The agents that a tool runs. Their calls are recorded too, inside the step of the tool's call.

Few frameworks hand their hooks on to such an agent, so it is found among what the tool's code refers to.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import msgspec

from gateway.backends.adapters import spans
from gateway.backends.adapters.dependencies import Dependencies
from gateway.core.context import Context
from gateway.core.events import Usage
from gateway.runtime.durable.values import fingerprint

T = TypeVar("T")

MAX_OBJECTS = 1000  # that one search looks at
MAX_ENTRIES = 100  # of a list or a dict that may hold agents
LEVELS = 2  # of attributes and entries that are searched, from a tool or a function

_PLAIN = (str, bytes, int, float, type(None), type, ModuleType, Context)

enclosing_call: ContextVar["CallScope | None"] = ContextVar("enclosing_call", default=None)


class CallScope:
    """The calls inside one call of a tool. They are named by their content, since runs may be parallel."""

    def __init__(self, ctx: Context, count_usage: Callable[[Usage], None], deps: Dependencies) -> None:
        self.ctx = ctx
        self.count_usage = count_usage
        self._deps = deps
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
            before = self._deps.snapshot()
            token = enclosing_call.set(inner := CallScope(self.ctx, self.count_usage, self._deps))
            try:
                results.append(await call())
            finally:
                enclosing_call.reset(token)
                inner._is_open = False  # a task that the tool has left behind is no part of the turn
            return {"result": encode(results[0]), "deps": self._deps.changes_since(before)}

        spans.as_tool_call(once, tool, has_own_span)
        recorded = await self.ctx.step(step, once)
        if results:
            return results[0]
        self._deps.apply(recorded["deps"])
        return decode(recorded["result"])


def agents_of(kind: type[T], *holders: Any) -> list[T]:
    """The agents in these objects' attributes, closures and globals, and in those of the functions there."""
    found: list[T] = []
    pending, seen = [(holder, LEVELS) for holder in holders], set()
    for value, levels in pending:
        if id(value) in seen or issubclass(type(value), _PLAIN):  # `isinstance` would wake a lazy proxy
            continue
        seen.add(id(value))
        if issubclass(type(value), kind):
            found.append(value)
        elif len(pending) < MAX_OBJECTS and type(value) in (FunctionType, MethodType, partial):
            pending += [(each, LEVELS) for each in _used_by(value, kind)]
        elif len(pending) < MAX_OBJECTS and levels:
            pending += [(each, levels - 1) for each in _held_by(value)]
    return found


def _used_by(function: Any, kind: type) -> Iterator[Any]:
    if isinstance(function, partial):
        yield from (function.func, *function.args, *function.keywords.values())
    elif isinstance(function, MethodType):
        yield from (function.__func__, function.__self__)
    else:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                yield cell.cell_contents
        package = (function.__globals__.get("__name__") or "").partition(".")[0]
        if package != kind.__module__.partition(".")[0]:  # the framework's own globals hold no user's agent
            yield from _globals_of(function, kind)


def _globals_of(function: FunctionType, kind: type) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:  # a comprehension or a nested function has code of its own
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        for name in code.co_names:
            yield (value := function.__globals__.get(name))
            if type(value) is ModuleType:
                yield from (
                    each for each in map(vars(value).get, code.co_names) if issubclass(type(each), kind)
                )


def _held_by(value: Any) -> list[Any]:
    if type(value) not in (dict, list, tuple):
        try:
            value = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return []
    return [] if len(value) > MAX_ENTRIES else list(value.values() if isinstance(value, dict) else value)
