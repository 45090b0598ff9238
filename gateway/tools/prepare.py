"""From a request to its loop. All that can be refused is refused here, before any tool runs."""

from typing import Any

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.items import Item, Opaque
from gateway.core.turn import Turn
from gateway.fields.ruling import invalid
from gateway.runtime.context import Context
from gateway.runtime.models import Served
from gateway.runtime.services import Services
from gateway.tools import approvals, offer
from gateway.tools.loop import Granted, Loop
from gateway.tools.offer import PROTOCOL, mcp_fields
from gateway.tools.runnable import Runnable
from gateway.tools.toolbox import Toolbox
from gateway.tools.transcript import spelled_out

LISTING = "mcp_list_tools"


async def prepare(
    services: Services, served: Served, toolbox: Toolbox, turn: Turn, tenant: str, parent: Context | None
) -> Loop:
    if turn.n > 1:
        message = f"The model '{turn.model[:256]}' runs tools, and would for each choice. Ask for one choice."
        raise GatewayError(message, code="unsupported_parameter", param="n")
    forwards = served.backend.abilities.named_resources and served.backend.abilities.kind == "upstream"
    named, clients = offer.named_servers(turn, toolbox, forwards)
    tools = list(toolbox.functions.values())
    if toolbox.servers:
        lasting = served.toolbox.servers if served.toolbox else ()
        tools += await offer.server_tools(toolbox, services.models.workshop.connections, lasting, named)
    speaks_mcp = (parent.protocol if parent else turn.protocol) == PROTOCOL
    offered = offer.by_offered_name(
        [tool for tool in tools if speaks_mcp or not tool.needs_approval], clients
    )

    choice = offer.resolved_choice(turn, offered, named)
    other = dict(turn.other)
    asked_limit = other.pop("max_tool_calls", None)
    loop = Loop(
        backend=served.backend,
        turn=replace(turn, tools=clients, tool_choice=choice, other=other),
        offered=offered,
        calls_left=toolbox.max_calls,
        client_keeps_runs=turn.protocol == PROTOCOL or parent is not None,
    )
    # A client that requires a call among its own tools is waiting for one, whatever else runs first.
    names = (choice.names or ()) if choice else ()
    loop.meets_required = {
        n for n, tool in offered.items() if not clients or n in names or tool.label in named
    }
    if asked_limit is not None:
        loop.calls_left = min(loop.calls_left, asked_limit)
        loop.verdicts["max_tool_calls"] = "enforced"
        if any(tool.kind == "server" for tool in clients):
            other["max_tool_calls"] = asked_limit  # a vendor's own tools need it too
    for fields in named.values():
        loop.verdicts["tools.mcp"] = "enforced"
        hints = ("server_description", "defer_loading", "allowed_callers")
        loop.verdicts |= {f"tools.mcp.{hint}": "ignored" for hint in hints if fields.get(hint)}

    state = approvals.Approvals(turn.input)
    granted = state.granted(toolbox.servers, others_exist=forwards or parent is not None)
    loop.granted = [await _verified(services, tenant, tools, id, request) for id, request in granted.items()]
    if len(granted) > loop.calls_left:
        raise invalid(
            "max_tool_calls", f"{len(granted)} calls are approved, and the limit is {loop.calls_left}."
        )
    loop.turn.input = spelled_out(_for_model(turn.input, toolbox, state, granted), loop.name_of)
    if turn.protocol == PROTOCOL:
        listed = {mcp_fields(item, LISTING).get("server_label") for item in turn.input}
        loop.listings = [_listing(label, tools) for label in toolbox.servers if label not in listed]
    return loop


async def _verified(
    services: Services, tenant: str, tools: list[Runnable], id: str, request: dict[str, Any]
) -> Granted:
    for tool in tools:
        if (tool.label, tool.definition.name) == (request["server_label"], request["name"]):
            await approvals.verify(services.sealer, tenant, tool, id, request["arguments"])
            return Granted(id, tool, request["arguments"])
    raise approvals.refused(id, "its tool is not on offer")


def _for_model(
    items: list[Item], toolbox: Toolbox, state: approvals.Approvals, granted: dict[str, Any]
) -> list[Item]:
    """Without the items that pass between the gateway and its client."""
    kept: list[Item] = []
    for item in items:
        fields = item.native_to(PROTOCOL) if type(item) is Opaque else {}
        kind, id = fields.get("type"), item.id or ""
        about = (
            state.requests.get(fields["approval_request_id"], {}) if kind == approvals.RESPONSE else fields
        )
        if about.get("server_label") not in toolbox.servers:
            kept.append(item)
        elif kind == approvals.REQUEST and id not in granted and id not in state.carried_out:
            kept.append(state.stand_in(id, fields))
    return kept


def _listing(label: str, tools: list[Runnable]) -> Opaque:
    definitions = [tool.definition for tool in tools if tool.label == label]
    listed = [
        {"name": d.name, "description": d.description, "input_schema": d.parameters} for d in definitions
    ]
    return Opaque(native={PROTOCOL: {"type": LISTING, "server_label": label, "tools": listed}})
