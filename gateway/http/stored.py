"""Reading, following, cancelling and deleting a stored response."""

from collections import Counter

from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.http.exchange import Exchange
from gateway.http.paging import integer, item_list, page_of, query_of
from gateway.http.sse import relay
from gateway.models import responses as wire
from gateway.protocols.responses.encoder import response


async def get(exchange: Exchange) -> None:
    stored, tenant, id = exchange.host.stored, exchange.tenant, exchange.path["id"]
    query = query_of(exchange, "stream", "starting_after")
    stream = query.get("stream", "false").lower()
    if stream not in ("true", "false"):
        raise GatewayError("'stream' must be true or false.", param="stream")
    after = integer(query, "starting_after", -1)
    if stream == "false":
        if "starting_after" in query:
            raise GatewayError("'starting_after' needs stream=true.", param="starting_after")
        record = await stored.get(tenant, id)
        return await exchange.json(response(record.shell, record.outcome))
    if not (await stored.find(tenant, id)).replayable:
        message = (
            "Only a response that was created with background:true and stream:true can be streamed again."
        )
        raise GatewayError(message, param="stream")
    await relay(exchange, stored.follow(tenant, id, max(after + 1, 0)))


async def cancel(exchange: Exchange) -> None:
    record = await exchange.while_connected(exchange.host.stored.cancel(exchange.tenant, exchange.path["id"]))
    await exchange.json(response(record.shell, record.outcome))


async def delete(exchange: Exchange) -> None:
    await exchange.host.stored.delete(exchange.tenant, exchange.path["id"])
    await exchange.json(wire.DeletedResponse(id=exchange.path["id"]))


async def input_items(exchange: Exchange) -> None:
    page = page_of(exchange)
    items = await exchange.host.stored.input_items(exchange.tenant, exchange.path["id"])
    _tell_repeats_apart(items)
    if not page.ascending:
        items.reverse()
    if page.after is not None:
        ids = [item.id for item in items]
        if page.after not in ids:
            raise GatewayError("'after' is not one of this response's input items.", param="after")
        items = items[ids.index(page.after) + 1 :]
    await exchange.json(item_list(items, page.limit))


def _tell_repeats_apart(items: list[Item]) -> None:
    """A chain can hold an item twice, and a cursor must name one place."""
    seen: Counter[str | None] = Counter()
    for item in items:
        seen[item.id] += 1
        if seen[item.id] > 1:
            item.id = f"{item.id}~{seen[item.id]}"
