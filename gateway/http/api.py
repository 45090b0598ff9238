"""The ASGI app of a started gateway: routing, access, the error envelope, the end's order, and the drain."""

import asyncio
import logging
import math
from contextlib import suppress
from time import monotonic

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Match, Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.core.errors import GatewayError, masked
from gateway.core.observer import Observer, RequestInfo
from gateway.http.access import Access
from gateway.http.endpoint import WEBSOCKET, Endpoint
from gateway.http.exchange import BaseExchange, Exchange, InvocationHandlers
from gateway.http.model_server.routes import MODEL_SERVER_ROUTES
from gateway.http.routes import ROUTES
from gateway.runtime.runtime import Runtime

log = logging.getLogger("gateway")

CLIENT_CLOSED = 499
MAX_DRAIN_DELAY_SECONDS = 10
PROBE_SECONDS = 120  # a balancer that has asked for /readiness this recently will ask again
QUIET_SECONDS = 0.2  # with no request for this long, a proxy has used up the connections that it kept open
_MOUNTED = "gateway.mounted"


class Api:
    def __init__(
        self, runtime: Runtime, access: Access, invocations: InvocationHandlers, user_routes: list[Endpoint]
    ) -> None:
        self.runtime = runtime
        self._parts = (runtime, access, invocations)
        self._access = access
        self._flushes = any(type(observer).flush is not Observer.flush for observer in runtime.observers)
        self._exchanges: set[Exchange] = set()
        self._last_probe = self._last_request = -math.inf
        self._quiet_seconds = 0.0
        unknown = Endpoint("*", "unknown", self._refuse_unknown, None, "public")
        # A model server's rare routes come last, so that an app's own route of the same path wins.
        self._routes = [self._route(endpoint) for endpoint in (*ROUTES, *user_routes, *MODEL_SERVER_ROUTES)]
        self._router: ASGIApp = Router(
            [*self._routes, Route("/{path:path}", _Bound(self, unknown))], redirect_slashes=False
        )
        if access.origins:
            from starlette.middleware.cors import CORSMiddleware

            self._router = CORSMiddleware(
                self._router, access.origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        root = scope.get("root_path", "")
        scope = {**scope, _MOUNTED: "app" in scope or "router" in scope}
        for prefix in ("/v1", "/openai/v1", "/openai"):  # the last two are the AzureOpenAI client's
            if scope["path"].startswith(f"{root}{prefix}/"):
                scope["root_path"] = root + prefix
                break
        await self._router(scope, receive, send)

    async def handle(self, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send) -> None:
        info = RequestInfo(scope.get("method", WEBSOCKET), endpoint.path, _headers(scope), monotonic())
        observers, flushes = self.runtime.observers, self._flushes and endpoint.access != "public"
        for observer in observers:
            observer.request_started(info)
        exchange = (Exchange if scope["type"] == "http" else BaseExchange)(*self._parts, info, scope)
        try:
            if isinstance(exchange, Exchange):
                await self._serve(
                    endpoint, exchange, exchange.open(receive, send, endpoint.envelope_for(info), flushes)
                )
            else:
                await self._serve_socket(endpoint, exchange, WebSocket(scope, receive, send))
        finally:
            info.request_id, info.status = exchange.request_id, info.status or CLIENT_CLOSED
            for observer in observers:
                observer.request_ended(info)
            for observer in observers if flushes else ():
                await observer.flush()
        if isinstance(exchange, Exchange):
            await exchange.finish()

    async def drop_stalled_readers(self) -> None:
        """One look at all requests now and then costs less than a timer for each write."""
        patience = self.runtime.settings.send_timeout
        while True:
            await asyncio.sleep(min(1, patience / 2))
            long_ago = monotonic() - patience
            for exchange in self._exchanges:
                if exchange.writing_since < long_ago:
                    exchange.abort()

    async def announce_shutdown(self) -> None:
        """Fail readiness, and return when the port should close."""
        settings, drain = self.runtime.settings, self.runtime.drain
        self.runtime.begin_drain()
        self._quiet_seconds = QUIET_SECONDS
        if settings.drain_delay is not None:
            await asyncio.sleep(min(settings.drain_delay, drain.seconds_left))
        else:
            until = drain.began_at + min(MAX_DRAIN_DELAY_SECONDS, settings.drain / 2)
            is_probed = self._last_probe > drain.began_at - PROBE_SECONDS
            exchanges, runs = set(self._exchanges), set(self.runtime.runs)
            while monotonic() < until and (
                is_probed or exchanges & self._exchanges or runs & self.runtime.runs
            ):
                await asyncio.sleep(0.02)
        self._last_request = monotonic()  # a connection may have been accepted just now

    async def drain_before_port_closes(self) -> None:
        """For another's server, which takes requests for a moment after its SIGTERM."""
        self._quiet_seconds, self._last_request = QUIET_SECONDS, monotonic()
        await self.drain()

    async def drain(self) -> None:
        """Serve until nothing is left to do, or the time is up. Then fail what is left."""
        runtime = self.runtime
        runtime.begin_drain()
        while runtime.drain.seconds_left and not runtime.drain.is_over and self._is_busy():
            await asyncio.sleep(0.02)
        await runtime.end_drain()

    def _is_busy(self) -> bool:
        is_quiet = monotonic() - self._last_request >= self._quiet_seconds
        return bool(self._exchanges or self.runtime.run_slots.used or not is_quiet)

    async def _serve(self, endpoint: Endpoint, exchange: Exchange, handling: asyncio.Timeout) -> None:
        self._exchanges.add(exchange)
        try:
            async with handling:
                try:
                    await self._admit(endpoint, exchange)
                    await endpoint.handler(exchange)
                except ClientDisconnect:
                    pass
                except Exception as error:
                    # Once the answer has started, only leaving its body unfinished can tell of a failure.
                    refusal = _public(error, exchange)
                    if not exchange.started:
                        await exchange.refuse(refusal)
        except TimeoutError:  # it was aborted
            if exchange.refusal and not exchange.started:
                await exchange.refuse(exchange.refusal)
        finally:
            exchange.close()
            self._exchanges.discard(exchange)
            if endpoint.path == "/readiness":
                self._last_probe = monotonic()
            elif endpoint.access == "tenant":
                self._last_request = monotonic()

    async def _serve_socket(self, endpoint: Endpoint, exchange: BaseExchange, socket: WebSocket) -> None:
        info = exchange.info
        try:
            await self._admit(endpoint, exchange)
            await endpoint.handler(exchange, socket)
        except WebSocketDisconnect:
            pass
        except Exception as error:
            status, body = endpoint.envelope_for(info)(_public(error, exchange))
            with suppress(RuntimeError, OSError, WebSocketDisconnect):
                if info.status or "websocket.http.response" not in socket.scope.get("extensions", ()):
                    await socket.close(1011)
                else:
                    await socket.send_denial_response(JSONResponse(body, status))
            info.status = info.status or status

    async def _admit(self, endpoint: Endpoint, exchange: BaseExchange) -> None:
        scope, headers = exchange.scope, exchange.info.headers
        if endpoint.access == "tenant":
            exchange.user = exchange.info.user = await self._access.admit(scope, headers, scope[_MOUNTED])
        elif endpoint.access == "operator":
            self._access.admit_to_metrics(scope, headers, scope[_MOUNTED])

    def _route(self, endpoint: Endpoint) -> BaseRoute:
        if endpoint.method == WEBSOCKET:
            return WebSocketRoute(endpoint.path, _Bound(self, endpoint))
        return Route(endpoint.path, _Bound(self, endpoint), methods=[endpoint.method])

    async def _refuse_unknown(self, exchange: Exchange) -> None:
        scope = exchange.scope
        exchange.info.path = scope["path"][:256]
        near = [r for r in self._routes if isinstance(r, Route) and r.matches(scope)[0] is Match.PARTIAL]
        request = f"{scope['method']} {scope['path'][:256]}"
        if allowed := ", ".join(sorted({method for route in near for method in route.methods or ()})):
            exchange.answer_headers.append((b"allow", allowed.encode()))
            raise GatewayError(
                f"{request} is not allowed. Use {allowed}.", status=405, code="method_not_allowed"
            )
        raise GatewayError(f"There is no route {request}.", status=404, code="unknown_url")


class _Bound:
    """An endpoint as an ASGI app. Starlette would wrap a plain function in a request of its own."""

    def __init__(self, api: Api, endpoint: Endpoint) -> None:
        self._api = api
        self._endpoint = endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._api.handle(self._endpoint, scope, receive, send)


def _headers(scope: Scope) -> dict[str, str]:
    """A header that is repeated has its values joined, as HTTP defines."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _public(error: Exception, exchange: BaseExchange) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    info = exchange.info
    log.error("%s %s failed (%s)", info.method, info.route, exchange.request_id, exc_info=error)
    return masked(exchange.request_id)
