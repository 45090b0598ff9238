"""Probes for a balancer or an orchestrator."""

from gateway.http.exchange import Exchange


async def health(exchange: Exchange) -> None:
    await exchange.json({"status": "healthy"})


async def readiness(exchange: Exchange) -> None:
    # Not the store's health: all replicas share it, and most protocols answer without it.
    if exchange.host.services.draining.is_set():
        return await exchange.json({"status": "draining"}, 503)
    await exchange.json({"status": "healthy"})
