"""Image generation."""

import asyncio
from contextlib import aclosing

from gateway.core.errors import GatewayError
from gateway.core.ids import new_key
from gateway.core.turn import ImageTask
from gateway.http.exchange import Exchange
from gateway.http.sse import EventStream
from gateway.http.tasks import started
from gateway.models import images as wire
from gateway.protocols.images import server as images
from gateway.runtime import run


async def create(exchange: Exchange) -> None:
    asked = images.to_task(*await exchange.parse(wire.CreateImage))
    async with started(exchange, f"img-{new_key()}", asked) as (task, drawings):
        if task.stream:
            await _stream(exchange, task, drawings)
        else:
            await exchange.send(await images.body(drawings))


async def _stream(exchange: Exchange, task: ImageTask, drawings: images.Drawings) -> None:
    """The headers wait a while for the first frame, so that the model's refusal is an HTTP error."""
    last = b""
    async with aclosing(images.frames(task, drawings)) as frames:
        first = asyncio.ensure_future(anext(frames))
        with EventStream(exchange) as stream:
            try:
                await asyncio.wait([first], timeout=run.FIRST_EVENT_SECONDS)
                if not first.done():
                    await stream.write(b"")
                await stream.write(await first)
                async for frame in frames:
                    await stream.write(frame)
            except GatewayError as error:
                if not exchange.started:
                    raise
                last = images.error_frame(error)
            finally:
                if first.cancel():  # a generator cannot be closed while it runs
                    await asyncio.wait([first])
            await stream.write(last, last=True)
