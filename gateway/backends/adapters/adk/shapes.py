# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""What can be told about an ADK agent before it runs."""

from typing import Any

from google.adk.agents import LlmAgent, LoopAgent, SequentialAgent
from google.adk.apps import App


def as_app(agent: Any) -> Any:
    return agent if isinstance(agent, App) else App(name="gateway", root_agent=agent)


def is_one_conversation(agent: Any) -> bool:
    """Whether one agent speaks at a time, and the run ends when it stops at a call for the client."""
    return (
        isinstance(agent, LlmAgent)
        and agent.mode in (None, "chat")
        and all(map(is_one_conversation, agent.sub_agents))
    )


def can_stream(agent: Any) -> bool:
    """Whether one model speaks at a time, and no code of the user's can change or drop what it says."""
    if type(agent) is LlmAgent:
        if agent.after_model_callback or agent.on_model_error_callback or agent.mode not in (None, "chat"):
            return False
        if agent.planner or agent.code_executor:  # they rewrite the model's text
            return False
    elif type(agent) not in (SequentialAgent, LoopAgent):
        return False
    return all(map(can_stream, agent.sub_agents))
