"""A Python function as a backend."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from typing import Any

from msgspec.structs import replace

from gateway.backends.adapters import AdaptedAgent, adapter_for
from gateway.core.backend import Abilities, Backend, Plan, TokenCount
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events
from gateway.core.turn import Turn, Work
from gateway.tokens import estimate_prompt

Handler = Callable[[Context], AsyncGenerator[Any, None] | Awaitable[Any]]


class Agent(Backend):
    reads_history = True
    has_side_effects = True

    def __init__(
        self, agent: Any, honours: Iterable[str] = (), resumable: bool = False, live: Iterable[str] = ()
    ) -> None:
        """`agent` is a handler, or another framework's agent. `live` names nodes of a graph."""
        honours, live = _names(honours), _names(live)
        self._adapted: AdaptedAgent | None = None
        if adapter := adapter_for(agent):
            self._adapted = AdaptedAgent(adapter, agent, honours, {"live": live} if live else {})
            if hasattr(adapter, "check_shared"):
                adapter.check_shared(agent)
            self._handler: Handler = self._adapted.answer
        else:
            _check_handler(agent)
            if live:
                raise ValueError("`live` names the nodes of a graph. In an `async def`, pass it to relay()")
            self._handler = agent
        self.abilities = Abilities("agent", honours)
        self.resumable = resumable

    async def plan(self, work: Work, ctx: Context) -> Plan:
        plan = await super().plan(work, ctx)
        if isinstance(work, Turn) and self._adapted:
            if work.tools and not self._adapted.takes_tools:
                if work.tool_choice and work.tool_choice.mode == "required":
                    message = (
                        f"The agent '{work.model[:256]}' calls only tools of its own. Remove 'tool_choice'."
                    )
                    raise GatewayError(message, code="unsupported_parameter", param="tool_choice")
                plan.verdicts["tools"] = "ignored"
            plan.verdicts |= self._adapted.verdicts(work, ctx)
        return plan

    def generate(self, turn: Turn, ctx: Context) -> Events:
        return ctx.call_agent(self._parts, turn)

    async def count(self, turn: Turn, ctx: Context) -> TokenCount:
        whole = replace(turn, input=await ctx.history() + turn.input)
        return TokenCount(estimate_prompt(whole), estimated=True)

    def _parts(self, ctx: Context) -> Events:
        answer = self._handler(ctx)
        return _returned(answer) if inspect.isawaitable(answer) else answer


def _names(given: Iterable[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


def _check_handler(handler: Any) -> None:
    if not callable(handler) or inspect.isclass(handler):
        advice = "Call its .compile() first" if hasattr(handler, "compile") else "Wrap it in an `async def`"
        raise TypeError(
            "an agent is an `async def`, an agent of the OpenAI Agents SDK, pydantic-ai, Google ADK or "
            f"Agent Framework, or a compiled LangGraph graph, not {type(handler).__name__}. {advice}."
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
