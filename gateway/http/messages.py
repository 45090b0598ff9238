"""Anthropic's token count."""

from gateway.http import answering
from gateway.http.exchange import Exchange
from gateway.models import messages as wire
from gateway.protocols.messages.front import MESSAGES


async def count_tokens(exchange: Exchange) -> None:
    request = await answering.read(MESSAGES, exchange, wire.CountTokens)
    [turn] = request.turns
    if turn.prefill:
        # Clients also count finished conversations, which a model need not be able to continue.
        turn.prefill = (
            "prefill" in exchange.runtime.models.find(turn.model, exchange.user).backend.abilities.honours
        )
    await exchange.json(wire.TokenCount(input_tokens=await answering.count_tokens(exchange, request)))
