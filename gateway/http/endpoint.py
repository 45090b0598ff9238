"""What happens around every handler: access, the error envelope, and the end's order."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.core.errors import GatewayError, masked
from gateway.core.observer import Visit
from gateway.http.exchange import Exchange, request_id
from gateway.http.host import SCOPE_KEY, Host
from gateway.protocols.errors import Envelope, anthropic_error, openai_error

log = logging.getLogger("gateway")

CLIENT_CLOSED = 499


class Endpoint:
    """The handler is named as `module:function`, and loads with its protocol on first use.

    An HTTP handler takes the exchange. A WebSocket's takes the host, the socket, the visit and the tenant.
    With no envelope, errors follow the protocol that the request's headers show.
    """

    def __init__(self, route: str, handler: str, envelope: Envelope | None, public: bool = False) -> None:
        self._route = route
        self._handler_name = handler
        self._envelope = envelope
        self._public = public

    @cached_property
    def _handler(self) -> Callable[..., Awaitable[Any]]:
        handler: Callable[..., Awaitable[Any]] = resolve_name(f"gateway.http.{self._handler_name}")
        return handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host: Host
        host, mounted = scope[SCOPE_KEY]
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        visit = Visit(scope.get("method", "WEBSOCKET"), self._route, headers, time.monotonic())
        envelope = self._envelope or (anthropic_error if "anthropic-version" in headers else openai_error)
        observers = host.services.observers
        for observer in observers:
            observer.visit_started(visit)
        exchange = None
        try:
            if scope["type"] == "http":
                exchange = Exchange(host, visit, envelope, scope, receive, send)
                exchange.flushes &= not self._public
                await self._serve(exchange, headers, mounted)
            else:
                await self._serve_socket(host, WebSocket(scope, receive, send), visit, headers, mounted)
        finally:
            request_id(visit)
            visit.status = visit.status or CLIENT_CLOSED
            for observer in observers:
                observer.visit_ended(visit)
            if host.flushes and not self._public:
                for observer in observers:
                    await observer.flush()
        if exchange:
            await exchange.finish()

    async def _serve(self, exchange: Exchange, headers: dict[str, str], mounted: bool) -> None:
        try:
            if self._route == "/metrics":
                exchange.host.access.admit_to_metrics(exchange.scope, headers, mounted)
            elif not self._public:
                exchange.tenant = await exchange.host.access.admit(exchange.scope, headers, mounted)
            await self._handler(exchange)
        except ClientDisconnect:
            pass
        except Exception as error:
            # Once the answer has started, leaving its body unfinished is the only way to tell of a failure.
            refusal = _public(error, exchange.visit)
            if not exchange.started:
                await exchange.refuse(refusal)

    async def _serve_socket(
        self, host: Host, socket: WebSocket, visit: Visit, headers: dict[str, str], mounted: bool
    ) -> None:
        try:
            tenant = await host.access.admit(socket.scope, headers, mounted)
            await self._handler(host, socket, visit, tenant)
        except WebSocketDisconnect:
            pass
        except Exception as error:
            status, body = (self._envelope or openai_error)(_public(error, visit))
            with suppress(RuntimeError, OSError, WebSocketDisconnect):
                if visit.status or "websocket.http.response" not in socket.scope.get("extensions", ()):
                    await socket.close(1011)
                else:
                    await socket.send_denial_response(JSONResponse(body, status))
            visit.status = visit.status or status


def _public(error: Exception, visit: Visit) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("%s %s failed (%s)", visit.method, visit.route, request_id(visit), exc_info=error)
    return masked(request_id(visit))
