"""Creating a response, counting its input, and compacting."""

import hashlib
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.ids import new_id
from gateway.core.turn import Turn
from gateway.http import answering, foundry
from gateway.http.exchange import Exchange
from gateway.http.host import Host
from gateway.http.sse import EventStream, relay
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
from gateway.store.idempotency import Idempotency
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
    order, keeping = make_order(exchange.host, exchange.tenant, exchange.headers, request, extra)
    if key := exchange.headers.get("idempotency-key"):
        keeping.idempotency = _idempotency(key, body, keeping)
    del body
    if session := keeping.shell.get("agent_session_id"):
        exchange.answer_headers.append((b"x-agent-session-id", session.encode()))
    encoder = encoding.ResponsesEncoder(keeping.shell)
    try:
        run = await answering.start(exchange, order, encoder)
    except Repeat as repeat:
        return await _repeat(exchange, repeat.id, bool(request.stream))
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


def _idempotency(key: str, body: bytes, keeping: Keeping) -> Idempotency:
    if not (keeping.store or keeping.background):
        message = "An Idempotency-Key needs a stored response to repeat. Remove the header, or store:false."
        raise GatewayError(message, param="store")
    # Hashed in one spelling, so that a retry may order its keys anew.
    canonical = msgspec.json.encode(msgspec.json.decode(body.decode("utf-8-sig")), order="sorted")
    return Idempotency(hashlib.sha256(key.encode()).hexdigest(), hashlib.sha256(canonical).hexdigest())


async def _repeat(exchange: Exchange, id: str, streamed: bool) -> None:
    stored, tenant = exchange.host.stored, exchange.tenant
    exchange.visit.response_id = id
    exchange.answer_headers.append((b"idempotent-replayed", b"true"))
    record = await stored.find(tenant, id)
    if record.replayable:
        return await relay(exchange, stored.follow(tenant, id, 0))
    if not record.background:
        record = await exchange.while_connected(stored.ended(tenant, id))
    if not streamed:
        return await exchange.json(encoding.response(record.shell, record.outcome))
    with EventStream(exchange) as stream:
        await stream.write(encoding.as_stream(record.shell, record.outcome), last=True)
