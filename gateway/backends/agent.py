"""A Python function as a backend."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from gateway.backends.adapters import adapter_for
from gateway.core.backend import Abilities, Backend, Caller, TokenCount
from gateway.core.events import BREAK, Events
from gateway.core.items import ToolCall
from gateway.core.turn import Turn
from gateway.runtime.context import Context
from gateway.tokens import estimate_prompt

Handler = Callable[[Context], AsyncGenerator[Any, None] | Awaitable[Any]]


class Agent(Backend):
    def __init__(self, agent: Any, honours: Iterable[str] = (), resumable: bool = False) -> None:
        """`agent` is a handler, or another framework's agent."""
        honours = frozenset([honours] if isinstance(honours, str) else honours)
        adapter = adapter_for(agent)
        self.takes_tools = adapter is None
        if adapter:
            adapter.check(agent, honours)
            self._handler: Handler = lambda ctx: adapter.relay(agent, ctx, honours, {})
        else:
            _check_handler(agent)
            self._handler = agent
        self.abilities = Abilities("agent", honours)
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
        return TokenCount(estimate_prompt(whole), estimated=True)


def _check_handler(handler: Any) -> None:
    if not callable(handler) or inspect.isclass(handler):
        advice = "Call its .compile() first" if hasattr(handler, "compile") else "Wrap it in an `async def`"
        raise TypeError(
            "an agent is an `async def`, an Agent of the OpenAI Agents SDK or of pydantic-ai, or a compiled "
            f"LangGraph graph, not {type(handler).__name__}. {advice}."
        )
    name = getattr(handler, "__name__", type(handler).__name__)
    forms = (handler, inspect.unwrap(handler), type(handler).__call__)
    if not any(inspect.isasyncgenfunction(form) or inspect.iscoroutinefunction(form) for form in forms):
        raise TypeError(f"the agent {name} must be an `async def`")
    try:
        inspect.signature(handler, follow_wrapped=False).bind(None)
    except TypeError:
        raise TypeError(f"the agent {name} must take one argument, its Context") from None


async def _returned(answer: Awaitable[Any]) -> Events:
    result = await answer
    for part in result if isinstance(result, (list, tuple)) else [result]:
        if part is not None:
            yield part
