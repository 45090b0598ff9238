"""One HTTP request to one server, with its timeouts. The only module that needs aiohttp."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from gateway.backends.upstream.pool import TIMED_OUT, UNREACHABLE
from gateway.backends.upstream.server import Server
from gateway.backends.upstream.sse import Splitter
from gateway.backends.upstream.watchdog import Watchdog
from gateway.core.errors import GatewayError
from gateway.protocols.client import Reader, Request, upstream_error
from gateway.protocols.upstream_errors import upstream_fault
from gateway.runtime.alarms import Alarms

E = TypeVar("E")

KEEP_ALIVE_SECONDS = 15
USAGE_SECONDS = 1  # how long a finished answer waits for its usage
ERROR_SECONDS = 2  # and a refusal for its body
MAX_ERROR_BYTES = 64 * 1024
MAX_HELD_BYTES = 256 * 2**20  # a plain answer, or what a stream sends between two events

_BOM = b"\xef\xbb\xbf"
_UNREADABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)


class Transport:
    """Connections belong to an event loop, and an embedded app may be called on several."""

    def __init__(self) -> None:
        self._sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, asyncio.Task[None]]] = {}
        self._alarms = Alarms()
        self._pooled_until: dict[Server, float] = {}  # how long it may have an idle connection

    async def close(self) -> None:
        if held := self._sessions.pop(asyncio.get_running_loop(), None):
            held[1].cancel()
            await held[0].close()

    async def exchange(
        self, server: Server, request: Request, headers: Mapping[str, str], reader: Reader[E]
    ) -> AsyncGenerator[list[E], None]:
        """The answer's events, a read at a time. A request without a body is a GET."""
        loop = asyncio.get_running_loop()
        target = server.target
        deadline = time.monotonic() + target.first_token_timeout
        response = watchdog = None
        answered = started = False
        try:
            with self._alarms.timeout(target.first_token_timeout):
                response = await self._send(loop, server, request, headers)
                answered = True
                if response.status >= 300:
                    raise await _refusal(response)
                content = response.content
                read = await _opening(content)
                if read[:1] in b"{[":
                    reader.whole(await _rest(content, read))
                    reader.closed = True

            splitter = Splitter()
            watchdog = Watchdog(lambda: content.set_exception(TimeoutError()))
            held = 0
            waits_for_usage = False
            while not reader.closed:
                if not read:
                    with suppress(*_UNREADABLE):  # the last event may lack its blank line, or be cut
                        for data in splitter.feed(b"\n\n"):
                            reader.feed(data)
                    break
                held += len(read)
                datas = splitter.feed(read)
                for data in datas:
                    reader.feed(data)
                    if reader.closed:
                        break
                if reader.closed:
                    break
                if reader.events:
                    started, held = True, 0
                    watchdog.deadline = math.inf  # a slow client is not a silent server
                    yield reader.events
                    reader.events.clear()
                elif held > MAX_HELD_BYTES:
                    raise _too_large()
                if reader.finished:
                    if not waits_for_usage:
                        waits_for_usage, deadline = True, time.monotonic() + USAGE_SECONDS
                elif started and datas:  # comments prove only that a proxy is alive
                    deadline = time.monotonic() + target.idle_timeout
                watchdog.watch(deadline)
                try:
                    read = await _read(content)
                except TimeoutError:
                    if not reader.finished:
                        raise
                    break
            reader.end()
            if reader.closed and not content.is_eof():
                # The body's end is on its way, and with it the connection goes back to the pool.
                loop.call_later(USAGE_SECONDS, response.close)
                response = None
        except (GatewayError, aiohttp.ClientError, OSError, *_UNREADABLE) as error:
            # What came with the failure is passed on, so that the result does not depend on the reads.
            if reader.events:
                yield reader.events
            raise _explained(error, server, started) from None
        finally:
            if watchdog:
                watchdog.close()
            if answered:
                self._pooled_until[server] = time.monotonic() + KEEP_ALIVE_SECONDS
            if response is not None:
                response.close()
        if reader.events:
            yield reader.events

    async def _send(
        self, loop: asyncio.AbstractEventLoop, server: Server, request: Request, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        session = (self._sessions.get(loop) or self._open(loop))[0]
        may_be_stale = time.monotonic() < self._pooled_until.get(server, 0)
        while True:
            try:
                return await session.request(
                    "POST" if request.body else "GET",
                    _url(server.base, request.path, server.query),
                    data=request.body or None,
                    headers=headers,
                    allow_redirects=False,
                    proxy=server.target.proxy,
                    timeout=_timeout(server.target.connect_timeout),
                )
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError) as error:
                # A server may close an idle connection just as it is reused. That is not a failure.
                if not may_be_stale or isinstance(error, aiohttp.ClientConnectorError):
                    raise
                may_be_stale = False

    def _open(self, loop: asyncio.AbstractEventLoop) -> tuple[aiohttp.ClientSession, asyncio.Task[None]]:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS)
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

        async def close_with_loop() -> None:
            try:
                await loop.create_future()
            except asyncio.CancelledError:
                await self.close()

        self._sessions = {other: held for other, held in self._sessions.items() if not other.is_closed()}
        self._sessions[loop] = session, loop.create_task(close_with_loop())
        return self._sessions[loop]


@lru_cache(maxsize=1024)
def _url(base: str, path: str, query: str) -> URL:
    return URL(f"{base}{path}{'&' if '?' in path else '?'}{query}" if query else base + path)


@lru_cache
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=connect)


async def _read(content: aiohttp.StreamReader) -> bytes:
    """Empty at the end, clean or not: the reader knows whether the answer was whole."""
    try:
        return await content.readany()
    except aiohttp.ClientError:
        # aiohttp has no public way to the bytes that came before a connection broke.
        return content._read_nowait(-1)


async def _opening(content: aiohttp.StreamReader) -> bytes:
    """Enough to tell JSON from a stream: servers do not always send what was asked for, or label it."""
    opening = b""
    while _BOM.startswith(opening):
        if not (read := await _read(content)):
            raise upstream_fault("The upstream's answer was empty.")
        opening = (opening + read).removeprefix(_BOM).lstrip()
    return opening


async def _rest(content: aiohttp.StreamReader, opening: bytes) -> bytes:
    reads, size = [opening], len(opening)
    while not content.at_eof() and (read := await _read(content)):
        reads.append(read)
        if (size := size + len(read)) > MAX_HELD_BYTES:
            raise _too_large()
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


def _too_large() -> GatewayError:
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
