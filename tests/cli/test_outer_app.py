"""`gateway serve` of a file whose app mounts a gateway."""

import pytest

from tests.agents import texts
from tests.background import ended
from tests.marks import slow
from tests.support import iter_events

WRAP = """
import asyncio, contextlib
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from gateway import Gateway
gateway = Gateway()

@gateway.agent("patient")
async def patient(ctx):
    yield "waiting"
    await ctx.shutdown.wait()

@contextlib.asynccontextmanager
async def lifespan(app):
    async with {}:
        yield dict(word="mine")
    print("their lifespan ended", flush=True)

app = FastAPI(lifespan=lifespan)
app.mount("/ai", gateway)

@app.get("/health")
def health(request: Request):
    return request.state.word

@app.get("/mine")
def mine():
    async def slowly():
        yield "one "
        await gateway.runtime.drain.shutdown.wait()
        await asyncio.sleep(2)
        yield "two"

    return StreamingResponse(slowly())

@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-outer"] = "yes"
    return response
"""


@pytest.mark.parametrize(
    ("flags", "inner"),
    [
        ("--server=hypercorn", "gateway.lifespan()"),
        slow("--server=uvicorn", "contextlib.nullcontext()"),
        slow("--workers=2", "contextlib.nullcontext()"),
        slow("--workers=2 --server=uvicorn", "gateway.lifespan()"),
    ],
)
def test_the_files_app_is_served_and_its_gateway_gets_the_flags_and_the_drain(spawn, tmp_path, flags, inner):
    (tmp_path / "wrap.py").write_text(WRAP.format(inner))
    server = spawn("wrap.py", "--api-key", "k", *flags.split(), key="k")
    assert f"{server.url}/ai/v1/responses" in server.log
    assert server.http.get("/health").json() == "mine"
    assert server.http.get("/v1/models").status_code == 404
    assert server.with_key("wrong").http.get("/ai/v1/models").status_code == 401
    body = {"model": "patient", "input": "x", "stream": True}
    with server.http.stream("POST", "/ai/v1/responses", json=body) as response:
        assert response.headers["x-outer"] == "yes"
        next(events := iter_events(response))
        assert server.terminate() == 0
        assert list(events)[-1]["type"] == "response.completed"
    assert "their lifespan ended" in server.log and "Traceback" not in server.log, server.log


@pytest.mark.slow
def test_the_apps_own_requests_get_the_drain_too(spawn, tmp_path):
    (tmp_path / "wrap.py").write_text(WRAP.format("gateway.lifespan()"))
    server = spawn("wrap.py", "--drain-delay", 0)
    with server.http.stream("GET", "/mine") as response:
        assert next(text := response.iter_text()) == "one "
        assert server.terminate() == 0
        assert list(text) == ["two"]


SLOW_START = """
import asyncio, contextlib
from starlette.applications import Starlette
from starlette.routing import Mount
from gateway import Gateway

@contextlib.asynccontextmanager
async def open_stock(app):
    yield "tea"

gateway, opened = Gateway(lifespan=open_stock), []

@gateway.agent("stock", resumable=True)
async def stock(ctx):
    if not ctx.resumed:
        await asyncio.sleep(3600)
    return opened[0]

@contextlib.asynccontextmanager
async def lifespan(app):
    await asyncio.sleep(0.5)
    async with gateway.lifespan():
        opened.append(gateway.resources)
        yield

app = Starlette(routes=[Mount("/", gateway)], lifespan=lifespan)
"""


@pytest.mark.slow
def test_no_run_is_resumed_before_the_apps_lifespan_has_started(spawn, tmp_path):
    (tmp_path / "wrap.py").write_text(SLOW_START)
    first = spawn("wrap.py")
    id = first.post("/responses", model="stock", input="x", background=True).json()["id"]
    assert first.terminate() == 0
    assert texts(ended(spawn("wrap.py"), id)) == ["tea"]
