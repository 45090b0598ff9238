"""OpenAI's eight operations on conversations, and a list of them."""

from gateway.core.errors import GatewayError
from gateway.core.ids import new_id
from gateway.core.items import Item
from gateway.http.exchange import Exchange
from gateway.http.paging import cursors, item_list, page_of, query_of
from gateway.models import responses as wire
from gateway.protocols.responses.items import item_to_wire, items_from_wire
from gateway.protocols.wire import parse
from gateway.runtime.inputs import give_ids, refuse_instructions_from_a_token, resolve_references
from gateway.store.conversations import Conversations, StoredConversation


async def create(exchange: Exchange) -> None:
    request, unknown = await exchange.translate(
        parse, await exchange.json_body() or b"{}", wire.CreateConversation
    )
    exchange.refuse_unknown_fields(unknown)
    items = await _items(exchange, request.items or [])
    await _send(exchange, await _store(exchange).create(exchange.tenant, request.metadata or {}, items))


async def list_conversations(exchange: Exchange) -> None:
    page = page_of(exchange)
    found = await _store(exchange).listed(exchange.tenant, page.after, page.limit + 1, page.ascending)
    shown = [
        wire.ListedConversation(
            id=each.id, created_at=int(each.created_at), metadata=each.metadata, active_response_id=running
        )
        for each, running in found[: page.limit]
    ]
    await exchange.json(wire.ConversationList(data=shown, has_more=len(found) > page.limit, **cursors(shown)))


async def get(exchange: Exchange) -> None:
    await _send(exchange, await _store(exchange).get(exchange.tenant, exchange.path["id"]))


async def update(exchange: Exchange) -> None:
    body = await exchange.json_body()
    request, unknown = await exchange.translate(parse, body, wire.UpdateConversation)
    exchange.refuse_unknown_fields(unknown)
    if request.metadata is None and b'"metadata"' not in body:  # null clears it; absence is a slip
        raise GatewayError("'metadata' is required.", param="metadata")
    await _send(
        exchange, await _store(exchange).update(exchange.tenant, exchange.path["id"], request.metadata or {})
    )


async def delete(exchange: Exchange) -> None:
    await _store(exchange).delete(exchange.tenant, exchange.path["id"])
    await exchange.json(wire.DeletedConversation(id=exchange.path["id"]))


async def add_items(exchange: Exchange) -> None:
    request, unknown = await exchange.parse(wire.CreateConversationItems)
    exchange.refuse_unknown_fields(unknown)
    added = await _store(exchange).add(
        exchange.tenant, exchange.path["id"], await _items(exchange, request.items)
    )
    await exchange.json(item_list(added, len(added)))


async def list_items(exchange: Exchange) -> None:
    page = page_of(exchange)
    items = await _store(exchange).page(
        exchange.tenant, exchange.path["id"], page.after, page.limit + 1, page.ascending
    )
    await exchange.json(item_list(items, page.limit))


async def get_item(exchange: Exchange) -> None:
    query_of(exchange)
    item = await _store(exchange).item(exchange.tenant, exchange.path["id"], exchange.path["item"])
    await exchange.json(item_to_wire(item))


async def delete_item(exchange: Exchange) -> None:
    path = exchange.path
    await _send(exchange, await _store(exchange).delete_item(exchange.tenant, path["id"], path["item"]))


def _store(exchange: Exchange) -> Conversations:
    return exchange.runtime.store.conversations


async def _items(exchange: Exchange, sent: list[wire.Item]) -> list[Item]:
    items = await resolve_references(exchange.runtime, exchange.tenant, items_from_wire(sent), "items")
    refuse_instructions_from_a_token(exchange.user, items)
    give_ids(items, new_id, "items")
    return items


async def _send(exchange: Exchange, conversation: StoredConversation) -> None:
    created_at = int(conversation.created_at)
    await exchange.json(
        wire.Conversation(id=conversation.id, created_at=created_at, metadata=conversation.metadata)
    )
