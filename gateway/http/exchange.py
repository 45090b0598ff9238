"""One HTTP request and its answer, or one WebSocket, on plain ASGI."""

import asyncio
import math
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Message, Receive, Scope, Send

from gateway.core.errors import GatewayError
from gateway.core.files import file_link
from gateway.core.observer import RequestInfo
from gateway.core.rates import RateLeft
from gateway.core.run_request import User
from gateway.http import body_limits, foundry
from gateway.http.access import Access
from gateway.protocols.errors import Envelope
from gateway.protocols.rate_headers import rate_headers
from gateway.protocols.wire import encode, parse
from gateway.runtime.capacity import Reservation
from gateway.runtime.runtime import UNCOUNTED_BYTES, Runtime

T = TypeVar("T")

JSON = (b"content-type", b"application/json")
DISCARD_SECONDS = 2
WATCH_AFTER_SECONDS = 0.02  # most answers are sent by then, and need no task that listens for a disconnect
WRITE_BYTES = 256 * 1024  # a larger answer goes in slices, so that a slow reader is seen to make progress
MAX_NAMES_HEADER = 2000
TIMED_BYTES = 2**20  # of a body that is read as it arrives
STREAM_BYTES = 3 * 2**20  # about what a file holds in buffers on its way in or out, whatever its size

_NOBODY = User("")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_REQUEST_ID = re.compile(r"[!-~]{1,256}")


class InvocationHandlers(Struct):
    invoke: Callable[..., Awaitable[Any]] | None = None
    get: Callable[..., Awaitable[Any]] | None = None
    cancel: Callable[..., Awaitable[Any]] | None = None
    websocket: Callable[..., Awaitable[Any]] | None = None
    documents: dict[str, Any] = {}  # by file name


class BaseExchange:
    """All that a handler is given. That of a WebSocket gets the socket beside it."""

    def __init__(
        self,
        runtime: Runtime,
        access: Access,
        invocations: InvocationHandlers,
        info: RequestInfo,
        scope: Scope,
    ) -> None:
        self.runtime = runtime
        self.access = access
        self.invocations = invocations
        self.info = info
        self.headers = info.headers
        self.scope = scope
        self.user = _NOBODY  # until the access check

    @property
    def tenant(self) -> str:
        return self.user.tenant

    @property
    def base_url(self) -> str:
        """Where this client reaches the gateway, with no slash at its end."""
        if public := self.runtime.settings.public_url:
            return public.rstrip("/")
        return str(HTTPConnection(self.scope).url.replace(path=self.scope.get("root_path", ""), query=""))

    def file_url(self, id: str) -> str:
        return file_link(id, self.base_url)

    @property
    def request_id(self) -> str:
        """The trace id, else the caller's own id, else a new one."""
        info, headers = self.info, self.info.headers
        if info.request_id is None:
            if "traceparent" in headers and (traced := _TRACEPARENT.match(headers["traceparent"])):
                info.request_id = info.trace_id = traced[1]
            elif "x-request-id" in headers and (given := _REQUEST_ID.fullmatch(headers["x-request-id"])):
                info.request_id = given[0]
            else:
                info.request_id = secrets.token_hex(16)
        return info.request_id


class Exchange(BaseExchange):
    def open(self, receive: Receive, send: Send, envelope: Envelope, flushes: bool) -> asyncio.Timeout:
        """Run the handler inside the block that this returns: `abort` cancels it."""
        self.envelope = envelope
        self.answer_headers: list[tuple[bytes, bytes]] = []
        self.rates: Sequence[RateLeft] = ()
        self.error_source: str | None = None  # for Foundry's header, where the status does not tell
        self.started = False
        self.gone = False
        self.size = 0  # of the body so far
        self.values = 0  # about how many a large body has
        self.writing_since = math.inf
        self._receive = receive
        self._send = send
        self._flushes = flushes  # the body's end waits for the observers
        self._unread = (
            "content-length" in self.headers
            or "transfer-encoding" in self.headers
            or (self.info.method == "POST" and self.scope.get("http_version") == "2")  # it needs neither
        )
        self._waited = 0.0  # seconds, for the current TIMED_BYTES
        self._end_is_due = False
        self._ignored: list[str] = []
        self._reservation: Reservation | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._will_watch = False
        self.refusal: GatewayError | None = None  # why the handler was cancelled, if the client is to hear it
        self._handling: asyncio.Timeout | None = asyncio.timeout(None)
        return self._handling

    def abort(self) -> None:
        """The client has left, or has stopped reading."""
        self.gone, self._unread, self._end_is_due = True, False, False
        self._cancel_handler()

    def close(self) -> None:
        """The handler has ended."""
        self._handling = None
        self._stop_watching()
        if self._reservation:
            self._reservation.release()

    @property
    def path(self) -> dict[str, str]:
        params: dict[str, str] = self.scope["path_params"]
        return params

    @property
    def query(self) -> QueryParams:
        return QueryParams(self.scope["query_string"])

    @property
    def declared_size(self) -> int:
        """Of the body, or 0 if the client has not said."""
        declared = self.headers.get("content-length", "")
        return int(declared[:19]) if declared.isdecimal() else 0

    async def body(self) -> bytes:
        """As it was sent, within the limits on its size and its time."""
        settings = self.runtime.settings
        expected = self.declared_size or settings.max_body_bytes
        _check_size(expected, settings.max_body_bytes)
        chunks = []
        self.runtime.timers.set(settings.body_timeout, self._give_up_on_body)
        try:
            while True:
                if chunk := (await self._next_message()).get("body"):  # joining just one copies nothing
                    chunks.append(chunk)
                    self._count_bytes(len(chunk), settings.max_body_bytes, held=expected)
                if not self._unread:
                    return b"".join(chunks)
        finally:
            self.runtime.timers.cancel(settings.body_timeout, self._give_up_on_body)

    async def next_chunk(self, limit: int) -> bytes:
        """Of a body that is read as it arrives, or empty at its end. Each MiB has `body_timeout` to come."""
        _check_size(self.declared_size, limit)
        patience, chunk = self.runtime.settings.body_timeout, b""
        while self._unread and not chunk:
            began = monotonic()
            try:
                async with asyncio.timeout(patience - self._waited):
                    chunk = (await self._next_message()).get("body", b"")
            except TimeoutError:
                message = f"The request body came too slowly: each MiB has {patience:g} seconds to arrive."
                raise GatewayError(message, status=408, code="request_timeout") from None
            self._waited += monotonic() - began
        if (self.size + len(chunk)) // TIMED_BYTES > self.size // TIMED_BYTES:
            self._waited = 0
        self._count_bytes(len(chunk), limit, held=STREAM_BYTES)
        return chunk

    def refuse_compressed_body(self) -> None:
        if self.headers.get("content-encoding", "identity") != "identity":
            raise GatewayError("Compressed request bodies are not supported. Send a plain one.", status=415)

    async def json_body(self) -> bytes:
        self.refuse_compressed_body()
        body = await self.body()
        self.values = await body_limits.count_values(body, self.runtime.settings.max_body_values)
        return body

    async def parse(self, type: type[T]) -> tuple[T, dict[str, Any]]:
        return await self.translate(parse, await self.json_body(), type)

    def translate(self, work: Callable[..., T], *args: Any) -> Awaitable[T]:
        """Do work whose cost grows with the body."""
        return body_limits.translate(partial(work, *args), self.values, self.size)

    def abort_on_disconnect(self) -> None:
        """From now until the last write. A body that matters must be read first."""
        if not self._will_watch:
            self._will_watch = True
            self.runtime.timers.set(WATCH_AFTER_SECONDS, self._start_watching)

    def name_ignored(self, names: Iterable[str]) -> None:
        self._ignored += names

    def refuse_unknown_fields(self, names: Iterable[str]) -> None:
        """For a request that reaches no model. Those in the `ignore_fields` setting are named as ignored."""
        for name in names:
            if name not in self.runtime.settings.ignore_fields:
                param = name[:256]
                raise GatewayError(f"Unknown parameter: '{param}'.", code="unknown_parameter", param=param)
            self._ignored.append(name)

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.started, self.info.status = True, status
        headers = [
            *headers,
            (b"x-request-id", self.request_id.encode()),
            foundry.SERVER_HEADER,
            *self.answer_headers,
        ]
        if answer := self.info.answer:
            # A fallback's headers would name it.
            if not (answer.upstream and self.runtime.models.is_private_server(answer.upstream)):
                headers += answer.headers
            if answer.verdicts:
                self._ignored[:0] = answer.named("ignored")
                headers += _naming(b"x-gateway-forwarded", answer.named("forwarded"))
        if rates := self.rates or (answer.rates if answer else ()):
            ours = rate_headers(rates, self.envelope)  # they replace an upstream's of the same names
            headers = [*(header for header in headers if header[0] not in ours), *ours.items()]
        headers += _naming(b"x-gateway-ignored", self._ignored)
        is_last = status in (408, 413) or self.runtime.drain.has_begun
        if is_last and self.scope.get("http_version") == "1.1":  # HTTP/2 has no such header
            headers.append((b"connection", b"close"))
        await self._transmit({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, last: bool = False) -> None:
        """After the last write, the body's end waits for `finish` if that has anything to do first."""
        if len(data) > WRITE_BYTES:
            *slices, final = range(0, len(data), WRITE_BYTES)
            for start in slices:
                await self.write(data[start : start + WRITE_BYTES])
            data = data[final:]
        if last:
            self._stop_watching()  # from here on, a server reports a disconnect that is none
            self._end_is_due = self._flushes or self._unread
        await self._transmit(
            {"type": "http.response.body", "body": data, "more_body": self._end_is_due or not last}
        )

    async def send(self, body: bytes, status: int = 200, content_type: tuple[bytes, bytes] = JSON) -> None:
        # With a length, the body would end at its last byte, before the flush.
        length = () if self._flushes else ((b"content-length", b"%d" % len(body)),)
        await self.start(status, (content_type, *length))
        await self.write(body, last=True)

    async def send_empty(self, status: int, headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        await self.start(status, headers)
        await self.write(b"", last=True)

    async def json(self, value: Any, status: int = 200) -> None:
        await self.send(encode(value), status)

    async def refuse(self, error: GatewayError) -> None:
        status, body = self.envelope(error)
        source = self.error_source or ("user" if status < 500 else "platform")
        self.answer_headers.append((foundry.ERROR_SOURCE_HEADER, source.encode()))
        self.answer_headers += error.headers
        self.rates = error.rates or self.rates
        if error.retry_after is not None:
            self.answer_headers.append((b"retry-after", b"%d" % math.ceil(error.retry_after)))
        await self.json(body, status)

    async def finish(self) -> None:
        if not self._unread:
            return await self._end_body()
        # A client that is still sending reads no answer. And hypercorn waits for ever on an unread body,
        # so the discarding goes on until the answer has ended.
        discarding = self.runtime.tasks.start(self._discard_body())
        try:
            await asyncio.wait([discarding], timeout=DISCARD_SECONDS)
            await self._end_body()
        finally:
            discarding.cancel()

    async def _discard_body(self) -> None:
        while (await self._receive()).get("more_body"):
            pass

    async def _end_body(self) -> None:
        if self._end_is_due:
            self._flushes = self._unread = self._end_is_due = False
            await self.write(b"", last=True)

    async def _transmit(self, message: Message) -> None:
        self.writing_since = monotonic()
        try:
            await self._send(message)
        except OSError:  # how some servers tell of a disconnect
            self.abort()
        self.writing_since = math.inf

    async def _next_message(self) -> Message:
        message = await self._receive()
        self._unread = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message

    def _count_bytes(self, more: int, limit: int, held: int) -> None:
        self.size += more
        _check_size(self.size, limit)
        if self.size > UNCOUNTED_BYTES and self._reservation is None:
            self._reservation = Reservation(self.tenant)
            self.runtime.reserve_bytes(self._reservation, held)

    def _give_up_on_body(self) -> None:
        message = f"The request body took over {self.runtime.settings.body_timeout:g} seconds to arrive."
        self.refusal = GatewayError(message, status=408, code="request_timeout")
        self._cancel_handler()

    def _cancel_handler(self) -> None:
        if handling := self._handling:
            self._handling = None
            handling.reschedule(0)

    def _start_watching(self) -> None:
        self._watcher = self.runtime.tasks.start(self._await_disconnect())

    def _stop_watching(self) -> None:
        if self._will_watch:
            self._will_watch = False
            self.runtime.timers.cancel(WATCH_AFTER_SECONDS, self._start_watching)
        if watcher := self._watcher:
            self._watcher = None
            watcher.cancel()

    async def _await_disconnect(self) -> None:
        self._unread = False
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.abort()


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        message = f"The request body is over this server's limit of {limit} bytes."
        raise GatewayError(message, status=413, code="request_too_large")


def _naming(header: bytes, fields: list[str]) -> list[tuple[bytes, bytes]]:
    if not fields:
        return []
    value = ", ".join([quote(name[:200], safe="[]:/") for name in fields[:MAX_NAMES_HEADER]])
    if len(value) > MAX_NAMES_HEADER:
        value = value[:MAX_NAMES_HEADER].rpartition(", ")[0] + ", ..."
    return [(header, value.encode())]
