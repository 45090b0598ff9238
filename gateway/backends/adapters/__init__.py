"""Other frameworks' agents as handlers. A framework is imported only once one of its objects shows up.

An adapter is a module with these functions:

- `check(agent, honours)` raises if the agent cannot be served so.
- `relay(agent, ctx, honours, options)` answers a turn. `honours` names the settings to hand on, and
  `options` go to the framework's own call.

It may also have these:

- `check_shared(agent)` raises if the agent, which is being registered, cannot serve more than one turn.
- `takes_tools(agent)` says whether `relay` offers the client's tools to the agent. By default it does not.
- `verdicts(agent, turn, ctx)` gives verdicts by wire name before the first byte, or raises a refusal.
- `check_live(agent, live)` raises if the agent has no such parts. `relay` gets them as the option `live`.
"""

from collections.abc import Collection
from contextlib import aclosing
from importlib import import_module
from types import ModuleType
from typing import Any

from gateway.backends.adapters.model_errors import model_error
from gateway.core.context import Context
from gateway.core.events import Events
from gateway.core.turn import Turn

# An adapter's module, by the package and name of the class that it serves.
_ADAPTERS = {
    ("agents", "Agent"): "openai_agents",
    ("pydantic_ai", "AbstractAgent"): "pydantic_ai",
    ("langgraph", "Pregel"): "langgraph",
    ("google", "BaseNode"): "adk",
    ("google", "App"): "adk",
    ("agent_framework", "BaseAgent"): "agent_framework",
    ("agent_framework", "Workflow"): "agent_framework",
}


class AdaptedAgent:
    """A framework's agent, with its adapter."""

    def __init__(
        self, adapter: ModuleType, agent: Any, honours: Collection[str], options: dict[str, Any]
    ) -> None:
        adapter.check(agent, honours)
        if "live" in options:
            if not hasattr(adapter, "check_live"):
                raise ValueError("`live` names the nodes of a graph, and this agent has none")
            adapter.check_live(agent, options["live"])
        self.takes_tools: bool = "tools" in honours or (
            hasattr(adapter, "takes_tools") and adapter.takes_tools(agent)
        )
        self._adapter = adapter
        self._agent = agent
        self._honours = honours
        self._options = options

    def verdicts(self, turn: Turn, ctx: Context) -> dict[str, str]:
        return self._adapter.verdicts(self._agent, turn, ctx) if hasattr(self._adapter, "verdicts") else {}

    async def answer(self, ctx: Context) -> Events:
        try:
            events = self._adapter.relay(self._agent, ctx, self._honours, dict(self._options))
            with ctx.holding_tool_runs():
                async with aclosing(events):
                    async for event in events:
                        yield event
        except Exception as error:
            if public := model_error(error):
                raise public from error
            raise


def adapter_for(agent: object) -> ModuleType | None:
    for kind in type(agent).__mro__:
        if module := _ADAPTERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return import_module(f"{__name__}.{module}")
    return None


def relay(agent: object, ctx: Context, **options: Any) -> Events:
    """Run a framework's agent on this turn, from an agent of your own. `options` go to the framework."""
    adapter = adapter_for(agent)
    if adapter is None:
        raise TypeError(f"relay() takes another framework's agent, not {type(agent).__name__}")
    events = AdaptedAgent(adapter, agent, (), options).answer(ctx)
    ctx.close_at_end(events)
    return events
