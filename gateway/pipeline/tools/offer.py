"""Which of its tools a model is offered in one request, and under which names."""

import asyncio
import re
from collections.abc import Collection
from itertools import chain, count
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.items import Carrier, Tool
from gateway.core.turn import ToolChoice, Turn
from gateway.fields.resolver import invalid
from gateway.pipeline.tools.connections import MCPConnections
from gateway.pipeline.tools.runnable import Runnable
from gateway.pipeline.tools.toolbox import Toolbox

PROTOCOL = "responses"  # the one with words for MCP servers and approvals

_OPERATORS_OWN = ("server_url", "connector_id", "tunnel_id", "authorization", "headers")


class _Filter(msgspec.Struct, forbid_unknown_fields=True):
    tool_names: list[str]


class _Approvals(msgspec.Struct, forbid_unknown_fields=True):
    always: _Filter | None = None
    never: _Filter | None = None


def mcp_fields(carrier: Carrier, type: str) -> dict[str, Any]:
    """All that a Responses tool or item of this type holds. Empty for anything else."""
    fields = carrier.native_to(PROTOCOL)
    return fields if fields.get("type") == type else {}


def named_servers(turn: Turn, toolbox: Toolbox, forwards: bool) -> tuple[dict[str, Any], list[Tool]]:
    """The client's `mcp` tools by label, and its other tools. With `forwards`, the backend takes URLs."""
    named: dict[str, Any] = {}
    others = []
    for tool in turn.tools:
        fields = mcp_fields(tool, "mcp")
        label = fields.get("server_label", "")
        if not fields or (forwards and label not in toolbox.servers):
            others.append(tool)
        elif label not in toolbox.servers:
            listed = ", ".join(toolbox.servers) or "none"
            raise invalid("tools", f"this model has no MCP server '{label[:256]}'. It has: {listed}.")
        elif key := next((key for key in _OPERATORS_OWN if fields.get(key)), None):
            raise invalid("tools", f"the operator configures MCP servers. Send '{label}' without '{key}'.")
        elif named.setdefault(label, fields) is not fields:
            raise invalid("tools", f"the MCP server '{label}' is named twice.")
    return named, others


async def server_tools(
    toolbox: Toolbox, connections: MCPConnections, named: dict[str, Any]
) -> list[Runnable]:
    tools = []
    listings = [
        connections.tools_of(server, name in toolbox.attached) for name, server in toolbox.servers.items()
    ]
    for name, listed in zip(toolbox.servers, await asyncio.gather(*listings), strict=True):
        tools += _narrowed(listed, named[name]) if name in named else listed
    return tools


def _narrowed(tools: list[Runnable], fields: dict[str, Any]) -> list[Runnable]:
    """A client may hide tools and ask for approvals. It may undo nothing that the operator has set."""
    allowed = _read(fields, "allowed_tools", list[str] | _Filter | None)
    if allowed is not None:
        names = set(allowed if isinstance(allowed, list) else allowed.tool_names)
        tools = [tool for tool in tools if tool.definition.name in names]
    # As at OpenAI, a client that names a server approves each call that it has not exempted.
    wanted = _read(fields, "require_approval", str | _Approvals | None) or "always"
    if wanted == "never":
        exempt = {tool.definition.name for tool in tools}
    elif isinstance(wanted, _Approvals):
        exempt = set(wanted.never.tool_names if wanted.never else ())
        exempt -= set(wanted.always.tool_names if wanted.always else ())
    elif wanted == "always":
        exempt = set()
    else:
        raise invalid("tools", "'require_approval' is 'always', 'never' or an object.")
    for tool in tools:
        if tool.needs_approval and tool.definition.name in exempt:
            why = f"the operator requires approval for '{tool.definition.name}'. Do not exempt it."
            raise invalid("tools", why)
    return [replace(tool, needs_approval=tool.definition.name not in exempt) for tool in tools]


def _read(fields: dict[str, Any], key: str, type: Any) -> Any:
    try:
        return msgspec.convert(fields.get(key), type)
    except msgspec.ValidationError as error:
        raise invalid("tools", f"an MCP server's '{key}' selects tools by name only. {error}.") from None


def by_offered_name(tools: list[Runnable], clients: list[Tool]) -> dict[str, Runnable]:
    """Each keeps its own name, unless that is taken or a model server would refuse it."""
    taken = {tool.name for tool in clients}
    offered: dict[str, Runnable] = {}
    for tool in tools:
        name, long = tool.definition.name, f"{tool.label}_{tool.definition.name}"
        candidates = chain([name, long], (f"{long[:56]}_{number}" for number in count(2)))
        name = next(new for new in map(safe_name, candidates) if new not in taken)
        taken.add(name)
        offered[name] = tool
    return offered


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def resolved_choice(turn: Turn, offered: dict[str, Runnable], named: Collection[str]) -> ToolChoice | None:
    """The choice, with the names of a server's tools where the client named the server."""
    choice = turn.tool_choice
    if not (choice and choice.names and "mcp" in choice.names and named):
        return choice
    names = [name for name in choice.names if name != "mcp"]
    for label, wanted in choice.servers or [(label, None) for label in named]:
        found = [
            name
            for name, tool in offered.items()
            if tool.server and tool.label == label and wanted in (None, tool.definition.name)
        ]
        if not found:
            raise invalid("tool_choice", f"the MCP server '{label[:256]}' offers no such tool.")
        names += found
    return ToolChoice(choice.mode, names, named=choice.named and len(names) == 1)
