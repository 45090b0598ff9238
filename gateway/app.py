"""`Gateway`: where models are declared, and the ASGI app that serves them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from msgspec.structs import replace
from starlette.responses import JSONResponse
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from gateway.backends.agent import Agent
from gateway.backends.simulator import Simulator, Step
from gateway.core.backend import Backend
from gateway.core.errors import unavailable
from gateway.core.observer import Observer
from gateway.http.access import TenantOf
from gateway.http.host import SCOPE_KEY, InvocationHandlers
from gateway.protocols.errors import openai_error
from gateway.replica import Replica
from gateway.runtime.models import Models
from gateway.settings import Settings, sources
from gateway.tools.server import MCPServer
from gateway.tools.workshop import Workshop

log = logging.getLogger("gateway")

F = TypeVar("F")
AsyncF = TypeVar("AsyncF", bound=Callable[..., Awaitable[Any]])
Tools = Iterable[Callable[..., Any] | MCPServer]


class Gateway:
    """An ASGI app. Building it does no I/O. Its keywords are the settings in `gateway.settings`.

    `tenant_of(connection)` names each request's tenant, or returns None to refuse it.
    """

    def __init__(self, *, tenant_of: TenantOf | None = None, **settings: Any) -> None:
        self._sources = sources(settings)
        self.settings: Settings = self._sources.resolve()
        self.models = Models()
        self.models.workshop = Workshop()
        self.observers: list[Observer] = []
        self.tenant_of = tenant_of
        self.invocations = InvocationHandlers()
        self.replica: Replica | None = None

    def agent(self, name: str, *, resumable: bool = False, honours: Iterable[str] = ()) -> Callable[[F], F]:
        """Serve an async generator, a coroutine, or another framework's agent, as the model `name`.

        `honours` lists the request fields that it acts on itself.
        """
        if not isinstance(name, str):
            raise TypeError('an agent needs a name, as in @app.agent("helper")')

        def register(agent: Any) -> Any:
            backend = Agent(agent, honours, resumable)
            self.models.add(name, backend, backend.takes_tools)
            return agent

        return register

    def upstream(
        self, name: str, url: str | Iterable[str] | None = None, *, tools: Tools = (), **options: Any
    ) -> None:
        """Serve a model server's model as `name`. With the name "*", it gets every other name."""
        from gateway.backends.upstream import make_upstream

        self.add_backend(name, make_upstream(name, url=url, **options))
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
        **options: Any,
    ) -> Simulator:
        """Serve a simulated model. Options that are not given here come from the settings."""
        options = {k: v for k, v in {"ttft": ttft_ms, "itl": itl_ms, **options}.items() if v is not None}
        simulator = Simulator(self._sources.for_simulator(options), script)
        self.add_backend(name, simulator)
        if tools:
            self.attach_tools(name, tools)
        return simulator

    def attach_tools(self, model: str, tools: Tools, *, max_calls: int | None = None) -> None:
        """Run these functions and MCP servers' tools for a model, at most `max_calls` times in a request."""
        self.models.attach_tools(model, tools, max_calls)

    def settings_with(self, overrides: Mapping[str, Any]) -> Settings:
        """Its settings, had these been given as flags."""
        return replace(self._sources, flags={**self._sources.flags, **overrides}).resolve()

    def alias(self, name: str, model: str) -> None:
        self.models.alias(name, model)

    def add_backend(self, name: str, backend: Backend) -> None:
        self.models.add(name, backend)

    def invocation(self, handler: AsyncF) -> AsyncF:
        """POST /invocations: a Starlette request in, a Starlette response out."""
        self.invocations.invoke = handler
        return handler

    def get_invocation(self, handler: AsyncF) -> AsyncF:
        self.invocations.get = handler
        return handler

    def cancel_invocation(self, handler: AsyncF) -> AsyncF:
        self.invocations.cancel = handler
        return handler

    def invocation_websocket(self, handler: AsyncF) -> AsyncF:
        """/invocations_ws: the handler gets an accepted Starlette WebSocket."""
        self.invocations.websocket = handler
        return handler

    def invocation_document(self, name: str, content: Any) -> None:
        """Serve openapi.json, asyncapi.json or asyncapi.yaml under /invocations/docs, as given."""
        self.invocations.documents[name] = content

    async def start(self) -> Replica:
        """Open the store and begin recovery, unless that has been done."""
        replica = self.replica = self.replica or Replica(self)
        await replica.start()
        return replica

    async def drain(self) -> None:
        """Fail readiness, refuse new runs, and end those that are under way."""
        if self.replica:
            await self.replica.drain()

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """For an outer app: `FastAPI(lifespan=gateway.lifespan)`, or `async with gateway.lifespan():`."""
        try:
            await self.start()
            yield
        finally:
            if replica := self.replica:
                await replica.close()
                await self.models.workshop.close()
                self.replica = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await Router(lifespan=self.lifespan)(scope, receive, send)
        replica = self.replica
        if replica is None or replica.loop is not asyncio.get_running_loop():
            try:
                replica = await self.start()
            except (ValueError, OSError) as error:
                log.error("The gateway cannot start: %s", error)
                status, body = openai_error(unavailable("The gateway cannot start. Its log has the cause."))
                return await JSONResponse(body, status)(scope, receive, send)
        root = scope.get("root_path", "")
        scope = {**scope, SCOPE_KEY: (replica.host, "app" in scope or "router" in scope)}
        if scope["path"].startswith(root + "/v1/"):
            scope["root_path"] = root + "/v1"
        await replica.routes(scope, receive, send)
