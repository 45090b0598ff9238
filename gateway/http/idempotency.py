"""`Idempotency-Key`: a create that repeats one gets the first response."""

import hashlib

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.run_request import Idempotency
from gateway.http.exchange import Exchange
from gateway.http.sse import EventStream
from gateway.http.stored import follow
from gateway.models import responses as wire
from gateway.protocols.responses.encoder import as_stream, response
from gateway.runtime.stored import StoredResponse
from gateway.store.records import Record


def read_key(exchange: Exchange, request: wire.CreateResponse, body: bytes) -> Idempotency | None:
    if not (key := exchange.headers.get("idempotency-key")):
        return None
    if request.store is False and not request.background:
        message = "An Idempotency-Key needs a stored response to repeat. Remove the header, or store:false."
        raise GatewayError(message, param="store")
    # Hashed in one spelling, so that a retry may order its keys anew.
    canonical = msgspec.json.encode(msgspec.json.decode(body.decode("utf-8-sig")), order="sorted")
    return Idempotency(hashlib.sha256(key.encode()).hexdigest(), hashlib.sha256(canonical).hexdigest())


async def first_response(exchange: Exchange, id: str) -> Record | None:
    """A foreground one is awaited. None if it has gone."""
    stored = StoredResponse(exchange.runtime, exchange.tenant, id)
    exchange.abort_on_disconnect()
    try:
        record = await stored.find()
        return record if record.background else await stored.ended()
    except GatewayError as error:
        if error.status == 404:
            return None
        raise


async def answer(exchange: Exchange, record: Record, streamed: bool) -> None:
    exchange.info.response_id = record.id
    exchange.answer_headers.append((b"idempotent-replayed", b"true"))
    if record.replayable:
        return await follow(exchange, record.id, record.response_template)
    if not streamed:
        return await exchange.json(response(record.response_template, record.outcome))
    with EventStream(exchange) as stream:
        await stream.write(as_stream(record.response_template, record.outcome), last=True)
