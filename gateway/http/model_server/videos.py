"""A simulated video's state and content."""

import asyncio

from gateway.backends.simulator.videos import VideoJob
from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange
from gateway.http.paging import query_of


async def get(exchange: Exchange) -> None:
    await exchange.json((await _job(exchange)).to_wire(exchange.path["id"]))


async def content(exchange: Exchange) -> None:
    if query_of(exchange, "variant").get("variant", "video") != "video":
        raise GatewayError("With the simulator, 'variant' must be 'video'.", param="variant")
    job = await _job(exchange)
    if not job.is_done:
        raise GatewayError("The video is not ready yet. Wait until its status is 'completed'.", status=404)
    await exchange.send(await asyncio.to_thread(job.mp4), content_type=(b"content-type", b"video/mp4"))


async def _job(exchange: Exchange) -> VideoJob:
    return await VideoJob.from_id(exchange.path["id"], exchange.runtime.sealer, exchange.tenant)
