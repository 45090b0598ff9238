"""The query and the answer of an item list."""

from collections.abc import Sequence

from msgspec import Struct
from starlette.datastructures import QueryParams

from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.http.exchange import Exchange
from gateway.models import responses as wire
from gateway.protocols.responses.items import is_representable, item_to_wire

MAX_LIMIT = 100

# Whatever a stored item has of these is always sent.
_INCLUDES = ("include", "include[]")


class Page(Struct):
    after: str | None
    limit: int
    ascending: bool


def query_of(exchange: Exchange, *known: str) -> QueryParams:
    query = exchange.query
    exchange.name_ignored(name for name in query if name not in known and name not in _INCLUDES)
    return query


def integer(query: QueryParams, name: str, default: int) -> int:
    value = query.get(name)
    if value is None:
        return default
    if not (value.isascii() and value.removeprefix("-").isdecimal() and len(value) < 18):
        raise GatewayError(f"'{name}' must be an integer.", param=name)
    return int(value)


def page_of(exchange: Exchange, *filters: str, default_limit: int = 20, max_limit: int = MAX_LIMIT) -> Page:
    query = query_of(exchange, "after", "limit", "order", *filters)
    limit, order = integer(query, "limit", default_limit), query.get("order", "desc")
    if not 1 <= limit <= max_limit:
        raise GatewayError(f"'limit' must be from 1 to {max_limit}.", param="limit")
    if order not in ("asc", "desc"):
        raise GatewayError("'order' must be asc or desc.", param="order")
    if "before" in query:
        raise GatewayError("'before' is not supported. Use 'after' with the other 'order'.", param="before")
    return Page(query.get("after"), limit, order == "asc")


def item_list(items: Sequence[Item], limit: int) -> wire.ItemList:
    """Give it one item more than `limit`, if there is one."""
    shown = items[:limit]
    return wire.ItemList(
        data=[item_to_wire(item) for item in shown if is_representable(item)],
        first_id=shown[0].id if shown else None,
        last_id=shown[-1].id if shown else None,
        has_more=len(items) > limit,
    )
