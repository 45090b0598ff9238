"""A request's query, and the pages of a list."""

from collections.abc import Sequence
from typing import Any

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


def limit_of(query: QueryParams, default: int, most: int) -> int:
    if not 1 <= (limit := integer(query, "limit", default)) <= most:
        raise GatewayError(f"'limit' must be from 1 to {most}.", param="limit")
    return limit


def page_of(exchange: Exchange, *filters: str, default_limit: int = 20, max_limit: int = MAX_LIMIT) -> Page:
    query = query_of(exchange, "after", "limit", "order", *filters)
    limit, order = limit_of(query, default_limit, max_limit), query.get("order", "desc")
    if order not in ("asc", "desc"):
        raise GatewayError("'order' must be asc or desc.", param="order")
    if "before" in query:
        raise GatewayError("'before' is not supported. Use 'after' with the other 'order'.", param="before")
    return Page(query.get("after"), limit, order == "asc")


def item_list(items: Sequence[Item], limit: int) -> wire.ItemList:
    """Give it one item more than `limit`, if there is one."""
    shown = items[:limit]
    data = [item_to_wire(item) for item in shown if is_representable(item)]
    return wire.ItemList(data=data, has_more=len(items) > limit, **cursors(shown))


def cursors(shown: Sequence[Any]) -> dict[str, Any]:
    """The fields from which a client asks for the pages before and after this one."""
    return {"first_id": shown[0].id if shown else None, "last_id": shown[-1].id if shown else None}
