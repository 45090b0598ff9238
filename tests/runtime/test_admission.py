"""What happens between a request's checks and the start of its run."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway import GatewayError
from gateway.core.backend import Abilities, Backend
from gateway.store.runs import Runs
from tests.agents import make_app, said, texts
from tests.http.websocket import Socket, open_socket
from tests.support import eventually


@pytest.fixture
def slow_admission(monkeypatch):
    """Set once a row is written. Its run starts 0.2 s later."""
    admit, written = Runs.admit, threading.Event()

    async def slowly(*args, **options):
        admission = await admit(*args, **options)
        written.set()
        await asyncio.sleep(0.2)
        return admission

    monkeypatch.setattr(Runs, "admit", slowly)
    return written


def test_a_burst_cannot_pass_the_limit_on_runs(serve, slow_admission):
    server = serve(make_app(max_runs=2))
    with ThreadPoolExecutor(10) as pool:
        answers = pool.map(
            lambda _: server.post("/responses", model="slow", input="1000", background=True), range(10)
        )
        assert sorted(answer.status_code for answer in answers) == [200] * 2 + [429] * 8


def test_leaving_during_admission_frees_the_conversation(serve, slow_admission):
    server = serve(make_app(lease=60))
    link = {"conversation": server.post("/conversations").json()["id"]}
    with open_socket(server) as connection:
        Socket(connection).send(model="slow", input="1000", **link)
        assert slow_admission.wait(5)
    eventually(lambda: server.post("/responses", model="echo", input="x", **link).status_code == 200)


def test_a_waiting_repeat_runs_if_the_first_is_refused(serve, store_url):
    class Flaky(Backend):
        abilities, calls, count = Abilities("upstream"), 0, None

        async def generate(self, turn, caller):
            self.calls += 1
            if self.calls == 1:
                await asyncio.sleep(0.2)
                raise GatewayError("Busy.", status=429)
            yield "second"

    app, key = make_app(store=store_url), {"idempotency-key": "k"}
    app.add_backend("flaky", flaky := Flaky())
    server = serve(app)

    def create():
        return server.post("/responses", key, model="flaky", input="x")

    with ThreadPoolExecutor() as pool:
        first = pool.submit(create)
        eventually(lambda: flaky.calls)
        second = create().json()
    assert (first.result().status_code, texts(second)) == (429, ["second"])
    server.http.delete(f"/responses/{second['id']}")
    assert (create().status_code, flaky.calls) == (404, 2)


def test_references_cannot_multiply_a_request_past_its_limit(serve):
    server = serve(make_app(max_body_bytes=10_000))
    item = server.post("/responses", model="echo", input="x" * 3000).json()["output"][0]
    reference = {"type": "item_reference", "id": item["id"]}
    assert server.post("/responses", model="echo", input=[reference] * 3).status_code == 200
    for refused in (
        server.post("/responses", model="echo", input=[reference] * 4),
        server.post("/conversations", items=[reference] * 4),
    ):
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "request_too_large")


def test_a_chosen_id_cannot_replace_a_deleted_turn_of_a_chain(serve, store_url):
    server = serve(make_app(store=store_url))

    def create(text, **body):
        return server.post("/responses", model="echo", input=text, **body)

    create("first", response_id="mine")
    child = create("second", previous_response_id="mine").json()["id"]
    server.http.delete("/responses/mine")
    assert create("other", response_id="mine").json()["error"]["param"] == "response_id"
    server.http.delete(f"/responses/{child}")
    assert said(create("other", response_id="mine").json()) == [[], "other"]


def test_a_compaction_trigger_elsewhere_than_last_is_refused(serve):
    refused = serve(make_app()).post("/responses", model="echo", input=[{"type": "compaction_trigger"}, "x"])
    assert "must be the last" in refused.json()["error"]["message"]
