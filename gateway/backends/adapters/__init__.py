"""Other frameworks' agents as handlers. A framework is imported only once one of its objects shows up."""

from collections.abc import Collection
from importlib import import_module
from typing import Any, Protocol, cast

from gateway.core.context import Context
from gateway.core.events import Events

# An adapter's module, by the package and name of the class that it serves.
_ADAPTERS = {
    ("agents", "Agent"): "openai_agents",
    ("pydantic_ai", "AbstractAgent"): "pydantic_ai",
    ("langgraph", "Pregel"): "langgraph",
}


class Adapter(Protocol):
    def check(self, agent: Any, honours: Collection[str]) -> None:
        """Raise if it cannot be served so."""

    def relay(self, agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
        """`honours` names the request's settings to hand on. `options` go to the framework's own call."""


def adapter_for(agent: object) -> Adapter | None:
    for kind in type(agent).__mro__:
        if module := _ADAPTERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return cast(Adapter, import_module(f"{__name__}.{module}"))
    return None


def relay(agent: object, ctx: Context, **options: Any) -> Events:
    """Run a framework's agent on this turn, from an agent of your own. `options` go to the framework."""
    adapter = adapter_for(agent)
    if adapter is None:
        raise TypeError(f"relay() takes another framework's agent, not {type(agent).__name__}")
    adapter.check(agent, ())
    events = adapter.relay(agent, ctx, (), options)
    ctx.close_at_end(events)
    return events
