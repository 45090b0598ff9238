"""The drain of an app that holds gateways, for the requests that it answers itself."""

import asyncio
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_CLOSE = (b"connection", b"close")


class OuterApp:
    def __init__(self, app: ASGIApp, drain_seconds: float) -> None:
        self._app = app
        self._drain_seconds = drain_seconds
        self._deadline: float | None = None
        self._open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_close(message: Message) -> None:
            if self._deadline and message["type"] == "http.response.start" and scope["http_version"] == "1.1":
                others = [header for header in message.get("headers", ()) if header[0] != _CLOSE[0]]
                message = {**message, "headers": [*others, _CLOSE]}
            await send(message)

        self._open_requests += 1
        try:
            await self._app(scope, receive, send_with_close)
        finally:
            self._open_requests -= 1

    async def announce_shutdown(self) -> None:
        self._deadline = monotonic() + self._drain_seconds

    async def drain(self) -> None:
        while self._open_requests and monotonic() < (self._deadline or 0):
            await asyncio.sleep(0.02)
