"""Completions."""

from gateway.core.ids import new_key
from gateway.core.turn import MAX_CHOICES
from gateway.http import answering
from gateway.http.exchange import Exchange
from gateway.models import completions as wire
from gateway.protocols.completions.encoder import CompletionsEncoder
from gateway.protocols.completions.request import to_turns


async def create(exchange: Exchange) -> None:
    request, extra = await exchange.parse(wire.CreateCompletion)
    request.model = request.model or exchange.host.services.models.only()
    turns = to_turns(request, extra, MAX_CHOICES)
    id = f"cmpl-{new_key()}"
    await answering.answer(exchange, answering.order_for(exchange, id, turns), CompletionsEncoder(id, turns))
