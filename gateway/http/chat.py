"""Chat Completions."""

from gateway.core.ids import new_key
from gateway.http import answering
from gateway.http.exchange import Exchange
from gateway.models import chat as wire
from gateway.protocols.chat.encoder import ChatEncoder
from gateway.protocols.chat.request import to_turn


async def create(exchange: Exchange) -> None:
    turn = to_turn(*await exchange.parse(wire.CreateChatCompletion))
    turn.model = turn.model or exchange.host.services.models.only()
    id = f"chatcmpl-{new_key()}"
    await answering.answer(exchange, answering.order_for(exchange, id, [turn]), ChatEncoder(id, turn))
