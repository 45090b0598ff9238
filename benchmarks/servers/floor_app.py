"""Bare Starlette moving about the same bytes, with no protocol, store or checks: SERVER PORT [UPSTREAM]."""

import asyncio
import sys

import msgspec
import uvloop
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from gateway.config.settings import Settings
from gateway.server.serve import listen, serve

PADDING = "x" * 700
DELTAS = [b'data: {"padding":"%b","delta":"t%d "}\n\n' % (b"x" * 170, number) for number in range(200)]


async def frames(model, last):
    if model == "paced":
        for delta in DELTAS:
            await asyncio.sleep(0.002)
            yield delta
    yield (b"".join(DELTAS) if model == "burst" else b"") + b"data: %b\n\n" % last


async def respond(request):
    body = msgspec.json.decode(await request.body())
    answer = msgspec.json.encode({"id": "resp", "padding": PADDING})
    if body.get("stream"):
        return StreamingResponse(frames(body["model"], answer), media_type="text/event-stream")
    return Response(answer, media_type="application/json")


async def relay(request):
    upstream = await session.post(sys.argv[3] + "/chat/completions", data=await request.body())
    if upstream.content_type == "application/json":
        return Response(await upstream.read(), media_type="application/json")
    return StreamingResponse(upstream.content.iter_any(), media_type="text/event-stream")


async def main():
    global session
    if len(sys.argv) > 3:
        import aiohttp

        session = aiohttp.ClientSession()
    routes = {"/responses": respond, "/invocations": respond, "/v1/chat/completions": relay}
    app = Starlette(routes=[Route(path, handler, methods=["POST"]) for path, handler in routes.items()])
    await serve(
        app, Settings(server=sys.argv[1]), listen("127.0.0.1", int(sys.argv[2])), asyncio.Event().wait
    )


uvloop.run(main())
