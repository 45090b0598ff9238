"""Creating a response, counting its input, and compacting."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from gateway.core.errors import GatewayError, not_found
from gateway.core.ids import new_id
from gateway.core.turn import Turn
from gateway.http import answering, foundry, repeats
from gateway.http.exchange import Exchange
from gateway.http.host import Host
from gateway.http.sse import relay
from gateway.models import responses as wire
from gateway.models.decode import warm
from gateway.protocols.responses import encoder as encoding
from gateway.protocols.responses.compaction import compacted
from gateway.protocols.responses.request import (
    Create,
    Request,
    conversation_id,
    response_shell,
    to_turn,
    wants_compaction,
)
from gateway.protocols.wire import parse
from gateway.runtime.compaction import retained
from gateway.runtime.inputs import give_ids
from gateway.runtime.models import ANY
from gateway.runtime.order import Keeping, Order
from gateway.runtime.runtime import Repeat
from gateway.store.records import Record


def warm_up() -> None:
    warm(wire.CreateResponse)


def encoder_for(record: Record) -> encoding.ResponsesEncoder:
    return encoding.ResponsesEncoder(record.shell)


def make_order(
    host: Host, tenant: str, headers: Mapping[str, str], request: Create, extra: dict[str, Any]
) -> tuple[Order, Keeping]:
    turn, keeping = _turn(host, request, extra), _reading(request)
    parent = keeping.conversation_id or keeping.previous_id
    generate = not isinstance(request, wire.CreateFrame) or request.generate is not False
    if request.input is None and parent is None and request.prompt is None and generate:
        raise GatewayError("'input' is required.", code="missing_required_parameter", param="input")
    id = foundry.chosen_id(request, headers)
    keeping.id_is_clients = bool(id)
    id = id or (foundry.new_response_id(parent) if host.foundry else new_id("resp"))
    keeping.store, keeping.background = request.store is not False, bool(request.background)
    keeping.created_at = time.time()
    keeping.shell = response_shell(request, id, turn.model, keeping.created_at)
    if host.foundry or keeping.id_is_clients or request.agent_reference or request.agent_session_id:
        keeping.shell |= foundry.labels(request, id, parent)
    order = Order(id=id, tenant=tenant, headers=headers, turns=[turn], keeping=keeping, generate=generate)
    order.compact = wants_compaction(request)
    return order, keeping


async def create(exchange: Exchange) -> None:
    body = await exchange.body()
    request, extra = parse(body, wire.CreateResponse)
    idempotency = repeats.idempotency(exchange, request, body)
    del body
    vanished = None
    while True:
        order, keeping = make_order(exchange.host, exchange.tenant, exchange.headers, request, extra)
        keeping.idempotency = idempotency
        encoder = encoding.ResponsesEncoder(keeping.shell)
        try:
            run = await answering.start(exchange, order, encoder)
            break
        except Repeat as repeat:
            if repeat.id == vanished:  # it was deleted, and keeps its key
                raise not_found("Response", repeat.id) from None
            if record := await repeats.first_response(exchange, repeat.id):
                _name_session(exchange, record.shell)
                return await repeats.answer(exchange, record, bool(request.stream))
            vanished = repeat.id  # if it was refused meanwhile, the key is free
    _name_session(exchange, keeping.shell)
    if not keeping.background:
        await answering.deliver(exchange, run, encoder)
    elif request.stream:
        await relay(exchange, exchange.host.stored.follow(order.tenant, order.id, 0))
    else:
        await exchange.send(encoding.queued(keeping.shell))


async def input_tokens(exchange: Exchange) -> None:
    request, extra = await exchange.parse(wire.CountInputTokens)
    tokens = await answering.count_tokens(exchange, _unstored_order(exchange, request, extra))
    await exchange.json(wire.InputTokens(input_tokens=tokens))


async def compact(exchange: Exchange) -> None:
    request, extra = await exchange.parse(wire.Compact)
    if not (request.input or request.previous_response_id):
        raise GatewayError("Send the 'input' or the 'previous_response_id' to compact.", param="input")
    order = _unstored_order(exchange, request, extra)
    order.compact = True
    give_ids(order.turns[0].input, new_id)  # here, since it may refuse one
    run = await answering.start(exchange, order, None)
    kept = retained(run.plan.turns[0].input)
    await answering.deliver_plain(exchange, run, partial(compacted, order.id, kept))


def _turn(host: Host, request: Request, extra: dict[str, Any]) -> Turn:
    turn = to_turn(request, extra)
    models = host.services.models
    # Foundry sends the name of a deployment, which means nothing to a container with one agent.
    if not turn.model or (host.foundry and len(models.served) == 1 and ANY not in models.served):
        turn.model = models.only()
    return turn


def _reading(request: Request) -> Keeping:
    return Keeping(previous_id=request.previous_response_id, conversation_id=conversation_id(request))


def _unstored_order(exchange: Exchange, request: Request, extra: dict[str, Any]) -> Order:
    order = answering.order_for(exchange, new_id("resp"), [_turn(exchange.host, request, extra)])
    order.keeping = _reading(request)
    return order


def _name_session(exchange: Exchange, shell: encoding.Shell) -> None:
    if session := shell.get("agent_session_id"):
        exchange.answer_headers.append((b"x-agent-session-id", session.encode()))
