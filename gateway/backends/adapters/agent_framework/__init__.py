# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""An agent of Microsoft's Agent Framework."""

from collections.abc import Collection
from typing import Any

from agent_framework import Agent, WorkflowAgent

from gateway.backends.adapters import common
from gateway.backends.adapters.agent_framework.run import AgentFrameworkRun
from gateway.backends.adapters.sessions import session_verdicts
from gateway.core.context import Context
from gateway.core.events import Events
from gateway.core.turn import Turn

_SETTINGS = {name: name for name in ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")}


def check(agent: Any, honours: Collection[str]) -> None:
    if isinstance(agent, WorkflowAgent):
        raise TypeError(
            "a workflow keeps its state in itself, so all conversations would share it. "
            "Build and run it in an `async def`, once for each turn"
        )
    common.check_honours(honours, _SETTINGS if isinstance(agent, Agent) else ())


def takes_tools(agent: Any) -> bool:
    return isinstance(agent, Agent)


def verdicts(agent: Any, turn: Turn, ctx: Context) -> dict[str, str]:
    return session_verdicts(turn, ctx)


def relay(agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    settings = common.model_settings(ctx.request, honours, _SETTINGS)
    return AgentFrameworkRun(agent, ctx, settings, options).events()
