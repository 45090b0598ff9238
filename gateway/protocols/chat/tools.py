"""Tool definitions and calls, between the wire and the core."""

from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.items import Tool, ToolCall
from gateway.core.turn import ToolChoice
from gateway.models import chat as wire
from gateway.protocols.choices import PROTOCOL
from gateway.protocols.tool_names import flat_name
from gateway.protocols.wire import with_native


def tool_from_wire(tool: wire.Tool | wire.Function | dict[str, Any]) -> Tool:
    if isinstance(tool, dict):
        return Tool(tool["type"], kind="server", native={PROTOCOL: tool})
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


def tool_to_wire(flat: Tool, has_custom: bool) -> Any:
    if flat.kind == "server":
        return flat.native_to(PROTOCOL)
    return with_native(PROTOCOL, _definition(flat, has_custom), flat)


def _definition(flat: Tool, has_custom: bool) -> wire.Tool:
    if flat.kind == "custom" and has_custom:
        format = wire.GrammarFormat(grammar=wire.Grammar(**flat.grammar)) if flat.grammar else None
        return wire.CustomTool(
            custom=wire.Custom(name=flat.name, description=flat.description or None, format=format)
        )
    function = wire.Function(
        name=flat.name, description=flat.description, parameters=flat.parameters, strict=flat.strict
    )
    return wire.FunctionTool(function=function)


def choice_to_wire(choice: ToolChoice, chosen: list[Tool] | None, has_custom: bool) -> Any:
    if chosen is None:
        return choice.mode
    listed = []
    for tool in chosen:
        kind = "custom" if tool.kind == "custom" and has_custom else "function"
        listed.append({"type": kind, kind: {"name": tool.name}})
    if choice.named:
        return listed[0]
    return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": listed}}


def call_to_wire(call: ToolCall) -> Any:
    name, id = flat_name(call), call.call_id
    struct: wire.ToolCall
    if call.kind == "custom":
        struct = wire.CustomToolCall(id=id, custom=wire.CustomCall(name=name, input=call.arguments))
    else:
        struct = wire.FunctionToolCall(id=id, function=wire.FunctionCall(name=name, arguments=call.arguments))
    return with_native(PROTOCOL, struct, call)
