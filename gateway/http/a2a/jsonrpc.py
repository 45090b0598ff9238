"""The JSON-RPC binding: every operation is a POST to the agent's own URL."""

from functools import partial
from typing import Any

from gateway.core.errors import GatewayError
from gateway.http.a2a.binding import perform, query_params
from gateway.http.exchange import Exchange
from gateway.models import a2a as wire
from gateway.models.decode import InvalidRequest, convert, decode
from gateway.protocols.a2a.errors import INVALID_REQUEST, PARSE_ERROR, jsonrpc_error


async def call(exchange: Exchange) -> None:
    try:
        body, _ = await exchange.translate(decode, await exchange.json_body(), Any)
    except InvalidRequest as error:
        raise PARSE_ERROR.error(error.message) from None
    if not isinstance(body, dict):
        raise INVALID_REQUEST.error("The body must be one JSON-RPC request. A2A has no batches.")
    if type(id := body.get("id")) in (str, int, float):
        exchange.envelope = partial(jsonrpc_error, id=id)
    params = body.pop("params", None)
    try:
        request, unknown = await exchange.translate(convert, body, wire.RpcRequest)
    except InvalidRequest as error:
        raise INVALID_REQUEST.error(error.message, error.param) from None
    if not isinstance(params, dict | None):
        raise GatewayError("'params' must be an object.", param="params")
    exchange.name_ignored([*unknown, *query_params(exchange)])

    def wrap(result: Any) -> wire.RpcResponse:
        return wire.RpcResponse(jsonrpc="2.0", id=request.id, result=result)

    await perform(exchange, request.method, params or {}, wrap, "application/json")
