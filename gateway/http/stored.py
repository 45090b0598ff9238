"""Reading, following, cancelling and deleting a stored response."""

from typing import Any

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange
from gateway.http.paging import integer, item_list, page_of, query_of
from gateway.http.sse import relay
from gateway.models import responses as wire
from gateway.protocols.responses.encoder import ResponsesEncoder, response
from gateway.runtime.stored import StoredResponse


async def get(exchange: Exchange) -> None:
    query = query_of(exchange, "stream", "starting_after")
    stream = query.get("stream", "false").lower()
    if stream not in ("true", "false"):
        raise GatewayError("'stream' must be true or false.", param="stream")
    after = integer(query, "starting_after", -1)
    if stream == "false":
        if "starting_after" in query:
            raise GatewayError("'starting_after' needs stream=true.", param="starting_after")
        record = await _stored(exchange).get()
        return await exchange.json(response(record.response_template, record.outcome))
    if not (record := await _stored(exchange).find()).replayable:
        message = (
            "Only a response that was created with background:true and stream:true can be streamed again."
        )
        raise GatewayError(message, param="stream")
    await follow(exchange, record.id, record.response_template, max(after + 1, 0))


async def follow(exchange: Exchange, id: str, template: dict[str, Any], skip: int = 0) -> None:
    stored = StoredResponse(exchange.runtime, exchange.tenant, id)
    await relay(exchange, stored.follow(ResponsesEncoder(template), skip))


async def cancel(exchange: Exchange) -> None:
    exchange.abort_on_disconnect()
    record = await _stored(exchange).cancel()
    await exchange.json(response(record.response_template, record.outcome))


async def delete(exchange: Exchange) -> None:
    await _stored(exchange).delete()
    await exchange.json(wire.DeletedResponse(id=exchange.path["id"]))


async def input_items(exchange: Exchange) -> None:
    page = page_of(exchange)
    record = await _stored(exchange).get()
    items = await exchange.runtime.store.responses.input_items(
        record.tenant, record.id, page.after, page.limit + 1, page.ascending
    )
    await exchange.json(item_list(items, page.limit))


def _stored(exchange: Exchange) -> StoredResponse:
    return StoredResponse(exchange.runtime, exchange.tenant, exchange.path["id"])
