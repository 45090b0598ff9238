"""Invocations: the agent's own Starlette handlers own the body, the status and the streaming."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from copy import copy
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Scope
from starlette.websockets import WebSocket, WebSocketState

from gateway.core.encoder import Encoder
from gateway.core.errors import GatewayError
from gateway.core.ids import CLIENT_ID
from gateway.http import foundry
from gateway.http.exchange import JSON, BaseExchange, Exchange
from gateway.http.sse import EventStream
from gateway.protocols.wire import encode
from gateway.runtime.capacity import Reservation

log = logging.getLogger("gateway")

Handler = Callable[..., Awaitable[Any]]

# A generator that never waits would keep the loop, and with it the news that its client has left.
CHUNKS_PER_PASS = 32

_INVOCATION_ID, _SESSION_ID = foundry.INVOCATION_ID_HEADER, foundry.SESSION_ID_HEADER
_OURS = frozenset({_INVOCATION_ID, _SESSION_ID, b"x-request-id", foundry.SERVER_HEADER[0]})
_YAML = (b"content-type", b"application/yaml")


async def invoke(exchange: Exchange) -> None:
    id = _valid(exchange.headers.get(_INVOCATION_ID.decode())) or str(uuid4())
    session = _session(exchange) or str(uuid4())
    exchange.answer_headers += ((_INVOCATION_ID, id.encode()), (_SESSION_ID, session.encode()))
    if (handler := exchange.invocations.invoke) is None:
        exchange.error_source = "upstream"
        raise GatewayError("This server has no invocation handler.", status=501, code="not_implemented")
    with exchange.runtime.reserve_slot(exchange.user):
        await _serve(exchange, handler, id, session)


async def get(exchange: Exchange) -> None:
    await _serve_by_id(exchange, exchange.invocations.get, "get")


async def cancel(exchange: Exchange) -> None:
    await _serve_by_id(exchange, exchange.invocations.cancel, "cancel")


async def document(exchange: Exchange) -> None:
    name = exchange.path["name"]
    if (content := exchange.invocations.documents.get(name)) is None:
        raise _lacking(exchange, f"document '{name[:256]}'")
    if not isinstance(content, bytes):
        content = content.encode() if isinstance(content, str) else encode(content)  # JSON is YAML too
    await exchange.send(content, content_type=_YAML if name.endswith(".yaml") else JSON)


async def connect(exchange: BaseExchange, socket: WebSocket) -> None:
    if (handler := exchange.invocations.websocket) is None:
        raise GatewayError("This server has no WebSocket invocation handler.", status=404)
    with exchange.runtime.reserve_slot(exchange.user):
        session = _valid(foundry.container_session()) or str(uuid4())
        _set_state(socket.scope, session_id=session, tenant=exchange.tenant)
        headers = [(b"x-request-id", exchange.request_id.encode()), foundry.SERVER_HEADER]
        await socket.accept(headers=[*headers, (_SESSION_ID, session.encode())])
        exchange.info.status = 101
        await handler(socket)
    if socket.client_state == socket.application_state == WebSocketState.CONNECTED:
        await socket.close(1000)


def _valid(id: str | None) -> str:
    return id if id and CLIENT_ID.fullmatch(id) else ""


def _session(exchange: Exchange) -> str:
    asked = exchange.query.get("agent_session_id") if exchange.scope["query_string"] else None
    return _valid(asked or foundry.container_session())


def _set_state(scope: Scope, **state: str) -> None:
    scope["state"] = {**scope.get("state", {}), **state}  # a server may share its own between requests


def _lacking(exchange: Exchange, what: str) -> GatewayError:
    exchange.error_source = "upstream"
    return GatewayError(f"This server has no {what}.", status=404)


async def _serve_by_id(exchange: Exchange, handler: Handler | None, verb: str) -> None:
    id = exchange.path["invocation_id"] = exchange.path["id"]
    exchange.answer_headers.append((_INVOCATION_ID, quote(id, safe=":").encode()))
    if handler is None:
        raise _lacking(exchange, f"handler to {verb} an invocation")
    await _serve(exchange, handler, id, _session(exchange))


async def _serve(exchange: Exchange, handler: Handler, id: str, session: str) -> None:
    exchange.info.response_id = id
    _set_state(exchange.scope, invocation_id=id, session_id=session)
    await serve_endpoint(exchange, handler, f"The invocation {id[:256]!r}")


async def serve_endpoint(exchange: Exchange, handler: Handler, what: str) -> None:
    """Answer with a Starlette endpoint of the user's. `what` names it in the log."""
    _set_state(exchange.scope, tenant=exchange.tenant)
    request = _Request(exchange.scope, await exchange.body())
    exchange.abort_on_disconnect()
    try:
        await _Relay(exchange).pass_on(await _call(exchange, handler, request), request)
    except (GatewayError, ClientDisconnect):
        raise
    except Exception:
        log.exception("%s failed (%s)", what, exchange.request_id)
        raise GatewayError("Internal server error", status=500, code="internal_error") from None


class _Request(Request):
    """One whose body has arrived. Its handler learns of a disconnect by being cancelled."""

    bad_json: Exception | None = None

    def __init__(self, scope: Scope, body: bytes) -> None:
        unread = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await asyncio.Future[Message]()

        super().__init__(scope, receive)
        self._whole_body = body

    async def body(self) -> bytes:
        return self._whole_body

    async def stream(self) -> AsyncGenerator[bytes, None]:
        """It can be read again, so a handler may ask for both the form and the body."""
        yield self._whole_body
        yield b""

    async def json(self) -> Any:
        try:
            return await super().json()
        except (ValueError, RecursionError) as error:
            self.bad_json = error
            raise


async def _call(exchange: Exchange, handler: Handler, request: _Request) -> Response:
    exchange.error_source = "upstream"
    try:
        response = await handler(request)
    except HTTPException as error:
        headers = Headers(error.headers or {}).raw
        exchange.answer_headers += [header for header in headers if header[0] not in _OURS]
        raise GatewayError(str(error.detail), status=error.status_code) from None
    except MultiPartException as error:
        exchange.error_source = "user"
        raise GatewayError(f"The request body is not a valid form: {error.message}") from None
    except (ValueError, RecursionError) as error:
        if error is request.bad_json:
            exchange.error_source = "user"
            raise GatewayError(f"The request body is not valid JSON: {error}.") from None
        raise
    if not isinstance(response, Response):
        raise TypeError(f"a handler returns a Starlette Response, not {type(response).__name__}")
    return response


class _Relay:
    """Sends a handler's response through the exchange, which adds our headers and keeps the end's order."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._stream: _AgentStream | None = None
        self._write = exchange.write
        self._chunks = 0

    async def pass_on(self, response: Response, request: Request) -> None:
        if background := response.background:
            response = copy(response)
            response.background = None
        try:
            if isinstance(response, StreamingResponse):
                await response.stream_response(self._send)
            else:
                # Without the server's extensions, a file too is sent as plain body messages.
                request.scope["extensions"] = {}
                await response(request.scope, request.receive, self._send)
        finally:
            if self._stream:
                self._stream.close()
            if close := getattr(getattr(response, "body_iterator", None), "aclose", None):
                await close()
        if background:
            _run_afterwards(self._exchange, background)

    async def _send(self, message: Message) -> None:
        exchange = self._exchange
        if message["type"] == "http.response.start":
            headers = [header for header in message["headers"] if header[0] not in _OURS]
            await exchange.start(message["status"], headers)
            if _takes_comments(headers) and (
                seconds := foundry.keep_alive_seconds(exchange.runtime.settings.keep_alive)
            ):
                stream = self._stream = _AgentStream(exchange, seconds=seconds)
                self._write = stream.write
                await stream.write(b"")
            return
        last = not message.get("more_body")
        await self._write(bytes(message.get("body", b"")), last)
        self._chunks += 1
        if not (last or self._chunks % CHUNKS_PER_PASS):
            await asyncio.sleep(0)


class _AgentStream(EventStream):
    """An agent's chunks need not be whole events, and a comment may only stand between two."""

    _tail = b"\n\n"

    async def write(self, data: bytes, last: bool = False) -> None:
        self._tail = (self._tail + data[-4:])[-4:]
        self._keep_alive = Encoder.keep_alive if self._tail.endswith((b"\n\n", b"\r\n\r\n")) else b""
        await super().write(data, last)


def _takes_comments(headers: list[tuple[bytes, bytes]]) -> bool:
    named = dict(headers)
    is_events = named.get(b"content-type", b"").startswith(b"text/event-stream")
    return is_events and b"content-length" not in named and b"content-encoding" not in named


def _run_afterwards(exchange: Exchange, background: Callable[[], Awaitable[None]]) -> None:
    """A response's background task neither holds up the body's end nor ends with the connection."""
    reservation = Reservation(exchange.tenant)
    reservation.take(exchange.runtime.run_slots, force=True)

    async def run() -> None:
        with reservation:
            try:
                await background()
            except Exception:
                log.exception("An invocation's background task failed")

    exchange.runtime.tasks.start(run())
