"""The one handler of all routes whose answer is the backend's own bytes."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any

from gateway.core.backend import Payload
from gateway.core.errors import GatewayError
from gateway.core.ids import new_key
from gateway.core.turn import FormField
from gateway.http.exchange import Exchange
from gateway.http.model_server.forms import read_form
from gateway.http.model_server.naming import model_for
from gateway.http.model_server.routes import DEPLOYMENT
from gateway.http.sse import EventStream
from gateway.http.tasks import started
from gateway.protocols.images.server import error_frame
from gateway.protocols.model_server.server import KINDS, to_task


async def answer(exchange: Exchange) -> None:
    route = exchange.info.route.removeprefix(DEPLOYMENT)
    kind = KINDS[route]
    is_below_version = exchange.scope["path"].endswith(f"/v1{route}") or not kind.may_be_at_root
    is_form = exchange.headers.get("content-type", "").lower().startswith("multipart/")
    async with AsyncExitStack() as stack:
        body: dict[str, Any] | list[FormField]
        if kind.takes_forms and is_form:
            body = await stack.enter_async_context(read_form(exchange))
        else:
            body, _ = await exchange.parse(dict[str, Any])
        task = await exchange.translate(to_task, kind, f"/v1{route}" if is_below_version else route, body)
        task.model = model_for(exchange, exchange.path.get("deployment") or task.model)
        _, events = await stack.enter_async_context(started(exchange, f"{kind.id_prefix}-{new_key()}", task))
        await _deliver(exchange, (event async for event in events if type(event) is Payload))


async def _deliver(exchange: Exchange, payloads: AsyncIterator[Payload]) -> None:
    """The backend ends before the answer does, so that a client that has its answer has been charged."""
    first = await anext(payloads)
    content_type = (b"content-type", first.content_type.encode())
    exchange.answer_headers.append((b"x-content-type-options", b"nosniff"))
    if first.is_whole:
        await anext(payloads, None)
        await exchange.send(first.data, content_type=content_type)
    elif first.content_type.startswith("text/event-stream"):
        with EventStream(exchange) as stream:
            last = b""
            try:
                await stream.write(first.data)
                async for payload in payloads:
                    await stream.write(payload.data)
            except GatewayError as error:
                last = error_frame(error)
            await stream.write(last, last=True)
    else:
        await exchange.start(200, [content_type])
        await exchange.write(first.data)
        async for payload in payloads:
            await exchange.write(payload.data)
        await exchange.write(b"", last=True)
