"""`Gateway`: where models are declared, and the ASGI app that serves them."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, TypeVar, overload

from msgspec.structs import replace
from starlette.responses import JSONResponse
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from gateway.backends.agent import Agent
from gateway.backends.simulator import Simulator, Step
from gateway.config.keywords import takes_gateway_keywords
from gateway.config.settings import Settings
from gateway.config.sources import Sources, sources
from gateway.core.backend import Backend
from gateway.core.errors import unavailable
from gateway.core.observer import Observer
from gateway.core.run_request import DEFAULT_TENANT
from gateway.http import foundry
from gateway.http.access import Access, TenantOf, check_token_settings, has_tenants
from gateway.http.api import Api
from gateway.http.endpoint import Endpoint
from gateway.http.exchange import InvocationHandlers
from gateway.http.user_routes import user_endpoints
from gateway.observe.setup import make_observers
from gateway.pipeline.hooks import Hook, HookFunction
from gateway.pipeline.tools.server import MCPServer
from gateway.protocols.errors import openai_error
from gateway.runtime.durable import messages
from gateway.runtime.lifespan import Lifespan, UserLifespan
from gateway.runtime.recovery import Recovery
from gateway.runtime.registry import ANY, ModelEntry, ModelRegistry
from gateway.runtime.runtime import Runtime
from gateway.server.signals import before_servers_handler
from gateway.store.accounts.admin import Accounts

log = logging.getLogger("gateway")

F = TypeVar("F")
HookF = TypeVar("HookF", bound=HookFunction)
AsyncF = TypeVar("AsyncF", bound=Callable[..., Awaitable[Any]])
Tools = Iterable[Callable[..., Any] | MCPServer]


class Gateway:
    """An ASGI app. Building it does no I/O. Its keywords are the settings in `gateway.settings`.

    `tenant_of(connection)` returns each request's tenant or its `User`, or None to refuse it. `lifespan` is
    as Starlette's, and what it yields is `ctx.resources`.
    """

    @takes_gateway_keywords
    def __init__(
        self, *, tenant_of: TenantOf | None = None, lifespan: Lifespan | None = None, **settings: Any
    ) -> None:
        self._sources = sources(settings)
        self.settings: Settings = _resolved(self._sources)
        self.models = ModelRegistry()
        self.observers: list[Observer] = []
        self.tenant_of = tenant_of
        self.invocations = InvocationHandlers()
        self.loop: asyncio.AbstractEventLoop | None = None  # set once it has started
        self._lifespan = UserLifespan(lifespan, self)
        self._routes: list[Endpoint] = []
        self._api: Api | None = None
        self._starting: asyncio.Task[None] | None = None
        self.recover_after: asyncio.Event | None = None  # for a server that starts it before its outer app
        self._signal_handlers = ExitStack()

    def agent(
        self,
        name: str,
        *,
        resumable: bool = False,
        honours: Iterable[str] = (),
        live: Iterable[str] = (),
        description: str | None = None,
        private: bool = False,
    ) -> Callable[[F], F]:
        """Serve an async generator, a coroutine, or another framework's agent, as the model `name`.

        `honours` lists the request fields that it acts on itself. `live` names the nodes of a graph
        whose model's tokens go straight to the client. `description` tells A2A and MCP clients what it does.
        A `private` model is there only for `ctx.generate()` and fallbacks: to clients it does not exist.
        """
        if not isinstance(name, str):
            raise TypeError('an agent needs a name, as in @app.agent("helper")')

        def register(agent: Any) -> Any:
            backend = Agent(agent, honours, resumable, live)
            self.models.add(ModelEntry(name, backend, description=description, private=private))
            return agent

        return register

    def upstream(
        self,
        name: str,
        url: str | Iterable[str] | None = None,
        *,
        tools: Tools = (),
        private: bool = False,
        **options: Any,
    ) -> None:
        """Serve a model server's model as `name`. With the name "*", it gets every other name."""
        from gateway.backends.upstream import make_upstream

        backend = make_upstream(name, url=url, **options)
        entry = ModelEntry(
            name,
            backend,
            private=private,
            upstream_names=_upstream_names(options),
            fallback_names=tuple(backend.other_models),
            addresses=backend.addresses,
            open_addresses=backend.open_addresses,
        )
        self.models.add(entry)
        if tools:
            self.attach_tools(name, tools)

    def simulator(
        self,
        name: str,
        *,
        ttft_ms: float | None = None,
        itl_ms: float | None = None,
        script: Iterable[Step] | None = None,
        tools: Tools = (),
        price: Mapping[str, float] | None = None,
        private: bool = False,
        **options: Any,
    ) -> Simulator:
        """Serve a simulated model. Options that are not given here come from the settings."""
        options = {k: v for k, v in {"ttft": ttft_ms, "itl": itl_ms, **options}.items() if v is not None}
        simulator = Simulator(self._sources.for_simulator(options), script, price)
        self.add_backend(name, simulator, private=private)
        if tools:
            self.attach_tools(name, tools)
        return simulator

    def attach_tools(self, model: str, tools: Tools, *, max_calls: int | None = None) -> None:
        """Run these functions and MCP servers' tools for a model, at most `max_calls` times in a request."""
        self.models.attach_tools(model, tools, max_calls)

    @overload
    def hook(self, function: HookF, /) -> HookF: ...

    @overload
    def hook(self, /, *, models: Collection[str] | None = None) -> Callable[[HookF], HookF]: ...

    def hook(self, function: Any = None, /, *, models: Collection[str] | None = None) -> Any:
        """Run `function(ctx, proceed)` around every turn of these models, or of all."""

        def register(function: Any) -> Any:
            self.models.hooks.append(Hook(function, models))
            return function

        return register if function is None else register(function)

    def route(self, path: str, *, methods: Collection[str] = ("GET",)) -> Callable[[F], F]:
        """Serve a Starlette endpoint behind the access check. `request.state.caller` is who asks."""

        def register(endpoint: Any) -> Any:
            self._routes += user_endpoints(path, methods, endpoint)
            return endpoint

        return register

    async def send(self, response_id: str, name: str, value: Any, *, tenant: str = DEFAULT_TENANT) -> None:
        """Give a value to the `ctx.receive(name)` of a running response, on any replica of this store.

        Once this returns, the value is stored. Raises GatewayError if the response does not take it.
        """
        if self.loop is None or self.loop.is_closed():
            await self.start()
        await messages.send(self.runtime, tenant, response_id, name, value)

    @contextmanager
    def replace_model(
        self, name: str, script: Iterable[Step] | None = None, *, agent: Any = None
    ) -> Iterator[Any]:
        """For a test: a simulator with this script, or this agent, answers for the model during the block.

        The model's tools and aliases stay. The block is given the simulator.
        """
        backend = (
            Simulator(self._sources.for_simulator({"fast": True}), script) if agent is None else Agent(agent)
        )
        with self.models.replaced(name, backend):
            yield backend

    def settings_with(self, overrides: Mapping[str, Any]) -> Settings:
        """Its settings, had these been given as flags."""
        return _resolved(replace(self._sources, flags={**self._sources.flags, **overrides}))

    def alias(self, name: str, model: str) -> None:
        """Serve a model under a second name."""
        self.models.alias(name, model)

    def add_backend(self, name: str, backend: Backend, *, private: bool = False) -> None:
        """Serve a `Backend` of your own as the model `name`."""
        self.models.add(ModelEntry(name, backend, private=private))

    def invocation(self, handler: AsyncF) -> AsyncF:
        """POST /invocations: a Starlette request in, a Starlette response out."""
        self.invocations.invoke = handler
        return handler

    def get_invocation(self, handler: AsyncF) -> AsyncF:
        """GET /invocations/{id}, for a handler like that of `invocation`."""
        self.invocations.get = handler
        return handler

    def cancel_invocation(self, handler: AsyncF) -> AsyncF:
        """POST /invocations/{id}/cancel, for a handler like that of `invocation`."""
        self.invocations.cancel = handler
        return handler

    def invocation_websocket(self, handler: AsyncF) -> AsyncF:
        """/invocations_ws: the handler gets an accepted Starlette WebSocket."""
        self.invocations.websocket = handler
        return handler

    def invocation_document(self, name: str, content: Any) -> None:
        """Serve openapi.json, asyncapi.json or asyncapi.yaml under /invocations/docs, as given."""
        self.invocations.documents[name] = content

    @property
    def runtime(self) -> Runtime:
        """Of a gateway that has started."""
        assert self._api
        return self._api.runtime

    @property
    def accounts(self) -> Accounts:
        """The keys, limits and usage in the store of a gateway that has started."""
        return Accounts(self.runtime.store.database)

    @property
    def resources(self) -> Any:
        """What the lifespan of a gateway that has started yielded. Its agents have it as `ctx.resources`."""
        return self.runtime.resources

    async def start(self) -> None:
        """Open the store and begin recovery, unless that has been done."""
        # Again on each new loop: a test client may use one for each request.
        if self.loop is not asyncio.get_running_loop():
            self._api = self._api or self._build()
            if self._starting is None or self._starting.done():
                # What it starts outlives a request that starts it, and must not see that one's variables.
                self._starting = asyncio.create_task(self._start(self._api), context=contextvars.Context())
            await asyncio.shield(self._starting)

    async def announce_shutdown(self) -> None:
        """Fail readiness and hand resumable runs over. Returns when the server should close its port."""
        if self._api:
            await self._api.announce_shutdown()

    async def drain(self) -> None:
        """Fail readiness, let the work under way end or fail it, and then refuse new work."""
        if self._api:
            await self._api.drain()

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """For an outer app: `FastAPI(lifespan=gateway.lifespan)`, or `async with gateway.lifespan():`."""
        try:
            await self._start_embedded()
            yield
        finally:
            self._signal_handlers.close()
            if api := self._api:
                await api.drain()
                await self._lifespan.exit()
                await api.runtime.close()
                self._api = self.loop = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await Router(lifespan=self.lifespan)(scope, receive, send)
        if self.loop is not asyncio.get_running_loop():
            try:
                await self._start_embedded()
            except (ValueError, OSError) as error:
                log.error("The gateway cannot start: %s", error)
                status, body = openai_error(unavailable("The gateway cannot start. Its log has the cause."))
                return await JSONResponse(body, status)(scope, receive, send)
        assert self._api
        await self._api(scope, receive, send)

    def add_default_upstream(self) -> None:
        """Serve the `upstream` setting under any name. Starting the gateway does this."""
        settings = self.settings
        if settings.upstream and ANY not in self.models.entries:
            options = {"protocol": settings.upstream_protocol, "api_key_env": settings.upstream_key_env}
            given: dict[str, Any] = {name: value for name, value in options.items() if value}
            self.upstream(ANY, settings.upstream, profile=settings.profile, **given)

    def _build(self) -> Api:
        settings = self.settings
        self.add_default_upstream()
        observers = make_observers(settings, self.models, self.observers, foundry.service_name())
        runtime = Runtime(settings, self.models, observers, has_tenants(settings, self.tenant_of))
        self.access = Access(settings, self.tenant_of, runtime.accounting.directory)
        return Api(runtime, self.access, self.invocations, self._routes)

    async def _start(self, api: Api) -> None:
        runtime, days = api.runtime, self.settings.retention_days
        if tokens := self.access.tokens:
            await tokens.keys.start()
        await runtime.start()
        runtime.resources = await self._lifespan.enter()
        if tokens:
            runtime.tasks.start_service(tokens.keys.refresh_forever())
        for url in runtime.webhooks.urls:
            runtime.tasks.start_service(runtime.webhooks.deliver_forever(runtime.store, url))
        runtime.tasks.start_service(self._recover_forever(runtime))
        runtime.tasks.start_service(runtime.store.janitor.sweep_forever(days * 86400 if days else None))
        runtime.tasks.start_service(runtime.store.timelines.write_forever())
        if not self.settings.no_inspector:
            runtime.tasks.start_service(runtime.store.indexer.index_forever(self.settings.max_run_seconds))
        runtime.tasks.start_service(api.drop_stalled_readers())
        self.loop = asyncio.get_running_loop()

    async def _recover_forever(self, runtime: Runtime) -> None:
        if self.recover_after:
            await self.recover_after.wait()
        await Recovery(runtime).sweep_forever()

    async def _start_embedded(self) -> None:
        """Another's server waits for its connections before it ends the lifespan, which is too late."""
        is_first = self._api is None
        await self.start()
        if is_first and (api := self._api):
            tasks = api.runtime.tasks
            self._signal_handlers.enter_context(
                before_servers_handler(lambda: tasks.start_service(api.drain_before_port_closes()))
            )


def mounted_gateways(app: Any, prefix: str = "") -> Iterator[tuple[str, Gateway]]:
    """The gateways in an ASGI app, each with its path."""
    if isinstance(app, Gateway):
        yield prefix, app
    elif hasattr(app, "routes"):
        for route in app.routes:
            yield from mounted_gateways(getattr(route, "app", None), prefix + getattr(route, "path", ""))
    elif inner := getattr(app, "app", None):  # middleware
        yield from mounted_gateways(inner, prefix)


def _upstream_names(options: Mapping[str, Any]) -> tuple[str, ...]:
    """What a model's servers call it. A fallback with no server of its own names another model here."""
    fallbacks = [each for each in options.get("fallbacks", ()) if isinstance(each, Mapping)]
    tiers = [options, *(each for each in fallbacks if each.keys() & {"url", "servers"})]
    tables = [table for tier in tiers for table in (tier, *tier.get("servers", ()))]
    return tuple(table["model"] for table in tables if table.get("model"))


def _resolved(given: Sources) -> Settings:
    settings = given.resolve()
    check_token_settings(settings)
    return replace(given, defaults=foundry.default_settings()).resolve() if settings.foundry else settings
