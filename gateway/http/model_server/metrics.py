"""The simulated load, as a model server and its GPUs would report it."""

from weakref import WeakKeyDictionary

from gateway.backends.simulator import Simulator
from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange
from gateway.http.operations import PROMETHEUS, kept_metrics
from gateway.observe.metrics import Metrics
from gateway.observe.simulated import SimulatedServer
from gateway.runtime.registry import ANY

# Each remembers earlier scrapes, for rates.
_servers: WeakKeyDictionary[Metrics, SimulatedServer] = WeakKeyDictionary()


async def vllm(exchange: Exchange) -> None:
    await exchange.send(_sampled(exchange).vllm(), content_type=PROMETHEUS)


async def sglang(exchange: Exchange) -> None:
    await exchange.send(_sampled(exchange).sglang(), content_type=PROMETHEUS)


async def dcgm(exchange: Exchange) -> None:
    node = 1 if exchange.info.route == "/dcgm1/metrics" else 2
    await exchange.send(_sampled(exchange).dcgm(node), content_type=PROMETHEUS)


def _sampled(exchange: Exchange) -> SimulatedServer:
    """The first simulator gives the name and the options. The load is that of all of them."""
    for entry in exchange.runtime.models.entries.values():
        if isinstance(simulator := entry.backend, Simulator):
            metrics, options = kept_metrics(exchange), simulator.options
            if metrics not in _servers:
                name = options.default_model if entry.name == ANY else entry.name
                _servers[metrics] = SimulatedServer(name, options, metrics.started_at)
            _servers[metrics].sample(metrics.simulated())
            return _servers[metrics]
    message = "Only a simulator has these metrics, and this server has none. Its own are at /metrics."
    raise GatewayError(message, status=404)
