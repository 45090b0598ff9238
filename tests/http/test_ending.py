"""The end's order on a real socket: cleanup, commit, terminal event, flush, end of the ASGI call."""

import asyncio
import threading
import time

import pytest

from gateway import Gateway, GatewayError
from gateway.core.backend import Abilities, Backend
from gateway.core.observer import Observer
from gateway.store.runs import Runs
from tests.support import SERVERS, eventually, iter_events


class Flush(Observer):
    def __init__(self, steps):
        self.steps = steps

    async def flush(self):
        self.steps.append("flush")


@pytest.fixture(params=SERVERS)
def staged(request, monkeypatch):
    """An app, and the steps that its requests go through."""
    steps = []
    app = Gateway(store="memory", drain=0, server=request.param, keep_alive=0.05)
    app.observers.append(Flush(steps))

    @app.agent("a")
    async def agent(ctx):
        try:
            steps.append("running")
            yield "hello"
            await asyncio.sleep(float(await ctx.input_text()))
        finally:
            await asyncio.sleep(0.05)
            steps.append("cleanup")

    def spy(name):
        real = getattr(Runs, name)

        async def commit(*args, **keywords):
            await real(*args, **keywords)
            steps.append("commit")

        monkeypatch.setattr(Runs, name, commit)

    spy("save"), spy("finish")
    call = Gateway.__call__

    async def watched(self, scope, receive, send):
        async def watched_send(message):
            if b"response.completed" in message.get("body", b""):
                steps.append("terminal")
            if message["type"] == "http.response.body" and not message["more_body"]:
                steps.append("body end")
            await send(message)

        await call(self, scope, receive, watched_send)
        steps.append("returned")

    monkeypatch.setattr(Gateway, "__call__", watched)
    return app, steps


def test_normal_end(staged, serve):
    app, steps = staged
    serve(app).events("/responses", model="a", input="0")
    eventually(lambda: "returned" in steps)
    assert steps == ["running", "cleanup", "commit", "terminal", "flush", "body end", "returned"]


def test_plain_answer_ends_after_the_flush(staged, serve):
    app, steps = staged
    assert serve(app).post("/responses", model="a", input="0").json()["status"] == "completed"
    assert steps[:5] == ["running", "cleanup", "commit", "flush", "body end"]


@pytest.mark.parametrize("stream", [True, False])
def test_disconnect_keeps_the_order(staged, serve, stream):
    app, steps = staged
    with serve(app).open_request("POST /responses", {"model": "a", "input": "30", "stream": stream}):
        eventually(lambda: steps)
    eventually(lambda: "returned" in steps)
    assert [step for step in steps if step != "body end"] == [
        "running",
        "cleanup",
        "commit",
        "flush",
        "returned",
    ]


def test_silence_gets_keep_alives_that_the_sdk_skips(staged, serve):
    server = serve(staged[0])
    with server.http.stream("POST", "/responses", json={"input": "30", "stream": True}) as response:
        assert ": keep-alive" in response.iter_lines()
    assert (response.headers["cache-control"], response.headers["x-accel-buffering"]) == ("no-cache", "no")
    with server.openai.responses.stream(model="a", input="0.2") as stream:
        assert stream.get_final_response().output_text == "hello"


def test_cleanup_that_never_ends_is_bounded(app, serve, monkeypatch):
    @app.agent("a")
    async def agent(ctx):
        try:
            yield "hello"
            await asyncio.sleep(30)
        finally:
            await asyncio.sleep(30)

    server = serve(app)
    monkeypatch.setattr("gateway.runtime.run.CLEANUP_SECONDS", 0.1)
    with server.http.stream("POST", "/responses", json={"input": "x", "stream": True}) as response:
        id = next(iter_events(response))["response"]["id"]
    eventually(lambda: server.http.get(f"/responses/{id}").json().get("status") == "cancelled")


def test_headers_stop_waiting_for_a_silent_model(app, serve, monkeypatch):
    headers_came = threading.Event()

    class Late(Backend):
        abilities, count = Abilities("upstream"), None

        async def generate(self, turn, caller):
            await asyncio.to_thread(headers_came.wait, 20)
            raise GatewayError("No.", status=429)
            yield

    app.add_backend("late", Late())
    monkeypatch.setattr("gateway.runtime.run.FIRST_EVENT_SECONDS", 0.05)
    with serve(app).http.stream("POST", "/responses", json={"input": "x", "stream": True}) as response:
        headers_came.set()
        assert list(iter_events(response))[-1]["response"]["error"]["code"] == "rate_limit_exceeded"


def test_stalled_reader_stalls_its_own_producer(app, serve):
    produced, closed = [0], threading.Event()

    @app.agent("a")
    async def agent(ctx):
        try:
            while True:
                produced[0] += 1000
                yield "x" * 1000
        finally:
            closed.set()

    def stalled():
        before = produced[0]
        time.sleep(0.1)
        return before and before == produced[0]

    server = serve(app)
    with server.open_request("POST /responses", {"input": "x", "stream": True, "store": False}):
        eventually(stalled)
        assert produced[0] < 16_000_000 and not closed.is_set()  # the kernel's buffers hold most of it
        assert server.http.get("/health").status_code == 200
    assert closed.wait(5)
