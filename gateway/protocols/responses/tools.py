"""Tool definitions, between the wire and the core."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.core.items import Tool
from gateway.core.turn import ToolChoice
from gateway.models import responses as wire
from gateway.protocols.wire import carried, with_native

PROTOCOL = "responses"
SEARCH_TOOL = "tool_search"

_TRANSLATED = {"name", "description", "parameters", "strict", "defer_loading", "format"}


def tools_from_wire(tools: Sequence[wire.Tool]) -> list[Tool]:
    """A namespace's members come out flat, each knowing its namespace."""
    flat = []
    for tool in tools:
        if isinstance(tool, wire.NamespaceTool):
            for member in map(_tool_from_wire, tool.tools):
                member.namespace, member.namespace_description = tool.name, tool.description
                flat.append(member)
        else:
            flat.append(_tool_from_wire(tool))
    return flat


def _tool_from_wire(tool: wire.Tool) -> Tool:
    if isinstance(tool, wire.ToolSearchTool) and tool.execution == "client":
        return Tool(SEARCH_TOOL, tool.description, tool.parameters, kind="search")
    if not isinstance(tool, (wire.FunctionTool, wire.CustomTool)):
        whole = msgspec.to_builtins(tool)
        return Tool(whole["type"], kind="server", native={PROTOCOL: whole})
    core = Tool(tool.name, tool.description, native=carried(PROTOCOL, tool, _TRANSLATED))
    core.deferred = bool(tool.defer_loading)
    if isinstance(tool, wire.FunctionTool):
        core.parameters, core.strict = tool.parameters, tool.strict
    else:
        core.kind = "custom"
        if isinstance(tool.format, wire.GrammarFormat):
            core.grammar = {"syntax": tool.format.syntax, "definition": tool.format.definition}
    return core


def tools_to_wire(tools: Sequence[Tool]) -> list[Any]:
    listed: list[Any] = []
    namespaces: dict[str, wire.NamespaceTool] = {}
    for tool in tools:
        if tool.namespace is None:
            listed.append(_tool_to_wire(tool))
            continue
        if tool.namespace not in namespaces:
            description = tool.namespace_description or ""
            namespaces[tool.namespace] = wire.NamespaceTool(
                name=tool.namespace, description=description, tools=[]
            )
            listed.append(namespaces[tool.namespace])
        namespaces[tool.namespace].tools.append(_tool_to_wire(tool))
    return listed


def _tool_to_wire(tool: Tool) -> Any:
    if tool.kind == "server":
        return tool.native_to(PROTOCOL)
    if tool.kind == "search":
        return wire.ToolSearchTool(
            execution="client", description=tool.description, parameters=tool.parameters
        )
    struct: wire.CustomTool | wire.FunctionTool
    if tool.kind == "custom":
        struct = wire.CustomTool(
            name=tool.name, format=wire.GrammarFormat(**tool.grammar) if tool.grammar else None
        )
    else:
        struct = wire.FunctionTool(name=tool.name, parameters=tool.parameters, strict=tool.strict)
    struct.description, struct.defer_loading = tool.description, tool.deferred or None
    return with_native(PROTOCOL, struct, tool)


def choice_from_wire(choice: wire.ToolChoice | None) -> ToolChoice | None:
    """A vendor's own tool goes by its type, as in `tools_from_wire`."""
    if choice is None:
        return None
    if isinstance(choice, str):
        return ToolChoice(choice)
    if isinstance(choice, wire.AllowedToolsChoice):
        chosen, tools = ToolChoice(choice.mode), choice.tools
    else:
        chosen, tools = ToolChoice("required", named=True), [msgspec.to_builtins(choice)]
    chosen.names = [_name(tool) for tool in tools]
    chosen.servers = [
        (str(tool.get("server_label")), None if tool.get("name") is None else str(tool["name"]))
        for tool in tools
        if tool.get("type") == "mcp"
    ]
    return chosen


def _name(tool: dict[str, Any]) -> str:
    return str(tool.get("name" if tool.get("type") in ("function", "custom", None) else "type"))
