"""The wrapper that runs a model's tools. All that can be refused is refused before any tool runs."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from gateway.core.backend import Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.items import Item, Opaque
from gateway.core.questions import APPROVAL_REQUEST, APPROVAL_RESPONSE
from gateway.core.turn import Turn, Work
from gateway.fields.resolver import invalid
from gateway.pipeline.tools import approvals, offer
from gateway.pipeline.tools.connections import MCPConnections
from gateway.pipeline.tools.offer import PROTOCOL, mcp_fields
from gateway.pipeline.tools.rounds import Granted, Rounds
from gateway.pipeline.tools.runnable import Runnable
from gateway.pipeline.tools.toolbox import Toolbox
from gateway.pipeline.tools.transcript import spelled_out

LISTING = "mcp_list_tools"


class ToolLoop(Wrapper):
    def __init__(self, inner: Planner, toolbox: Toolbox, connections: MCPConnections, max_chars: int) -> None:
        super().__init__(inner)
        self._toolbox = toolbox
        self._connections = connections
        self._max_chars = max_chars
        # Whether the backend may be given a client's own MCP servers.
        self._forwards = self.abilities.named_resources and self.abilities.kind == "upstream"

    async def plan(self, work: Work, ctx: Context) -> Plan:
        if not isinstance(work, Turn) or work.prompt is not None:
            return await self.inner.plan(work, ctx)
        if work.n > 1:
            message = (
                f"The model '{work.model[:256]}' runs tools, and would for each choice. Ask for one choice."
            )
            raise GatewayError(message, code="unsupported_parameter", param="n")
        toolbox = self._toolbox
        named, clients = offer.named_servers(work, toolbox, self._forwards)
        tools = [*toolbox.functions.values(), *await offer.server_tools(toolbox, self._connections, named)]
        rounds = self._rounds(replace(work, tools=clients, other=dict(work.other)), tools, named, ctx)
        verdicts = _limit_calls(rounds) | _server_verdicts(named.values())
        await self._read_approvals(rounds, tools, ctx)
        if work.protocol == PROTOCOL:
            listed = {mcp_fields(item, LISTING).get("server_label") for item in work.input}
            rounds.listings = [_listing(label, tools) for label in toolbox.servers if label not in listed]
        first = await self.inner.plan(rounds.next_turn(), ctx)
        return Plan(
            first.work, lambda _, ctx: ctx.with_questions(rounds.events(ctx)), first.verdicts | verdicts
        )

    def _rounds(self, turn: Turn, tools: list[Runnable], named: Collection[str], ctx: Context) -> Rounds:
        """`turn` has only the client's own tools, and `named` are the servers that the client named."""
        offered = offer.by_offered_name(tools, turn.tools)
        choice = turn.tool_choice = offer.resolved_choice(turn, offered, named)
        # A client that requires a call among its own tools is waiting for one, whatever else runs first.
        chosen = (choice.names or ()) if choice else ()
        return Rounds(
            backend=self.inner,
            max_chars=self._max_chars,
            turn=turn,
            offered=offered,
            calls_left=self._toolbox.max_calls,
            # Its client then sends back all that the loop needs to go on, so no pause has to be stored.
            seals_approvals=turn.protocol == PROTOCOL and not ctx.depth,
            client_keeps_runs=turn.protocol == PROTOCOL or ctx.depth > 0,
            meets_required={
                name
                for name, tool in offered.items()
                if not turn.tools or name in chosen or tool.label in named
            },
        )

    async def _read_approvals(self, rounds: Rounds, tools: list[Runnable], ctx: Context) -> None:
        turn = rounds.turn
        state = approvals.Approvals(turn.input)
        granted = state.granted(self._toolbox.labels, others_exist=self._forwards or ctx.depth > 0)
        rounds.granted = [await _verified(ctx, tools, id, request) for id, request in granted.items()]
        if len(granted) > rounds.calls_left:
            why = f"{len(granted)} calls are approved, and the limit is {rounds.calls_left}."
            raise invalid("max_tool_calls", why)
        turn.input = spelled_out(_for_model(turn.input, self._toolbox, state, granted), rounds.name_of)


def _limit_calls(rounds: Rounds) -> dict[str, str]:
    """Apply the client's own limit. Returns its verdict."""
    turn = rounds.turn
    if (limit := turn.other.get("max_tool_calls")) is None:
        return {}
    rounds.calls_left = min(rounds.calls_left, limit)
    if not any(tool.kind == "server" for tool in turn.tools):  # a vendor's own tools need it too
        del turn.other["max_tool_calls"]
    return {"max_tool_calls": "enforced"}


def _server_verdicts(servers: Collection[dict[str, Any]]) -> dict[str, str]:
    hints = ("server_description", "defer_loading", "allowed_callers")
    ignored = {f"tools.mcp.{hint}": "ignored" for fields in servers for hint in hints if fields.get(hint)}
    return {"tools.mcp": "enforced", **ignored} if servers else {}


async def _verified(ctx: Context, tools: list[Runnable], id: str, request: dict[str, Any]) -> Granted:
    for tool in tools:
        if (tool.label, tool.definition.name) == (request["server_label"], request["name"]):
            await approvals.verify(ctx.sealer, ctx.tenant, tool, id, request["arguments"])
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
        about = state.requests.get(fields["approval_request_id"], {}) if kind == APPROVAL_RESPONSE else fields
        if about.get("server_label") not in toolbox.labels:
            kept.append(item)
        elif kind == APPROVAL_REQUEST and id not in granted and id not in state.carried_out:
            kept.append(state.stand_in(id, fields))
    return kept


def _listing(label: str, tools: list[Runnable]) -> Opaque:
    definitions = [tool.definition for tool in tools if tool.label == label]
    listed = [
        {"name": d.name, "description": d.description, "input_schema": d.parameters} for d in definitions
    ]
    return Opaque(native={PROTOCOL: {"type": LISTING, "server_label": label, "tools": listed}})
