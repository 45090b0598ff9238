"""Image generation."""

import asyncio
from contextlib import aclosing

from gateway.core.errors import GatewayError
from gateway.core.ids import new_key
from gateway.core.turn import ImageTask
from gateway.http.exchange import Exchange
from gateway.http.sse import EventStream
from gateway.http.tasks import Job, admitted
from gateway.models import images as wire
from gateway.protocols.images import server as images


async def create(exchange: Exchange) -> None:
    asked = images.to_task(*await exchange.parse(wire.CreateImage))
    async with admitted(exchange, f"img-{new_key()}", asked) as job:
        if job.task.stream:
            await exchange.while_connected(_stream(exchange, job))
        else:
            await exchange.send(await exchange.while_connected(images.body(job.draw())))


async def _stream(exchange: Exchange, job: Job[ImageTask]) -> None:
    """The headers wait a while for the first frame, so that the model's refusal is an HTTP error."""
    patience = exchange.host.services.limits.first_event_seconds
    last = b""
    async with aclosing(images.frames(job.task, job.draw())) as frames:
        first = asyncio.ensure_future(anext(frames))
        with EventStream(exchange) as stream:
            try:
                await asyncio.wait([first], timeout=patience)
                if not first.done():
                    await stream.write(b"")
                await stream.write(await first)
                async for frame in frames:
                    await stream.write(frame)
            except GatewayError as error:
                if not exchange.started:
                    raise
                job.failed(error)
                last = images.error_frame(error)
            finally:
                if first.cancel():  # a generator cannot be closed while it runs
                    await asyncio.wait([first])
            await stream.write(last, last=True)
