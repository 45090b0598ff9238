"""A Python function as a backend."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from gateway.core.backend import Abilities, Backend, Caller, TokenCount
from gateway.core.events import BREAK, Events
from gateway.core.items import ToolCall
from gateway.core.turn import Turn
from gateway.runtime.context import Context
from gateway.tokens import BUILTIN, count_prompt

Handler = Callable[[Context], AsyncGenerator[Any, None] | Awaitable[Any]]


class Agent(Backend):
    def __init__(self, handler: Handler, honours: Iterable[str] = (), resumable: bool = False) -> None:
        if inspect.isfunction(handler) and not (
            inspect.isasyncgenfunction(inspect.unwrap(handler))
            or inspect.iscoroutinefunction(inspect.unwrap(handler))
        ):
            raise TypeError(f"the agent {handler.__name__} must be an `async def`")
        self._handler = handler
        self.abilities = Abilities("agent", frozenset(honours))
        self.resumable = resumable

    async def generate(self, turn: Turn, caller: Caller) -> Events:
        assert isinstance(caller, Context)
        caller.request = turn
        answer = self._handler(caller)
        async with (
            aclosing(caller),
            aclosing(_returned(answer) if inspect.isawaitable(answer) else answer) as parts,
        ):
            async for part in parts:
                yield part
                if type(part) is ToolCall:
                    yield BREAK  # it is whole, and the client can run it while the agent goes on

    async def count(self, turn: Turn, caller: Caller) -> TokenCount:
        assert isinstance(caller, Context)
        whole = replace(turn, input=await caller.history() + turn.input)
        return TokenCount(count_prompt(whole, BUILTIN), estimated=True)


async def _returned(answer: Awaitable[Any]) -> Events:
    result = await answer
    for part in result if isinstance(result, (list, tuple)) else [result]:
        if part is not None:
            yield part
