"""Connections to MCP servers: opened on first use, shared by all requests, reopened after a failure."""

import asyncio
import contextvars
import logging
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import DecodeError, json

from gateway.core.errors import GatewayError
from gateway.core.items import Tool
from gateway.pipeline.tools.runnable import Runnable
from gateway.pipeline.tools.server import MCPServer

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as Listed

log = logging.getLogger("gateway")

# An agent may configure a server for each user, so one that is not attached to a model does not stay.
IDLE_SECONDS = 600
# Requests share a list of tools for this long. No longer, since listing is also what finds a dead
# connection while a retry is still safe.
LISTING_SECONDS = 1


class MCPConnections:
    def __init__(self) -> None:
        self._connections: dict[Hashable, _MCPConnection] = {}
        self._holders: set[asyncio.Task[None]] = set()

    async def tools_of(self, server: MCPServer, lasting: bool) -> list[Runnable]:
        try:
            was_open = _key(server) in self._connections
            try:
                return await self._list(server, lasting)
            except Exception as error:
                if not was_open or isinstance(error, (TimeoutError, GatewayError)):
                    raise
                return await self._list(server, lasting)
        except GatewayError as error:
            log.error("%s", error)
            raise
        except Exception:
            log.exception("The MCP server '%s' did not list its tools", server.name)
            message = (
                f"The MCP server '{server.name}' did not list its tools. The server's log has the cause."
            )
            raise GatewayError(message, status=502, code="mcp_server_unavailable") from None

    async def close(self) -> None:
        for connection in self._connections.values():
            connection.retire()
        loop = asyncio.get_running_loop()
        if holders := [task for task in self._holders if task.get_loop() is loop]:
            await asyncio.wait(holders)

    async def _list(self, server: MCPServer, lasting: bool) -> list[Runnable]:
        connection = self._connection(server, lasting)
        try:
            async with asyncio.timeout(server.timeout), connection.use() as client:
                tools = await connection.listing.of(client)
        except Exception:
            connection.retire()
            raise
        server.check_names([tool.name for tool in tools])
        return [
            Runnable(
                Tool(tool.name, tool.description, tool.input_schema),
                partial(self._call, server, lasting, tool.name),
                server,
                server.needs_approval(tool.name),
            )
            for tool in tools
            if server.allowed_tools is None or tool.name in server.allowed_tools
        ]

    async def _call(self, server: MCPServer, lasting: bool, name: str, arguments: str, ctx: object) -> str:
        try:
            values = json.decode(arguments, type=dict[str, Any])
        except DecodeError as error:
            raise GatewayError(f"Invalid arguments: {error}") from None
        from mcp.shared.exceptions import SessionNotFoundError

        try:
            result = await self._call_once(server, lasting, name, values)
        except SessionNotFoundError:
            # The server refused it unread. No other failure is retried, since the tool may have acted.
            result = await self._call_once(server, lasting, name, values)
        if result.is_error:
            raise GatewayError(_text(result))
        return _text(result)

    async def _call_once(
        self, server: MCPServer, lasting: bool, name: str, values: dict[str, Any]
    ) -> "CallToolResult":
        connection = self._connection(server, lasting)
        try:
            async with asyncio.timeout(server.timeout), connection.use() as client:
                if await connection.listing.has(client, name):
                    return await client.call_tool(name, values)
        except TimeoutError:
            raise GatewayError(f"The tool gave no result within {server.timeout:g} seconds.") from None
        except Exception as error:
            from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
            from mcp.types import INVALID_PARAMS

            if isinstance(error, (ConnectionClosedError, SessionNotFoundError)) or not isinstance(
                error, MCPError
            ):
                connection.retire()
            elif error.code == INVALID_PARAMS:
                raise GatewayError(error.message) from None
            raise
        raise GatewayError("The server no longer offers this tool.")

    def _connection(self, server: MCPServer, lasting: bool) -> "_MCPConnection":
        key = _key(server)
        connection = self._connections.get(key)
        if (
            connection is None
            or connection.retired
            or connection.holder.get_loop() is not asyncio.get_running_loop()
        ):
            connection = self._connections[key] = _MCPConnection(server)
            self._holders.add(connection.holder)
            connection.holder.add_done_callback(partial(self._forget, key))
        connection.lasting = connection.lasting or lasting
        return connection

    def _forget(self, key: Hashable, holder: asyncio.Task[None]) -> None:
        self._holders.discard(holder)
        if key in self._connections and self._connections[key].holder is holder:
            del self._connections[key]


def _key(server: MCPServer) -> Hashable:
    return server.name, server.command, server.cwd, server.url, *server.env.items(), *server.headers.items()


class _Listing:
    def __init__(self) -> None:
        self._tools: list[Listed] = []
        self._good_until = 0.0
        self._lock = asyncio.Lock()

    async def of(self, client: "Client") -> list["Listed"]:
        async with self._lock:
            if time.monotonic() >= self._good_until:
                self._tools, self._good_until = await _all_pages(client), time.monotonic() + LISTING_SECONDS
            return self._tools

    async def has(self, client: "Client", name: str) -> bool:
        """The SDK lists after calling a tool that it has not seen. An expiry then would run it twice."""
        tools = self._tools if self._good_until else await self.of(client)
        return any(tool.name == name for tool in tools)


async def _all_pages(client: "Client") -> list["Listed"]:
    """An empty cursor is a cursor. A server that means the end by it gives it again, or refuses it."""
    from mcp.shared.exceptions import MCPError
    from mcp.types import INVALID_PARAMS

    page = await client.list_tools()
    tools = {tool.name: tool for tool in page.tools}
    cursors = set()
    while (cursor := page.next_cursor) is not None and cursor not in cursors:
        cursors.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor or error.code != INVALID_PARAMS:
                raise
            break
        tools |= {tool.name: tool for tool in page.tools}
    return list(tools.values())


class _MCPConnection:
    """One connection. It has a task of its own, since the SDK must be left in the task that entered it."""

    def __init__(self, server: MCPServer) -> None:
        self.lasting = False
        self.retired = False
        self.listing = _Listing()
        self._client: Client | None = None
        self._failure: Exception | None = None
        self._settled = asyncio.Event()
        self._users = 0
        self._idle: asyncio.TimerHandle | None = None
        self._ended = False
        # Without the context of the request that happened to come first.
        self.holder = asyncio.create_task(self._hold(server), context=contextvars.Context())
        self.holder.add_done_callback(lambda _: self._settled.set())

    @asynccontextmanager
    async def use(self) -> AsyncIterator["Client"]:
        self._users += 1
        if self._idle:
            self._idle.cancel()
        try:
            await self._settled.wait()
            if self._client is None:
                raise ConnectionError("no connection to the MCP server") from self._failure
            yield self._client
        finally:
            self._users -= 1
            if self.retired:
                self.retire()
            elif not (self._users or self.lasting):
                self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.retire)

    def retire(self) -> None:
        """It takes no new work, and closes once the calls under way have ended."""
        self.retired = True
        if not (self._users or self._ended):
            self._ended = True  # a second cancellation would cut the SDK's cleanup short
            with suppress(RuntimeError):  # its loop has closed
                self.holder.cancel()

    async def _hold(self, server: MCPServer) -> None:
        try:
            await asyncio.to_thread(import_module, "mcp.client.client")  # slow enough to stall streams
            async with AsyncExitStack() as stack:
                self._client = await _connect(server, stack)
                self._settled.set()
                with suppress(asyncio.CancelledError):  # so that the SDK closes in good order
                    await asyncio.Future()
        except Exception as error:
            self._failure = error
            if self._client:
                log.warning("The connection to the MCP server '%s' broke: %r", server.name, error)
        finally:
            self._client, self.retired, self._ended = None, True, True


async def _connect(server: MCPServer, stack: AsyncExitStack) -> "Client":
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    target: Any
    if server.url:
        # Its constructor reads the certificates. Each use has our own timeout around it.
        http = await asyncio.to_thread(httpx2.AsyncClient, headers=server.headers, timeout=None)
        await stack.enter_async_context(http)
        target = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
    else:
        program, *args = server.command
        target = StdioServerParameters(command=program, args=args, env=server.env, cwd=server.cwd)
    return await stack.enter_async_context(Client(target, cache=None))


def _text(result: "CallToolResult") -> str:
    pieces = []
    for block in result.content:
        if block.type == "resource_link":
            pieces.append(f"{block.name}: {block.uri}")
        else:
            holder = block.resource if block.type == "resource" else block
            pieces.append(getattr(holder, "text", f"[{block.type} left out: only text can be passed on]"))
    if (structured := result.structured_content) is not None and not _repeats(pieces, structured):
        pieces.append(json.encode(structured).decode())
    return "\n".join(pieces)


def _repeats(texts: list[str], structured: Any) -> bool:
    """Whether the texts hold all of it. The Python SDK wraps a value in `result`, and splits a list."""
    if not texts:
        return False
    values = [_decoded(text) for text in texts]
    if isinstance(structured, dict) and structured.keys() == {"result"} and structured not in values:
        structured = structured["result"]
    return structured in (*texts, *values, texts, values)


def _decoded(text: str) -> Any:
    try:
        return json.decode(text)
    except (DecodeError, RecursionError):
        return text
