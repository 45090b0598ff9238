"""Embeddings."""

from gateway.core.ids import new_key
from gateway.http.exchange import Exchange
from gateway.http.tasks import admitted
from gateway.models import embeddings as wire
from gateway.protocols.embeddings import server as embeddings


async def create(exchange: Exchange) -> None:
    asked = embeddings.to_task(*await exchange.parse(wire.CreateEmbedding))
    async with admitted(exchange, f"emb-{new_key()}", asked) as job:
        result = await exchange.while_connected(job.embed())
        await exchange.send(embeddings.body(job.task, result))
