"""Creating a response, counting its input, and compacting."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from gateway.core.errors import GatewayError, not_found
from gateway.core.history import instructions_in
from gateway.core.ids import new_id
from gateway.core.run_request import RunRequest, User
from gateway.http import answering, foundry, idempotency, stored
from gateway.http.exchange import BaseExchange, Exchange
from gateway.models import responses as wire
from gateway.protocols.responses.compaction import compacted
from gateway.protocols.responses.encoder import queued
from gateway.protocols.responses.front import RESPONSES
from gateway.protocols.responses.request import Create, Request, conversation_id
from gateway.protocols.wire import parse
from gateway.runtime.inputs import give_ids
from gateway.runtime.registry import ANY
from gateway.runtime.runtime import Runtime
from gateway.runtime.start import RepeatedRequest


def read_create(
    exchange: BaseExchange, headers: Mapping[str, str], body: Create, extra: dict[str, Any]
) -> RunRequest:
    is_foundry = exchange.runtime.settings.foundry
    chosen_id, parent = foundry.chosen_id(body, headers), conversation_id(body) or body.previous_response_id
    id = chosen_id or (foundry.new_response_id(parent) if is_foundry else None)
    request = RESPONSES.read(
        _with_model(exchange.runtime, exchange.user, body), extra, exchange.user, headers, id
    )
    assert request.storage
    request.storage.id_is_clients = bool(chosen_id)
    if body.model and body.agent_reference and body.model != request.turns[0].model and not is_foundry:
        request.ignored = ["model"]
    if is_foundry or chosen_id or body.agent_reference or body.agent_session_id:
        foundry.add_labels(request, body, parent)
    return request


async def create(exchange: Exchange) -> None:
    data = await exchange.json_body()
    body, extra = await exchange.translate(parse, data, wire.CreateResponse)
    has_key = "idempotency-key" in exchange.headers
    key = await exchange.translate(idempotency.read_key, exchange, body, data) if has_key else None
    del data
    vanished = None
    while True:
        request = await exchange.translate(read_create, exchange, exchange.headers, body, extra)
        assert request.storage
        request.storage.idempotency, template = key, request.storage.response_template
        encoder = RESPONSES.encoder(request)
        try:
            run = await answering.start(exchange, request, encoder)
            break
        except RepeatedRequest as repeat:
            if repeat.id == vanished:  # it was deleted, and keeps its key
                raise not_found("Response", repeat.id) from None
            if record := await idempotency.first_response(exchange, repeat.id):
                exchange.answer_headers += foundry.session_headers(record.response_template)
                return await idempotency.answer(exchange, record, bool(body.stream))
            vanished = repeat.id  # if it was refused meanwhile, the key is free
    exchange.answer_headers += foundry.session_headers(template)
    if not request.background:
        await answering.deliver(exchange, run, encoder)
    elif body.stream:
        await stored.follow(exchange, request.id, template)
    else:
        await exchange.send(queued(template))


async def input_tokens(exchange: Exchange) -> None:
    request = await _read_unstored(exchange, wire.CountInputTokens)
    await exchange.json(wire.InputTokens(input_tokens=await answering.count_tokens(exchange, request)))


async def compact(exchange: Exchange) -> None:
    request = await _read_unstored(exchange, wire.Compact)
    if not (request.turns[0].input or (request.storage and request.storage.previous_id)):
        raise GatewayError("Send the 'input' or the 'previous_response_id' to compact.", param="input")
    request.compact = True
    give_ids(request.turns[0].input, new_id)  # here, since it may refuse one
    run = await answering.start(exchange, request, None)
    kept = instructions_in(run.choices.asked[0].input)
    await answering.deliver_plain(exchange, run, partial(compacted, request.id, kept))


async def _read_unstored(exchange: Exchange, body_type: type[Request]) -> RunRequest:
    body, extra = await exchange.parse(body_type)
    body = _with_model(exchange.runtime, exchange.user, body)
    return await exchange.translate(RESPONSES.read, body, extra, exchange.user, exchange.headers)


def _with_model(runtime: Runtime, user: User, body: Request) -> Request:
    """The body, naming the model that is to answer."""
    models, is_foundry = runtime.models, runtime.settings.foundry
    reference = body.agent_reference if isinstance(body, Create) else None
    model = body.model
    if reference and models.is_public(reference.name):
        model = reference.name
    elif reference and not (models.has_only_one or is_foundry or models.is_public(ANY)):
        models.find(reference.name, user, "agent_reference")
    elif not model or (is_foundry and models.has_only_one):
        # Foundry sends the name of a deployment, which means nothing to a container with one agent.
        model = reference.name if reference and models.is_public(ANY) else models.only(user)
    return body if model == body.model else replace(body, model=model)
