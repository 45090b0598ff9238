# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""An agent or a workflow of Microsoft's Agent Framework."""

from collections.abc import Collection
from typing import Any

from agent_framework import Agent, FunctionalWorkflowAgent, InMemoryHistoryProvider, Workflow, WorkflowAgent

from gateway.backends.adapters import common
from gateway.backends.adapters.agent_framework.copies import check_copyable
from gateway.backends.adapters.agent_framework.run import AgentFrameworkRun
from gateway.backends.adapters.agent_framework.workflow import WorkflowRun, check_input
from gateway.backends.adapters.sessions import session_verdicts
from gateway.core.context import Context
from gateway.core.events import Events
from gateway.core.turn import Turn

_SETTINGS = {name: name for name in ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")}


def check(agent: Any, honours: Collection[str]) -> None:
    if isinstance(agent, FunctionalWorkflowAgent):
        raise TypeError(
            "a functional workflow keeps its state in itself, so all conversations would share it. "
            "Build and run it in an `async def`, once for each turn"
        )
    if workflow := _workflow_of(agent):
        check_input(workflow)
        if any(type(each) is not InMemoryHistoryProvider for each in getattr(agent, "context_providers", ())):
            raise TypeError("a workflow's context providers are not run: give them to the agents inside it")
    common.check_honours(honours, _SETTINGS if isinstance(agent, Agent) else ())


def check_shared(agent: Any) -> None:
    if workflow := _workflow_of(agent):
        check_copyable(workflow)


def takes_tools(agent: Any) -> bool:
    return isinstance(agent, Agent)


def verdicts(agent: Any, turn: Turn, ctx: Context) -> dict[str, str]:
    return session_verdicts(turn, ctx)


def relay(agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    if workflow := _workflow_of(agent):
        return WorkflowRun(workflow, ctx, options).events()
    settings = common.model_settings(ctx.request, honours, _SETTINGS)
    return AgentFrameworkRun(agent, ctx, settings, options).events()


def _workflow_of(agent: Any) -> Any:
    return (
        agent.workflow if isinstance(agent, WorkflowAgent) else agent if isinstance(agent, Workflow) else None
    )
