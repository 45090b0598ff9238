"""What the routes work with."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from gateway.http.access import Access
from gateway.runtime.runtime import Runtime
from gateway.runtime.services import Services
from gateway.runtime.stored import Stored

SCOPE_KEY = "gateway"


class InvocationHandlers(Struct):
    invoke: Callable[..., Awaitable[Any]] | None = None
    get: Callable[..., Awaitable[Any]] | None = None
    cancel: Callable[..., Awaitable[Any]] | None = None
    websocket: Callable[..., Awaitable[Any]] | None = None
    documents: dict[str, Any] = {}  # by file name


class Host(Struct, kw_only=True):
    services: Services
    runtime: Runtime
    stored: Stored
    access: Access
    invocations: InvocationHandlers
    max_body_bytes: int
    body_seconds: float
    keep_alive_seconds: float
    foundry: bool
    server_header: bytes
    flushes: bool  # some observer must be flushed before a body ends
    busy: int = 0  # requests that the drain waits for, beside runs
