"""From an order to the choices that answer it: input opened, history joined, fields judged."""

from collections.abc import Awaitable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.backend import Backend, TokenCount
from gateway.core.errors import GatewayError
from gateway.core.events import Events
from gateway.core.items import Item
from gateway.core.turn import MAX_CHOICES, Turn
from gateway.fields import Ruling, enforce, judge
from gateway.runtime.compaction import sealed_summary, summary_turn
from gateway.runtime.context import Context
from gateway.runtime.history import History
from gateway.runtime.inputs import all_tools, last_turn_start, unsealed
from gateway.runtime.models import Served
from gateway.runtime.order import Order
from gateway.runtime.services import Services

if TYPE_CHECKING:
    from gateway.tools.loop import Loop
    from gateway.tools.toolbox import Toolbox


class Choice(Struct):
    ctx: Context
    backend: Backend
    ruling: Ruling[Turn]
    order: Order
    kept: Sequence[Item] = ()  # a resumed run's output so far
    loop: "Loop | None" = None  # with tools that the gateway runs

    def events(self) -> Events:
        ctx = self.ctx
        if not self.order.generate:
            return _nothing()
        if self.loop:
            return self.loop.events(ctx)
        events = enforce(self.ruling, self._generate, ctx, ctx.request, count=self._count, earlier=self.kept)
        return sealed_summary(events, ctx, ctx.services.limits.output_chars) if self.order.compact else events

    def _generate(self, turn: Turn) -> Events:
        return self.backend.generate(turn, self.ctx)

    def _count(self, turn: Turn) -> Awaitable[TokenCount]:
        return self.backend.count(turn, self.ctx)


class Plan(Struct):
    served: Served
    kind: str  # the backend's
    turns: list[Turn]  # as asked, with their history for a model
    choices: list[Choice]
    ignored: list[str]
    verdicts: dict[str, str]


async def make_plan(
    services: Services,
    order: Order,
    history: History | None,
    parent: Context | None = None,
    toolbox: "Toolbox | None" = None,
) -> Plan:
    served = services.models.find(order.turns[0].model)
    backend, toolbox = served.backend, toolbox or served.toolbox
    _check_size(order.turns, services.limits.items)
    plan = Plan(served, backend.abilities.kind, [], [], [], {})
    earlier: Sequence[Item] = ()
    if order.keeping and order.keeping.carried:
        earlier = await unsealed(order.keeping.carried, order.tenant, services.sealer)
    for number, turn in enumerate(order.turns):
        items = await unsealed(turn.input, order.tenant, services.sealer)
        if plan.kind == "agent":
            tools = all_tools(turn.tools, [*earlier, *items])
        else:
            items = [*(await history.items() if history else ()), *earlier, *items]
            tools = all_tools(turn.tools, items)
        turn = replace(turn, input=items, tools=tools)
        plan.turns.append(turn)
        loop, verdicts = None, None
        if order.compact and plan.kind == "agent" and "compaction" not in backend.abilities.honours:
            message = f"The agent '{turn.model[:256]}' writes no summaries. Name a model to compact with."
            raise GatewayError(message, code="unsupported_parameter", param="model")
        if order.compact:
            turn = summary_turn(turn)
        elif toolbox and turn.prompt is None:
            loop = await services.models.workshop.loop(services, served, toolbox, turn, order.tenant, parent)
            turn, verdicts = loop.next_turn(), loop.verdicts
        elif turn.tools and not served.takes_tools:
            verdicts = _tools_withheld(turn)
        ruling = judge(turn, backend.abilities, services.ignore_fields)
        plan.ignored, plan.verdicts = ruling.ignored, ruling.verdicts
        if verdicts:
            plan.verdicts |= verdicts
            plan.ignored = [name for name, verdict in plan.verdicts.items() if verdict == "ignored"]

        offered, before = ruling.work, earlier
        if plan.kind == "agent" and turn.protocol != "responses":
            start = last_turn_start(offered.input)
            before, offered = offered.input[:start], replace(offered, input=offered.input[start:])
        id = f"{order.id}-{number}" if len(order.turns) > 1 else order.id
        for request in _each_choice(offered, turn.n) if turn.n > 1 else (offered,):
            ctx = Context(services, id, order.tenant, order.headers, request, before, history)
            plan.choices.append(Choice(ctx, backend, ruling, order, (), loop))
    return plan


async def plan_nested(parent: Context, turn: Turn, toolbox: "Toolbox | None") -> Plan:
    order = Order(id=parent.id, tenant=parent.tenant, headers=parent.headers, turns=[turn])
    plan = await make_plan(parent.services, order, None, parent, toolbox)
    ctx = plan.choices[0].ctx
    ctx.depth, ctx.add_usage = parent.depth + 1, parent.add_usage
    ctx.protocol, ctx.approved = parent.protocol, parent.approved
    return plan


def _each_choice(turn: Turn, n: int) -> Iterator[Turn]:
    for choice in range(n):
        # One seed for all would make the choices equal.
        yield replace(turn, n=1, choice=choice, seed=None if turn.seed is None else turn.seed + choice)


def _tools_withheld(turn: Turn) -> dict[str, str]:
    if turn.tool_choice and turn.tool_choice.mode == "required":
        message = f"The agent '{turn.model[:256]}' calls only tools of its own. Remove 'tool_choice'."
        raise GatewayError(message, code="unsupported_parameter", param="tool_choice")
    return {"tools": "ignored"}


def _check_size(turns: list[Turn], max_items: int) -> None:
    n = turns[0].n
    if len(turns) * n > MAX_CHOICES:
        message = f"{len(turns)} prompts × n={n} is {len(turns) * n} choices, and the limit is {MAX_CHOICES}."  # noqa: RUF001
        raise GatewayError(message, param="n" if len(turns) == 1 else "prompt")
    if len(turns[0].input) > max_items:
        message = f"The request has {len(turns[0].input)} items, and the limit is {max_items}."
        raise GatewayError(message, param="input" if turns[0].protocol == "responses" else "messages")


async def _nothing() -> Events:
    return
    yield
