"""One HTTP request and its answer, on plain ASGI."""

import asyncio
import math
import re
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from gateway.core.errors import GatewayError
from gateway.core.ids import random_hex
from gateway.core.observer import Visit
from gateway.http.disconnects import DisconnectWatch
from gateway.http.host import Host
from gateway.protocols.errors import Envelope
from gateway.protocols.wire import encode, parse
from gateway.runtime.alarms import Interrupt

T = TypeVar("T")

JSON = (b"content-type", b"application/json")

DISCARD_SECONDS = 2
MAX_IGNORED_HEADER = 2000

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_REQUEST_ID = re.compile(r"[!-~]{1,256}")


def request_id(visit: Visit) -> str:
    """The trace id, else the caller's own id, else a new one."""
    if visit.request_id is None:
        headers = visit.headers
        if "traceparent" in headers and (traced := _TRACEPARENT.match(headers["traceparent"])):
            visit.request_id = visit.trace_id = traced[1]
        elif "x-request-id" in headers and (given := _REQUEST_ID.fullmatch(headers["x-request-id"])):
            visit.request_id = given[0]
        else:
            visit.request_id = random_hex()
    return visit.request_id


class Exchange:
    def __init__(
        self, host: Host, visit: Visit, envelope: Envelope, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self.host = host
        self.visit = visit
        self.headers = visit.headers
        self.envelope = envelope
        self.scope = scope
        self.tenant = ""
        self.answer_headers: list[tuple[bytes, bytes]] = []
        self.error_source: str | None = None  # for x-platform-error-source, where the status does not tell
        self.flushes = host.flushes  # the body's end waits for the observers
        self.started = False
        self.gone = False
        self._receive = receive
        self._send = send
        self._unread = "content-length" in self.headers or "transfer-encoding" in self.headers
        self._received = 0
        self._end_is_due = False

    @property
    def path(self) -> dict[str, str]:
        params: dict[str, str] = self.scope["path_params"]
        return params

    @property
    def query(self) -> QueryParams:
        return QueryParams(self.scope["query_string"])

    async def receive(self) -> Message:
        """ASGI's `receive`, held to the size limit."""
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self.gone, self._unread = True, False
        else:
            self._unread = message.get("more_body", False)
            self._received += len(message.get("body", b""))
            if self._received > self.host.max_body_bytes:
                raise self._too_large()
        return message

    def check_declared_size(self) -> None:
        declared = self.headers.get("content-length", "")
        if declared.isdecimal() and (len(declared) > 18 or int(declared) > self.host.max_body_bytes):
            raise self._too_large()

    async def body(self) -> bytes:
        self.check_declared_size()
        if self.headers.get("content-encoding", "identity") != "identity":
            raise GatewayError("Compressed request bodies are not supported. Send plain JSON.", status=415)
        chunks = []
        seconds = self.host.body_seconds
        try:
            with self.host.services.alarms.timeout(seconds):
                while True:
                    if chunk := (await self.receive()).get("body"):  # joining just one copies nothing
                        chunks.append(chunk)
                    if not self._unread:
                        break
        except TimeoutError:
            message = f"The request body took over {seconds:g} seconds to arrive."
            raise GatewayError(message, status=408, code="request_timeout") from None
        if self.gone:
            raise ClientDisconnect
        return b"".join(chunks)

    async def parse(self, type: type[T]) -> tuple[T, dict[str, Any]]:
        return parse(await self.body(), type)

    def name_ignored(self, names: Iterable[str]) -> None:
        if value := ", ".join([quote(name[:200], safe="[]:/") for name in names]):
            if len(value) > MAX_IGNORED_HEADER:
                value = value[:MAX_IGNORED_HEADER].rpartition(", ")[0] + ", ..."
            self.answer_headers.append((b"x-gateway-ignored", value.encode()))

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.started, self.visit.status = True, status
        ours = (
            (b"x-request-id", request_id(self.visit).encode()),
            (b"x-platform-server", self.host.server_header),
        )
        headers = [*headers, *ours, *self.answer_headers]
        try:
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
        except OSError:
            self.gone = True

    async def write(self, data: bytes, last: bool = False) -> None:
        """After the last write, the body's end waits for `finish` if that has anything to do first."""
        self._end_is_due = last and (self.flushes or self._unread)
        try:
            await self._send(
                {"type": "http.response.body", "body": data, "more_body": self._end_is_due or not last}
            )
        except OSError:  # how some servers tell of a disconnect
            self.gone = True

    async def send(self, body: bytes, status: int = 200, content_type: tuple[bytes, bytes] = JSON) -> None:
        # With a length, the body would end at its last byte, before the flush.
        length = () if self.flushes else ((b"content-length", b"%d" % len(body)),)
        await self.start(status, (content_type, *length))
        await self.write(body, last=True)

    async def json(self, value: Any, status: int = 200) -> None:
        await self.send(encode(value), status)

    async def refuse(self, error: GatewayError) -> None:
        status, body = self.envelope(error)
        source = self.error_source or ("user" if status < 500 else "platform")
        self.answer_headers.append((b"x-platform-error-source", source.encode()))
        if error.retry_after is not None:
            self.answer_headers.append((b"retry-after", b"%d" % math.ceil(error.retry_after)))
        if status in (408, 413):
            self.answer_headers.append((b"connection", b"close"))
        await self.json(body, status)

    async def finish(self) -> None:
        if self._unread:
            # A client that is still sending reads no answer, and hypercorn waits for ever on an unread body.
            with suppress(TimeoutError):
                async with asyncio.timeout(DISCARD_SECONDS):
                    while (await self._receive()).get("more_body"):
                        pass
        if self._end_is_due:
            self.flushes = self._unread = False
            await self.write(b"", last=True)

    async def until_gone(self) -> None:
        self._unread = False
        while not self.gone:
            self.gone = (await self._receive())["type"] == "http.disconnect"

    async def while_connected(self, work: Awaitable[T]) -> T:
        """The work's result. If the client leaves, it is cancelled, and this raises ClientDisconnect."""
        with Interrupt(ClientDisconnect) as interrupt, DisconnectWatch(self, interrupt):
            return await work

    def _too_large(self) -> GatewayError:
        message = f"The request body is over this server's limit of {self.host.max_body_bytes} bytes."
        return GatewayError(message, status=413, code="request_too_large")
