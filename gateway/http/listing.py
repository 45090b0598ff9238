"""The served models: in Anthropic's shapes for a request with its version header, else in OpenAI's."""

from gateway.core.errors import GatewayError, not_found
from gateway.http.exchange import Exchange
from gateway.http.paging import cursors, limit_of, query_of
from gateway.models import listing as wire
from gateway.runtime.registry import ANY

MAX_LIMIT = 1000

# Anthropic's value for a date that is not known. OpenAI's `created` is 0 likewise.
_EPOCH = "1970-01-01T00:00:00Z"


async def list_models(exchange: Exchange) -> None:
    exchange.abort_on_disconnect()
    names = list(filter(exchange.user.may_use, await exchange.runtime.models.names()))
    if _is_anthropic(exchange):
        return await exchange.json(_anthropic_page(exchange, names))
    query_of(exchange)
    await exchange.json(wire.ModelList(data=[_openai_model(name) for name in names]))


async def get_model(exchange: Exchange) -> None:
    name = exchange.path["id"]
    if not name:
        return await list_models(exchange)
    exchange.abort_on_disconnect()
    if not (exchange.user.may_use(name) and await _exists(name, exchange)):
        message = f"The model '{name[:256]}' does not exist."
        raise GatewayError(message, status=404, code="model_not_found", param="model")
    await exchange.json(_anthropic_model(name) if _is_anthropic(exchange) else _openai_model(name))


async def _exists(name: str, exchange: Exchange) -> bool:
    models = exchange.runtime.models
    if name in models.private_names and models.is_public(ANY):  # in the words for any name that it lacks
        return False
    entry = models.find(name, exchange.user)
    # A model server that gets every name still has only some models.
    asks_upstream = entry.name != name and entry.backend.abilities.kind == "upstream"
    return not asks_upstream or name in await models.names()


def _is_anthropic(exchange: Exchange) -> bool:
    return "anthropic-version" in exchange.headers


def _openai_model(name: str) -> wire.Model:
    return wire.Model(id=name, owned_by="gateway")


def _anthropic_model(name: str) -> wire.AnthropicModel:
    return wire.AnthropicModel(id=name, display_name=name, created_at=_EPOCH)


def _anthropic_page(exchange: Exchange, names: list[str]) -> wire.AnthropicModelList:
    query = query_of(exchange, "limit", "after_id", "before_id", "beta")
    limit = limit_of(query, 20, MAX_LIMIT)

    def position(cursor: str) -> int:
        if query[cursor] not in names:
            raise not_found("Model", query[cursor], cursor)
        return names.index(query[cursor])

    start = position("after_id") + 1 if "after_id" in query else 0
    between = names[start : position("before_id") if "before_id" in query else None]
    shown = between[-limit:] if "before_id" in query else between[:limit]
    data = [_anthropic_model(name) for name in shown]
    return wire.AnthropicModelList(data=data, has_more=len(between) > limit, **cursors(data))
