"""The endpoint `/mcp`: which revision a message is of, and the method that answers it."""

from functools import partial
from typing import Any

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange
from gateway.http.mcp import session_calls, stateless_calls
from gateway.http.mcp.calls import read_params
from gateway.http.mcp.sessions import Session, open_session, session_of
from gateway.models import mcp as wire
from gateway.protocols.mcp import requests
from gateway.protocols.mcp.errors import INVALID_PARAMS, METHOD_NOT_FOUND, McpError, mcp_error
from gateway.protocols.mcp.requests import CURRENT_VERSION
from gateway.protocols.mcp.results import CAPABILITIES, SERVER_INFO, cache_hints, result_fields


async def receive(exchange: Exchange) -> None:
    fields = await exchange.translate(requests.read_json, await exchange.json_body())
    if "result" not in fields and "error" not in fields:  # else the id is that of our own request
        exchange.envelope = partial(mcp_error, request_id=requests.id_or_none(fields.get("id")))
    message, unknown = await exchange.translate(requests.read_message, fields)
    exchange.name_ignored(unknown)
    if requests.is_stateless(message, exchange.headers):
        await _receive_stateless(exchange, message)
    elif message.method == "initialize" and message.id is not None:
        await _reply(exchange, message.id, await _initialize(exchange, message))
    else:
        await _receive_in_session(exchange, await session_of(exchange), message)


async def resume(exchange: Exchange) -> None:
    """The server has nothing to say outside a call, so a GET can only go on with a call's stream."""
    event_id, version = exchange.headers.get("last-event-id"), exchange.headers.get(requests.VERSION_HEADER)
    if event_id is None or version == CURRENT_VERSION or exchange.info.method == "HEAD":
        return await refuse_method(exchange)
    await session_calls.resume(exchange, await session_of(exchange), event_id)


async def refuse_method(exchange: Exchange) -> None:
    exchange.answer_headers.append((b"allow", b"POST"))
    message = "Send MCP messages with POST. There is no stream outside a call, and a session needs no ending."
    raise GatewayError(message, status=405, code="method_not_allowed")


async def _receive_stateless(exchange: Exchange, message: wire.ClientMessage) -> None:
    if message.method is None:
        raise GatewayError(
            f"In {CURRENT_VERSION}, an answer goes in the 'inputResponses' of the repeated call."
        )
    if message.id is None:
        return await _accept(exchange, ignored=message.method)
    match message.method:
        case "tools/call":
            await stateless_calls.call_tool(exchange, message.id, message)
        case "tools/list":
            await _reply(exchange, message.id, await _list_tools(exchange, message, CURRENT_VERSION))
        case "server/discover":
            await read_params(exchange, message.params, wire.Params)
            fields = result_fields(CURRENT_VERSION) | cache_hints(CURRENT_VERSION)
            found = wire.DiscoverResult(
                supportedVersions=[CURRENT_VERSION], capabilities=CAPABILITIES, **fields
            )
            await _reply(exchange, message.id, found)
        case method:
            raise _unknown_method(method, 404)


async def _receive_in_session(exchange: Exchange, session: Session, message: wire.ClientMessage) -> None:
    match message.method, message.id:
        case None, _:
            await session_calls.take_answer(exchange, session, message)
            await _accept(exchange)
        case "notifications/cancelled", None:
            params = await read_params(exchange, message.params, wire.CancelledParams, http_status=400)
            await session_calls.cancel(exchange, session, params)
            await _accept(exchange)
        case method, None:
            await _accept(exchange, ignored=None if method == "notifications/initialized" else method)
        case "tools/call", str() | int() as id:
            await session_calls.call_tool(exchange, session, id, message)
        case "tools/list", str() | int() as id:
            await _reply(exchange, id, await _list_tools(exchange, message, session.version))
        case "ping", str() | int() as id:
            await read_params(exchange, message.params, wire.Params)
            await _reply(exchange, id, {})
        case method, _:
            raise _unknown_method(str(method), 200)  # a 404 would say that the session has ended


async def _initialize(exchange: Exchange, message: wire.ClientMessage) -> wire.InitializeResult:
    session = await open_session(exchange, await read_params(exchange, message.params, wire.InitializeParams))
    return wire.InitializeResult(
        protocolVersion=session.version, capabilities=CAPABILITIES, serverInfo=SERVER_INFO
    )


async def _list_tools(exchange: Exchange, message: wire.ClientMessage, version: str) -> wire.ListToolsResult:
    if (await read_params(exchange, message.params, wire.ListToolsParams)).cursor:
        raise McpError(INVALID_PARAMS, "This server gave no such 'cursor'. Its list has one page.")
    tools = [
        wire.Tool(
            name=entry.name,
            description=entry.description
            or f"Send a message to the agent '{entry.name}', and get its answer.",
            inputSchema=requests.INPUT_SCHEMA,
        )
        for entry in exchange.runtime.models.agents(exchange.user)
    ]
    return wire.ListToolsResult(tools=tools, **result_fields(version), **cache_hints(version))


async def _reply(exchange: Exchange, id: str | int, result: Any) -> None:
    await exchange.json(wire.Reply(id=id, result=result))


async def _accept(exchange: Exchange, ignored: str | None = None) -> None:
    exchange.name_ignored([ignored] if ignored else [])
    await exchange.send_empty(202, [(b"content-length", b"0")])


def _unknown_method(method: str, http_status: int) -> McpError:
    message = f"There is no method '{method[:200]}'. This server has only tools."
    return McpError(METHOD_NOT_FOUND, message, http_status)
