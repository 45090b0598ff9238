"""The HTTP+JSON binding, and the agent's card."""

from functools import partial
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from starlette.datastructures import Headers

from gateway.core.errors import GatewayError
from gateway.http.a2a.binding import find_agent, perform, query_params
from gateway.http.exchange import Exchange
from gateway.protocols.a2a.card import agent_card
from gateway.protocols.a2a.errors import METHOD_NOT_FOUND
from gateway.protocols.wire import encode, parse

A2A_JSON = "application/a2a+json"
CARD_SECONDS = 300


async def card(exchange: Exchange) -> None:
    agent = find_agent(exchange)
    exchange.name_ignored(query_params(exchange))
    # The caller has been let in, so what it sent shows what this server asks for.
    needs_token = bool(exchange.user.key_id or "authorization" in Headers(scope=exchange.scope))
    url = f"{exchange.base_url}/a2a/{quote(agent.name)}"
    body = encode(agent_card(agent.name, agent.description, url, needs_token))
    tag = f'"{sha256(body).hexdigest()[:32]}"'
    exchange.answer_headers += [
        (b"etag", tag.encode()),
        (b"cache-control", b"private, max-age=%d" % CARD_SECONDS),
    ]
    if tag not in exchange.headers.get("if-none-match", ""):
        return await exchange.send(body)
    await exchange.send_empty(304)


async def refuse_unknown(exchange: Exchange) -> None:
    raise METHOD_NOT_FOUND.error(
        f"There is no route GET {exchange.scope['path'][:256]}."
        " An agent's card is at /a2a/NAME/.well-known/agent-card.json."
    )


async def _call(operation: str, exchange: Exchange) -> None:
    params: dict[str, Any] = query_params(exchange)
    if exchange.info.method == "POST":
        exchange.name_ignored(params)
        params, _ = await exchange.translate(parse, await exchange.json_body() or b"{}", dict[str, Any])
    if id := exchange.path.get("id"):
        if params.get("id", id) != id:
            raise GatewayError("'id' differs from the task's id in the path.", param="id")
        params["id"] = id
    # Version 1.0.0 had application/json, and later ones have a type of their own.
    is_asked_for = any(A2A_JSON in exchange.headers.get(name, "") for name in ("accept", "content-type"))
    await perform(
        exchange, operation, params, lambda result: result, A2A_JSON if is_asked_for else "application/json"
    )


send_message = partial(_call, "SendMessage")
stream_message = partial(_call, "SendStreamingMessage")
get_task = partial(_call, "GetTask")
list_tasks = partial(_call, "ListTasks")
cancel_task = partial(_call, "CancelTask")
subscribe = partial(_call, "SubscribeToTask")
push_configs = partial(_call, "GetTaskPushNotificationConfig")  # all four are refused alike
extended_card = partial(_call, "GetExtendedAgentCard")
