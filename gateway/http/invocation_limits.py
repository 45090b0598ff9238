"""An invocation names no model, so keys, limits and the ledger take it for a request to `invocations`."""

from starlette.websockets import WebSocket

from gateway.core.errors import GatewayError
from gateway.core.rates import RateLeft
from gateway.http import invocations
from gateway.http.exchange import BaseExchange, Exchange
from gateway.runtime.capacity import Reservation

MODEL = "invocations"


async def invoke(exchange: Exchange) -> None:
    if exchange.invocations.invoke:
        exchange.rates = await _admit(exchange)
    await invocations.invoke(exchange)


async def connect(exchange: BaseExchange, socket: WebSocket) -> None:
    if exchange.invocations.websocket:
        await _admit(exchange)
    await invocations.connect(exchange, socket)


async def _admit(exchange: BaseExchange) -> list[RateLeft]:
    user, accounting = exchange.user, exchange.runtime.accounting
    if not user.may_use(MODEL):
        message = f"You may use only some models, and '{MODEL}' is not among them."
        raise GatewayError(message, status=403, code="model_not_allowed")
    with Reservation(user.tenant) as reservation:
        rates = await accounting.limiter.admit(user, [], reservation)
    accounting.ledger.add_request(user, MODEL)
    return rates
