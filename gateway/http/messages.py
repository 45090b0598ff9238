"""Anthropic's Messages, and its token count."""

from gateway.core.ids import new_id
from gateway.core.turn import Turn
from gateway.http import answering
from gateway.http.exchange import Exchange, request_id
from gateway.models import messages as wire
from gateway.protocols.messages.encoder import MessagesEncoder
from gateway.protocols.messages.request import BETA_HEADER, Request, to_turn


async def create(exchange: Exchange) -> None:
    turn = await _turn(exchange, wire.CreateMessage)
    order = answering.order_for(exchange, new_id("msg"), [turn])
    await answering.answer(exchange, order, MessagesEncoder(order.id, turn))


async def count_tokens(exchange: Exchange) -> None:
    turn = await _turn(exchange, wire.CountTokens)
    if turn.prefill:
        # Clients also count finished conversations, which a model need not be able to continue.
        turn.prefill = "prefill" in exchange.host.services.models.find(turn.model).backend.abilities.honours
    tokens = await answering.count_tokens(exchange, answering.order_for(exchange, new_id("msg"), [turn]))
    await exchange.json(wire.TokenCount(input_tokens=tokens))


async def _turn(exchange: Exchange, shape: type[Request]) -> Turn:
    exchange.answer_headers.append((b"request-id", request_id(exchange.visit).encode()))
    request, extra = await exchange.parse(shape)
    betas = ""
    if BETA_HEADER in exchange.headers:  # it may be repeated
        values = [value for name, value in exchange.scope["headers"] if name == BETA_HEADER.encode()]
        betas = b",".join(values).decode("latin-1")
    turn = to_turn(request, extra, betas)
    turn.model = turn.model or exchange.host.services.models.only()
    return turn
