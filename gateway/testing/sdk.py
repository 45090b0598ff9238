"""The official SDKs' clients on an app under test. Each SDK is imported when its client is first used."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from gateway.app import Gateway, mounted_gateways
from gateway.backends.simulator import Simulator, Step
from gateway.core.turn import Turn
from gateway.runtime.registry import ANY
from gateway.testing.server import running

if TYPE_CHECKING:
    from anthropic import Anthropic, AsyncAnthropic
    from openai import AsyncOpenAI, OpenAI


class Clients:
    """They do not retry, so that a test sees each error, and they pass by any proxy."""

    def __init__(self, url: str, api_key: str, cleanup: ExitStack) -> None:
        self.url = url
        self.api_key = api_key
        self._cleanup = cleanup

    def with_key(self, api_key: str) -> "Clients":
        """The same server, as another tenant."""
        return Clients(self.url, api_key, self._cleanup)

    @cached_property
    def openai(self) -> "OpenAI":
        return cast("OpenAI", self._cleanup.enter_context(self._client("OpenAI", "")))

    @cached_property
    def anthropic(self) -> "Anthropic":
        return cast("Anthropic", self._cleanup.enter_context(self._client("Anthropic", "")))

    @cached_property
    def async_openai(self) -> "AsyncOpenAI":
        return cast("AsyncOpenAI", self._client("OpenAI", "Async"))

    @cached_property
    def async_anthropic(self) -> "AsyncAnthropic":
        return cast("AsyncAnthropic", self._client("Anthropic", "Async"))

    def _client(self, vendor: str, flavour: str) -> Any:
        try:
            sdk = import_module(vendor.lower())
        except ModuleNotFoundError as error:
            error.add_note("The test clients need the 'testing' extra: pip install openai anthropic")
            raise
        # Plain HTTP needs no certificates, which are slow to load. An async client cannot be closed from
        # here, so none keeps a connection open.
        options = {"headers": {"connection": "close"}} if flavour else {}
        http = getattr(sdk, f"Default{flavour}HttpxClient")(verify=False, trust_env=False, **options)
        url = f"{self.url}/v1" if vendor == "OpenAI" else self.url
        return getattr(sdk, flavour + vendor)(
            base_url=url, api_key=self.api_key, max_retries=0, http_client=http
        )


class SimulatorClients(Clients):
    def __init__(self, url: str, api_key: str, cleanup: ExitStack, simulator: Simulator) -> None:
        super().__init__(url, api_key, cleanup)
        self._simulator = simulator

    def say(self, *steps: Step) -> None:
        """Add answers, one for each request. Until the first, the simulator makes its answers up."""
        self._simulator.say(*steps)

    @property
    def asked(self) -> list[Turn]:
        """The requests since the first `say`."""
        return self._simulator.asked


@contextmanager
def clients(app: Any, **settings: Any) -> Iterator[Clients]:
    """Serve a `Gateway`, or an app that mounts one. `settings` replace its own meanwhile."""
    mounted = list(mounted_gateways(app))
    if not mounted:
        raise TypeError(f"{type(app).__name__} is not a Gateway, and mounts none. Use running(app) instead")
    settings = {"store": "memory", "drain": 0, "record_requests": None, **settings}
    with ExitStack() as stack:
        for _, gateway in mounted:
            stack.callback(setattr, gateway, "settings", gateway.settings)
            gateway.settings = gateway.settings_with(settings)

        prefix, first = mounted[0]
        url = stack.enter_context(running(app, [gateway for _, gateway in mounted]))
        yield Clients(url + prefix, next(iter(first.settings.keys()), "none"), stack)


@contextmanager
def simulated(**options: Any) -> Iterator[SimulatorClients]:
    """A simulator under any model name. `options` are those of `Gateway.simulator`."""
    app = Gateway(store="memory")
    simulator = app.simulator(ANY, **(options or {"fast": True}))
    with clients(app) as plain, ExitStack() as stack:
        yield SimulatorClients(plain.url, plain.api_key, stack, simulator)
