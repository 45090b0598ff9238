"""One HTTP request to one server, and the reading of its answer, with their timeouts."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import monotonic
from typing import Any

import aiohttp
import msgspec

from gateway.backends.upstream.connections import HTTPConnections
from gateway.backends.upstream.pool import TIMED_OUT, UNREACHABLE
from gateway.backends.upstream.server import Server
from gateway.backends.upstream.sse import Splitter
from gateway.core.errors import GatewayError
from gateway.core.events import Arguments
from gateway.core.items import Reasoning, Refusal, Text
from gateway.protocols.client import Reader, Request, upstream_error
from gateway.protocols.upstream_errors import upstream_fault

USAGE_SECONDS = 1  # how long a finished answer waits for its usage, and then for its body's end
ERROR_SECONDS = 2  # and a refusal for its body
MAX_ERROR_BYTES = 64 * 1024
MAX_HELD_BYTES = 256 * 2**20  # a plain answer, or what a stream sends between two events

_EMPTY_DELTAS = (Text(""), Reasoning(""), Refusal(""), Arguments(""))
_BOM = b"\xef\xbb\xbf"
_UNREADABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)
_FAILURES = (GatewayError, aiohttp.ClientError, OSError, *_UNREADABLE)


class Call:
    """`open` it, and `read` until it is `over`. After each, take the reader's events. Then `close` it.

    A failure is not raised but kept, so that the events which came with it are passed on first: the result
    must not depend on how the bytes were split.
    """

    def __init__(self, connections: HTTPConnections, server: Server, reader: Reader[Any]) -> None:
        self.over = False
        self.failure: GatewayError | None = None
        self._connections = connections
        self._server = server
        self._reader = reader
        self._response: aiohttp.ClientResponse | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._deadline = monotonic() + server.target.first_token_timeout
        self._patience: float | None = None  # for the next read, if the last one has earned a new deadline
        self._held = 0
        self._last_output = monotonic()
        self._started = self._awaits_usage = self._is_reading = False

    @property
    def headers(self) -> Iterable[tuple[bytes, bytes]]:
        return () if self._response is None else self._response.raw_headers

    async def open(self, request: Request, headers: Mapping[str, str]) -> None:
        try:
            async with asyncio.timeout(self._server.target.first_token_timeout):
                response = self._response = await self._connections.send(self._server, request, headers)
                if response.status >= 300:
                    raise await _refusal(response)
                self._content = response.content
                await self._begin(response)
        except _FAILURES as error:
            self._fail(error)

    async def read(self) -> None:
        if self._patience is not None:
            self._deadline, self._patience = monotonic() + self._patience, None
        if self._deadline < self._timer_due:
            self._set_timer()
        self._is_reading = True
        try:
            try:
                read = await _read(self._content)
            except TimeoutError:
                if not self._reader.finished:
                    raise
                return self._end()
            finally:
                self._is_reading = False
            self._feed(read)
        except _FAILURES as error:
            self._fail(error)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._response is not None:
            is_whole = self._reader.closed and not self.failure
            self._connections.release(self._server, self._response, USAGE_SECONDS if is_whole else 0)

    async def _begin(self, response: aiohttp.ClientResponse) -> None:
        content = response.content
        opening = await _opening(content)
        if opening[0] in b"{[":
            self._reader.whole(opening if content.at_eof() else await read_rest(content, opening))
            return self._end()
        self._splitter = Splitter()
        self._feed(opening)

    def _feed(self, read: bytes) -> None:
        reader = self._reader
        if not read:
            with suppress(*_UNREADABLE):  # the last event may lack its blank line, or be cut
                for data in self._splitter.feed(b"\n\n"):
                    reader.feed(data)
            return self._end()
        withheld, pings = reader.withheld, reader.pings
        for data in self._splitter.feed(read):
            reader.feed(data)
            if reader.closed:
                return self._end()
        # Comments and empty deltas prove only that the connection is alive.
        has_output = any(map(_is_output, reader.events))
        if has_output:
            self._started, self._held = True, 0
        else:
            self._held += len(read)
            if self._held > MAX_HELD_BYTES:
                raise too_large()
        if not reader.finished:
            target = self._server.target
            if has_output or reader.withheld > withheld:
                self._patience, self._last_output = target.idle_timeout, monotonic()
            elif self._started and reader.pings > pings:
                # Anthropic sends only pings while it buffers a long argument, but not for ever.
                left = self._last_output + target.first_token_timeout - monotonic()
                self._patience = min(target.idle_timeout, left)
        elif not self._awaits_usage:
            self._awaits_usage, self._patience = True, USAGE_SECONDS

    def _set_timer(self) -> None:
        """Nearly every read puts the deadline off, so one timer serves many, and checks it when it is due."""
        if self._timer:
            self._timer.cancel()
        self._timer_due = self._deadline
        self._timer = asyncio.get_running_loop().call_later(
            self._deadline - monotonic(), self._check_deadline
        )

    def _check_deadline(self) -> None:
        was_due, self._timer_due = self._timer_due, math.inf
        if not self._is_reading:  # a slow client is not a silent server. The next read sets a timer
            return
        if self._deadline > was_due:
            self._set_timer()
        else:
            self._content.set_exception(TimeoutError())

    def _end(self) -> None:
        self._reader.end()
        self.over = True

    def _fail(self, error: Exception) -> None:
        self.over, self.failure = True, _explained(error, self._server, self._started)


def _is_output(event: object) -> bool:
    return event != "" if type(event) is str else event not in _EMPTY_DELTAS


async def _read(content: aiohttp.StreamReader) -> bytes:
    """Empty at the end, clean or not: the reader knows whether the answer was whole."""
    try:
        return await content.readany()
    except aiohttp.ClientError as error:
        # While it holds an error, aiohttp gives out none of the bytes that came before the connection broke.
        content.set_exception(None)  # type: ignore[arg-type]
        unread = content.read_nowait()
        content.set_exception(error)
        return unread


async def _opening(content: aiohttp.StreamReader) -> bytes:
    """Enough to tell JSON from a stream: servers do not always send what was asked for, or label it."""
    opening = b""
    while _BOM.startswith(opening):
        if not (read := await _read(content)):
            raise upstream_fault("The upstream's answer was empty.")
        opening = (opening + read).removeprefix(_BOM).lstrip()
    return opening


async def read_rest(content: aiohttp.StreamReader, opening: bytes) -> bytes:
    reads, size = [opening], len(opening)
    while not content.at_eof() and (read := await _read(content)):
        reads.append(read)
        if (size := size + len(read)) > MAX_HELD_BYTES:
            raise too_large()
    return b"".join(reads)


async def _refusal(response: aiohttp.ClientResponse) -> GatewayError:
    body = b""
    with suppress(TimeoutError):
        async with asyncio.timeout(ERROR_SECONDS):
            while len(body) < MAX_ERROR_BYTES and (read := await _read(response.content)):
                body += read
    return upstream_error(body, response.status, _retry_after(response.headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (
        ("retry-after", float),
        ("retry-after", lambda date: parsedate_to_datetime(date).timestamp() - time.time()),
        ("retry-after-ms", lambda milliseconds: float(milliseconds) / 1000),
    ):
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(wait := seconds(headers[name])):
                return max(0.0, float(wait))
    return None


def too_large() -> GatewayError:
    message = f"The upstream sent over {MAX_HELD_BYTES >> 20} MiB in one piece."
    return GatewayError(message, status=502, code="output_too_large")


def _explained(error: BaseException, server: Server, started: bool) -> GatewayError:
    """aiohttp's own messages hold the address, so only the kind of failure is told."""
    if isinstance(error, GatewayError):
        return server.scrubbed(error)
    if isinstance(error, _UNREADABLE):
        message = f"The upstream's answer is not valid {server.profile.protocol.title()}: {error}"
        return server.scrubbed(upstream_fault(message[:500]))
    target = server.target
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        cause = f"no connection within {target.connect_timeout:g} seconds"
    elif isinstance(error, TimeoutError):
        seconds = target.idle_timeout if started else target.first_token_timeout
        message = f"The upstream {'was silent for' if started else 'gave no answer in'} {seconds:g} seconds."
        return GatewayError(message, status=504, code=TIMED_OUT)
    elif isinstance(error, aiohttp.ClientSSLError):
        cause = "TLS failed"
    elif isinstance(error, aiohttp.ClientConnectorDNSError):
        cause = "its name does not resolve"
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = "it accepts no connection"
    else:
        cause = f"the connection broke ({type(error).__name__})"
    return GatewayError(f"The upstream cannot be reached: {cause}.", status=502, code=UNREACHABLE)
