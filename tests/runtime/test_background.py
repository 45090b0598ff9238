"""Background responses, steering and idempotency, across two replicas of one store."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agents import make_app, said, texts
from tests.background import ended, follow, start_stream
from tests.support import iter_events
from tests.vendor import validate_event


@pytest.fixture
def replicas(serve, store_url):
    return lambda **settings: [serve(make_app(store=store_url, **settings)) for _ in range(2)]


def test_poll_from_another_replica(replicas):
    a, b = replicas()
    queued = a.openai.responses.create(model="slow", input="10", background=True)
    assert queued.status == "queued"
    assert b.openai.responses.retrieve(queued.id).status == "in_progress"
    assert b.http.delete(f"/responses/{queued.id}").status_code == 400
    assert b.post("/responses", model="echo", input="x", previous_response_id=queued.id).status_code == 400
    assert b.http.get(f"/responses/{queued.id}?stream=true").json()["error"]["param"] == "stream"
    assert texts(ended(b, queued.id)) == ["0 1 2 3 4 5 6 7 8 9 "]
    assert b.http.post(f"/responses/{queued.id}/cancel").status_code == 400


def test_reconnect_anywhere_without_gap_or_repeat(replicas):
    a, b = replicas()
    id, seen = start_stream(a, input="20")
    whole = seen + follow(b, id, seen[-1]["sequence_number"])
    assert [event["sequence_number"] for event in whole] == list(range(len(whole)))
    assert [event["type"][9:] for event in whole[:3] + whole[-1:]] == [
        "created",
        "queued",
        "in_progress",
        "completed",
    ]
    assert follow(a, id) == whole
    for after in range(len(whole) + 1):
        assert follow(b, id, after) == whole[after + 1 :]
    assert b.http.get(f"/responses/{id}").json() == whole[-1]["response"]
    assert b.http.get(f"/responses/{id}?stream=true&starting_after=x").status_code == 400
    with b.openai.responses.stream(response_id=id, starting_after=5) as stream:
        assert stream.get_final_response().output_text.split() == [str(n) for n in range(20)]
    for event in whole:
        validate_event("openai", "ResponseStreamEvent", event)


def test_cancel_from_another_replica(replicas, tmp_path):
    a, b = replicas()
    id, _ = start_stream(a, input="1000", headers={"x-client-cleanup": str(tmp_path / "cleaned")})
    cancelled = b.http.post(f"/responses/{id}/cancel").json()
    assert (tmp_path / "cleaned").exists()
    assert (cancelled["status"], cancelled["output"][0]["status"]) == ("cancelled", "incomplete")
    assert texts(cancelled)[0].startswith("0 ")
    assert a.http.post(f"/responses/{id}/cancel").json() == cancelled
    last = follow(b, id)[-1]
    assert (last["type"], last["response"]) == ("response.failed", cancelled)
    assert b.http.delete(f"/responses/{id}").status_code == 200
    assert a.http.get(f"/responses/{id}?stream=true").status_code == 404


def test_running_foreground_response_is_its_requests_alone(replicas):
    a, b = replicas()
    with a.http.stream(
        "POST", "/responses", json={"model": "slow", "input": "1000", "stream": True}
    ) as response:
        events = iter_events(response)
        path = f"/responses/{next(events)['response']['id']}"
        answers = [
            b.http.get(path),
            b.http.post(path + "/cancel"),
            b.http.delete(path),
            b.http.get(path + "?stream=true"),
        ]
        assert [answer.status_code for answer in answers] == [404, 404, 404, 400]
    assert ended(b, path[11:])["status"] == "cancelled"
    assert b.http.post(path + "/cancel").status_code == 400


def test_one_turn_at_a_time_in_a_conversation(replicas):
    a, b = replicas()
    conversation = a.post("/conversations").json()["id"]
    with ThreadPoolExecutor() as pool:
        body = {"model": "slow", "input": "1000", "conversation": conversation, "background": True}
        answers = [r.json() for r in pool.map(lambda server: server.post("/responses", **body), [a, b] * 3)]
    [running] = [answer for answer in answers if answer.get("status") == "queued"]
    assert [answer["error"]["code"] for answer in answers if answer is not running] == [
        "conversation_locked"
    ] * 5
    b.http.post(f"/responses/{running['id']}/cancel")
    assert said(b.post("/responses", model="echo", input="next", conversation=conversation).json()) == [
        [],
        "next",
    ]


@pytest.mark.parametrize("by", ["conversation", "previous_response_id"])
def test_steering_interrupts_and_keeps_the_interrupted_turn(replicas, by):
    a, b = replicas(steering=True)
    link = {"conversation": a.post("/conversations").json()["id"]} if by == "conversation" else {}
    id, _ = start_stream(a, input="1000", **link)
    answer = b.post("/responses", model="echo", input="stop", **link or {by: id}).json()
    first = a.http.get(f"/responses/{id}").json()
    assert first["incomplete_details"] == {"reason": "steered"}
    assert said(answer) == [["1000", *texts(first)], "stop"]


def test_steered_turns_queue_in_order_up_to_a_limit(serve, store_url):
    app = make_app(store=store_url, steering=True)
    release = []

    @app.agent("stubborn")
    async def stubborn(ctx):
        try:
            yield "busy"
            await asyncio.sleep(30)
        finally:
            while not release:
                await asyncio.sleep(0.01)

    server = serve(app)
    link = {"conversation": server.post("/conversations").json()["id"]}
    start_stream(server, model="stubborn", input="first", **link)
    answers = [
        server.post("/responses", model="slow", input=str(n), background=True, **link) for n in [1, 2] * 5
    ]
    assert [answer.status_code for answer in answers] == [200] * 9 + [429]
    ids = [answer.json()["id"] for answer in answers[:9]]
    assert server.http.get(f"/responses/{ids[0]}").json()["status"] == "queued"
    assert server.http.post(f"/responses/{ids[1]}/cancel").json()["status"] == "cancelled"
    release.append(True)
    assert ended(server, ids[-1])["status"] == "completed"
    items = server.http.get(f"/conversations/{link['conversation']}/items?order=asc").json()["data"]
    assert [item["content"][0]["text"] for item in items[::2]] == [
        "first",
        "1",
        "1",
        "2",
        "1",
        "2",
        "1",
        "2",
        "1",
    ]


@pytest.mark.parametrize(
    "mode", [{}, {"stream": True}, {"background": True}, {"background": True, "stream": True}], ids=str
)
def test_idempotency_key_runs_the_agent_once(serve, store_url, mode):
    runs = []

    def replica():
        app = make_app(store=store_url)

        @app.agent("counted")
        async def counted(ctx):
            runs.append(ctx.id)
            time.sleep(0.05)
            return "once"

        return serve(app)

    servers = [replica(), replica()]
    key, body = {"idempotency-key": "k"}, {"model": "counted", "input": "hi"} | mode

    def create(server):
        if mode.get("stream"):
            return server.events("/responses", key, **body)[-1]["response"]
        return server.post("/responses", key, **body).json()

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(create, servers * 3))
    first = ended(servers[0], answers[0]["id"])
    assert {answer["id"] for answer in answers} == set(runs) and len(runs) == 1
    assert create(servers[1]) == first
    reused = servers[0].post("/responses", key, **body | {"input": "other"})
    assert (reused.status_code, reused.json()["error"]["code"]) == (400, "idempotency_key_reused")


def test_idempotency_key_is_never_dropped_in_silence(serve):
    server, key = serve(make_app()), {"idempotency-key": "k"}
    assert (
        server.post("/responses", key, model="echo", input="x", store=False).json()["error"]["param"]
        == "store"
    )
    answer = server.post("/chat/completions", key, model="echo", messages=[{"role": "user", "content": "x"}])
    assert answer.headers["x-gateway-ignored"] == "Idempotency-Key"
