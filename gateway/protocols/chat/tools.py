"""Tool definitions and calls, between the wire and the core."""

from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.items import Tool, ToolCall
from gateway.core.turn import ToolChoice
from gateway.models import chat as wire


def tool_from_wire(tool: wire.Tool | wire.Function) -> Tool:
    if isinstance(tool, wire.CustomTool):
        core = Tool(tool.custom.name, tool.custom.description, kind="custom")
        if isinstance(format := tool.custom.format, wire.GrammarFormat):
            core.grammar = {"syntax": format.grammar.syntax, "definition": format.grammar.definition}
        return core
    function = tool if isinstance(tool, wire.Function) else tool.function
    return Tool(function.name, function.description, function.parameters, function.strict)


def choice_from_wire(choice: wire.ToolChoice | wire.Named | None) -> ToolChoice | None:
    match choice:
        case None:
            return None
        case str():
            return ToolChoice(choice)
        case wire.AllowedToolsChoice(allowed_tools=allowed):
            return ToolChoice(allowed.mode, [_allowed_name(tool) for tool in allowed.tools])
        case wire.FunctionChoice(function=named) | wire.CustomChoice(custom=named) | (wire.Named() as named):
            return ToolChoice("required", [named.name], named=True)


def _allowed_name(tool: dict[str, Any]) -> str:
    match tool:
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return name
    message = 'Each allowed tool must look like {"type": "function", "function": {"name": "..."}}.'
    raise GatewayError(message, param="tool_choice.allowed_tools.tools")


def call_from_wire(call: wire.ToolCall) -> ToolCall:
    if isinstance(call, wire.CustomToolCall):
        return ToolCall(call.custom.name, call.custom.input, call.id, "custom")
    return ToolCall(call.function.name, call.function.arguments or "{}", call.id)


def flat_name(tool: Tool | ToolCall) -> str:
    """Chat has no namespaces."""
    return f"{tool.namespace}__{tool.name}" if tool.namespace else tool.name


def call_to_wire(call: ToolCall) -> wire.ToolCall:
    name = flat_name(call)
    if call.kind == "custom":
        return wire.CustomToolCall(id=call.call_id, custom=wire.CustomCall(name=name, input=call.arguments))
    return wire.FunctionToolCall(
        id=call.call_id, function=wire.FunctionCall(name=name, arguments=call.arguments)
    )
