"""Which of the client's tools a framework's agent is offered."""

from collections.abc import Collection, Iterable

from gateway.core.errors import GatewayError
from gateway.core.items import Tool
from gateway.core.turn import Turn

NO_PARAMETERS = {"type": "object", "properties": {}}


def offered(turn: Turn) -> dict[str, Tool]:
    """By name. Frameworks have a form for plain functions only."""
    choice = turn.tool_choice
    if choice and choice.mode == "none":
        return {}
    return {tool.name: tool for tool in turn.tools if _is_plain(tool) and _is_allowed(tool, turn)}


def is_forced(turn: Turn) -> bool:
    return bool(turn.tool_choice and turn.tool_choice.mode == "required")


def verdicts(turn: Turn) -> dict[str, str]:
    if is_forced(turn) and not offered(turn):
        raise GatewayError(
            "This agent can be made to call only a function of yours. Remove 'tool_choice'.",
            code="unsupported_parameter",
            param="tool_choice",
        )
    return {} if all(map(_is_plain, turn.tools)) else {"tools": "ignored"}


def check_names(client_names: Collection[str], own_names: Iterable[str]) -> None:
    for name in own_names:
        if name in client_names:
            raise GatewayError(
                f"The agent has a tool of its own named '{name}'. Rename yours.", param="tools"
            )


def _is_plain(tool: Tool) -> bool:
    return tool.kind == "function" and tool.namespace is None


def _is_allowed(tool: Tool, turn: Turn) -> bool:
    return not (turn.tool_choice and turn.tool_choice.names) or tool.name in turn.tool_choice.names
