"""Embeddings."""

import asyncio

from gateway.core.ids import new_key
from gateway.http.exchange import Exchange
from gateway.http.tasks import started
from gateway.models import embeddings as wire
from gateway.protocols.embeddings import server as embeddings
from gateway.tokens import prompt_text

VECTORS_PER_PASS = 16  # of the event loop


async def create(exchange: Exchange) -> None:
    asked = await exchange.translate(
        embeddings.to_task, *await exchange.parse(wire.CreateEmbedding), prompt_text
    )
    async with started(exchange, f"emb-{new_key()}", asked) as (task, events):
        result, *_ = [event async for event in events]
        data = []
        for entry in embeddings.entries(task, result):
            data.append(entry)
            if not len(data) % VECTORS_PER_PASS:
                await asyncio.sleep(0)
        await exchange.send(embeddings.body(task, result, data))
