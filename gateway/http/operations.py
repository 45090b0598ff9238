"""What monitoring and tooling read."""

from functools import cache
from importlib.resources import files

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange
from gateway.metrics import Metrics

PROMETHEUS = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")


async def metrics(exchange: Exchange) -> None:
    for observer in exchange.host.services.observers:
        if isinstance(observer, Metrics):
            return await exchange.send(observer.render(), content_type=PROMETHEUS)
    raise GatewayError("This server keeps no metrics. Start it without --no-metrics.", status=404)


async def openapi(exchange: Exchange) -> None:
    await exchange.send(_document())


@cache
def _document() -> bytes:
    document = files("gateway.models").joinpath("openapi.json").read_bytes()
    return b'{"servers":[{"url":"."}],' + document[1:]  # relative, so that it holds under any prefix
