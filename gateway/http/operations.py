"""What balancers, monitoring and tooling read."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange

if TYPE_CHECKING:
    from gateway.observe.metrics import Metrics

PROMETHEUS = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")


async def health(exchange: Exchange) -> None:
    await exchange.json({"status": "healthy"})


async def readiness(exchange: Exchange) -> None:
    if exchange.runtime.drain.has_begun:
        return await exchange.json({"status": "draining"}, 503)
    # A store that was reached and is away now does not count: all replicas share it, and most protocols
    # answer without it.
    if not exchange.runtime.accounting.directory.was_read:
        cause = "The store has not been reached yet. The server's log has the error."
        return await exchange.json({"status": "starting", "cause": cause}, 503)
    await exchange.json({"status": "healthy"})


async def metrics(exchange: Exchange) -> None:
    await exchange.send(kept_metrics(exchange).render(), content_type=PROMETHEUS)


def kept_metrics(exchange: Exchange) -> "Metrics":
    from gateway.observe.metrics import Metrics

    for observer in exchange.runtime.observers:
        if isinstance(observer, Metrics):
            return observer
    raise GatewayError("This server keeps no metrics. Start it without --no-metrics.", status=404)


async def openapi(exchange: Exchange) -> None:
    await exchange.send(_document())


@cache
def _document() -> bytes:
    document = files("gateway.models").joinpath("openapi.json").read_bytes()
    return b'{"servers":[{"url":"."}],' + document[1:]  # relative, so that it holds under any prefix
