"""The limits on what one body, one tenant or one reader may take of a process."""

import asyncio
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from starlette.responses import Response

from gateway.core.errors import GatewayError
from gateway.http import body_limits
from tests.agents import make_app
from tests.background import start_stream
from tests.http.websocket import Socket, open_socket
from tests.support import SERVERS, eventually

MEGABYTE = 2**20


def test_every_route_refuses_a_body_with_too_many_values(serve):
    server = serve(make_app(max_body_values=100))
    conversation = f"/conversations/{server.post('/conversations').json()['id']}"
    paths = "/responses /responses/compact /responses/input_tokens /chat/completions /completions /messages"
    paths += f" /messages/count_tokens /embeddings /images/generations /conversations {conversation}"
    for many in ([[]] * 100, {str(n): "" for n in range(50)}, [1] * 500):
        for path in [*paths.split(), f"{conversation}/items"]:
            refused = server.post(path, metadata=many)
            assert refused.status_code == 413 and "limit of 100 strings" in refused.text, path
        with open_socket(server) as connection:
            assert Socket(connection).turn(input="x", metadata=many)["status"] == 413
            assert Socket(connection).turn(input="x")["status"] == "completed"


async def test_values_are_counted_exactly_whatever_their_strings_hold(monkeypatch):
    chance = random.Random(1)
    for _ in range(200):
        monkeypatch.setattr(body_limits, "SLICE_BYTES", chance.randint(1, 20))
        strings = ["".join(chance.choices('\\"{[,a\n', k=chance.randint(0, 9))) for _ in range(9)]
        body = json.dumps([{text: []} for text in strings]).encode()
        assert await body_limits.count_values(body, 28) == 28
        with pytest.raises(GatewayError):
            await body_limits.count_values(body, 27)


def test_a_large_body_is_refused_while_others_fill_the_bytes_in_flight(serve):
    app, release, held = make_app(max_bytes_in_flight=MEGABYTE), threading.Event(), []

    @app.agent("holder")
    async def holder(ctx):
        held.append(ctx.id)
        await asyncio.to_thread(release.wait, 20)

    server, large = serve(app), "x" * 3 * MEGABYTE

    def over_http(**more):
        return server.post("/responses", model="holder", input=large, **more).json()["status"]

    for hold in (over_http, lambda: over_http(background=True)):
        release.clear(), held.clear()
        with ThreadPoolExecutor(1) as pool:
            holding = pool.submit(hold)
            try:
                eventually(lambda: held)
                refused = server.post("/responses", model="slow", input="0", instructions=large)
                assert (refused.status_code, refused.headers.get("retry-after")) == (429, "1")
                assert server.post("/responses", model="echo", input="small").status_code == 200
            finally:
                release.set()
            assert holding.result() in ("completed", "queued")
        eventually(lambda: app.runtime.input_bytes.used == 0)


def test_one_tenant_cannot_take_all_runs(serve):
    server = serve(make_app(max_runs=8, tenant=["ann=a", "bo=b", "cy=c"]))

    def fill(key):
        ask = {"model": "slow", "input": "1000", "background": True}
        answers = [server.with_key(key).post("/responses", **ask) for _ in range(8)]
        assert answers[-1].status_code == 429 and "its full share" in answers[-1].text
        return [answer.json()["id"] for answer in answers if answer.status_code == 200]

    anns, bos = fill("a"), fill("b")
    assert (len(anns), len(bos)) == (4, 2)
    assert server.with_key("c").post("/responses", model="echo", input="x").status_code == 200
    for id in anns:
        server.with_key("a").http.post(f"/responses/{id}/cancel")
    assert len(fill("a")) == 3


OTHER_WORK = {
    "/embeddings": {"model": "fake", "input": "x"},
    "/images/generations": {"model": "fake", "prompt": "x"},
    "/invocations": {},
}


@pytest.mark.parametrize("path", OTHER_WORK)
def test_embeddings_images_and_invocations_count_as_runs(serve, path):
    app = make_app(max_runs=1)
    app.simulator("fake", ttft_ms=60_000, embedding_base_latency=60_000)

    @app.invocation
    async def invoke(request):
        await asyncio.sleep(60)
        return Response()

    server = serve(app)
    with server.open_request(f"POST {path}", OTHER_WORK[path]):
        eventually(lambda: app.runtime.run_slots.used)
        assert server.post("/responses", model="echo", input="x").status_code == 429
    eventually(lambda: not app.runtime.run_slots.used)  # its client has left
    start_stream(server, input="1000")
    assert server.post(path, **OTHER_WORK[path]).status_code == 429


@pytest.mark.parametrize("kind", SERVERS)
def test_readers_that_stall_are_dropped(serve, kind):
    app, closed = make_app(send_timeout=0.3, server=kind), []

    @app.agent("long")
    async def long(ctx):
        try:
            for _ in range(80):
                yield "x" * 100_000
        finally:
            closed.append(ctx.id)

    server = serve(app)
    id, _ = start_stream(server, "response.created", model="long", input="x")
    eventually(lambda: closed and not app.runtime.runs)

    def open_requests():
        return len(app._api._exchanges)

    with ExitStack() as stack:
        for request in (
            [f"GET /responses/{id}"],
            [f"GET /responses/{id}?stream=true"],
            ["POST /responses", {"model": "long", "input": "x", "stream": True}],
        ):
            connection = stack.enter_context(server.open_request(*request, receive_buffer=4096))
            assert connection.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: len(closed) == 2 and not open_requests())
        assert server.http.get(f"/responses/{closed[1]}").json()["status"] == "cancelled"


@pytest.mark.slow
def test_a_reader_that_is_only_slow_is_kept(serve):
    app = make_app(send_timeout=1)

    @app.agent("long")
    async def long(ctx):
        return "x" * 20 * MEGABYTE

    body, size = {"model": "long", "input": "x", "store": False}, 0
    with serve(app).http.stream("POST", "/responses", json=body) as response:
        for piece in response.iter_bytes(MEGABYTE):
            size += len(piece)
            time.sleep(0.15)
    assert size > 20 * MEGABYTE


def test_websocket_turns_count_among_the_bytes_in_flight(serve):
    app = make_app(max_bytes_in_flight=MEGABYTE)
    server, large = serve(app), {"model": "slow", "instructions": "x" * 3 * MEGABYTE, "store": False}
    with open_socket(server, max_size=None) as one, open_socket(server, max_size=None) as two:
        Socket(one).send(input="1000", **large)
        Socket(one).until("response.output_text.delta")
        assert Socket(two).turn(input="1", **large)["status"] == 429
        assert server.post("/responses", input="1", **large).status_code == 429
    eventually(lambda: app.runtime.input_bytes.used == 0)
