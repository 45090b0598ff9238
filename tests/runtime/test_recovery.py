"""Replicas as real processes, which get killed, paused and stopped."""

import asyncio
import fcntl
import os
import re
import resource
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import httpx
import pytest

from gateway import Gateway, Reasoning
from gateway.testing import running
from tests.agents import make_app, said, texts
from tests.background import AGENTS, STEPS, check_whole_stream, ended, follow, in_third_step, start_stream
from tests.support import Server, eventually, iter_events
from tests.vendor import validate_event


@pytest.fixture
def doomed(spawn, store_url):
    return lambda *args: spawn(AGENTS, "--store", store_url, "--lease", "0.6", *args)


@pytest.fixture
def survivor(serve, store_url):
    return lambda: serve(make_app(store=store_url, lease=0.6))


def test_kill_9_resumes_what_can_resume_and_fails_the_rest(doomed, survivor):
    a, b = doomed(), survivor()
    first = a.post("/responses", model="echo", input="1").json()
    conversation = a.post("/conversations").json()["id"]
    plain_id, plain_seen = start_stream(a, input="1000", conversation=conversation)
    with a.http.stream(
        "POST", "/responses", json={"model": "slow", "input": "1000", "stream": True}
    ) as response:
        events = iter_events(response)
        foreground_id = next(events)["response"]["id"]
        id, seen = in_third_step(a)
        a.kill()

    whole = check_whole_stream(b, id, seen)
    assert texts(whole[-1]["response"]) == STEPS
    with b.openai.responses.stream(response_id=id) as stream:
        assert stream.get_final_response().output_text == "".join(STEPS)

    failed = check_whole_stream(b, plain_id, plain_seen)
    assert failed[-1]["response"]["status"] == ended(b, foreground_id)["status"] == "failed"
    abandoned = failed[-2]["item"]
    assert abandoned["status"] == "incomplete"
    assert abandoned["content"][0]["text"] == "".join(e["delta"] for e in failed if "delta" in e)
    assert said(b.post("/responses", model="echo", input="2", conversation=conversation).json()) == [[], "2"]
    assert (
        said(b.post("/responses", model="echo", input="2", previous_response_id=first["id"]).json())[0][0]
        == "1"
    )
    metrics = b.http.get("/metrics").text
    counts = dict(re.findall(r'recoveries_total{outcome="(\w+)"} (\d+)', metrics))
    assert counts == {"resumed": "1", "ended": "2"}
    for event in whole + failed:
        validate_event("openai", "ResponseStreamEvent", event)


def test_paused_replica_cannot_write_after_losing_its_lease(doomed, survivor, tmp_path):
    a, b = doomed(), survivor()
    id, seen = in_third_step(a)
    with paused(a, tmp_path):
        whole = check_whole_stream(b, id, seen)
        (tmp_path / "go").touch()
    eventually(lambda: "no longer owns" in a.log)
    assert follow(a, id) == whole and texts(a.http.get(f"/responses/{id}").json()) == STEPS


@pytest.mark.parametrize("stream", [True, False])
def test_foreground_client_of_a_replica_that_lost_its_lease_hears_the_stored_end(
    doomed, survivor, tmp_path, stream
):
    a, b = doomed(), survivor()
    body = {"model": "slow", "input": "500", "response_id": "mine"}

    def last_heard():
        if stream:
            return a.events("/responses", **body)[-1]["response"]
        return a.post("/responses", **body).json()

    with ThreadPoolExecutor() as pool:
        heard = pool.submit(last_heard)
        eventually(
            lambda: (
                "still running"
                in b.post("/responses", model="echo", input="x", previous_response_id="mine").text
            )
        )
        with paused(a, tmp_path):
            stored = ended(b, "mine")
        assert heard.result() == stored and stored["status"] == "failed"


@contextmanager
def paused(replica, folder):
    """Not while it writes to an SQLite file in this folder, which would lock everybody out."""
    with open(folder / "store.db-lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        replica.process.send_signal(signal.SIGSTOP)
        os.waitpid(replica.process.pid, os.WUNTRACED)
    yield
    replica.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    "obstacle", ["deleted parent", "damaged request", "damaged checkpoint", "narrower agent"]
)
def test_run_that_cannot_be_resumed_fails_with_the_cause_and_frees_its_stream(serve, tmp_path, obstacle):
    def replica(honours):
        app = make_app(store=f"sqlite:///{tmp_path}/store.db")

        @app.agent("waiting", resumable=True, honours=honours)
        async def waiting(ctx):
            await ctx.history()
            yield "kept"
            await ctx.checkpoint()
            yield Reasoning("open")
            await asyncio.sleep(30)

        return app

    with running(replica(["moderation"])) as url, (a := Server(url)).http:
        parent = a.post("/responses", model="echo", input="1").json()["id"]
        body = {
            "model": "waiting",
            "input": "x",
            "previous_response_id": parent,
            "moderation": {"model": "m"},
        }
        id, seen = start_stream(a, "response.reasoning_summary_text.delta", **body)
    sql, cause = {
        "deleted parent": (f"DELETE FROM gw_responses WHERE id = '{parent}'", "not found"),
        "damaged request": ("UPDATE gw_resume_points SET request = '[]'", "could not be resumed"),
        "damaged checkpoint": ("UPDATE gw_resume_points SET checkpoint = '{'", "could not be resumed"),
        "narrower agent": ("", "moderation"),
    }[obstacle]
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        database.executescript(sql)
    b = serve(replica([] if obstacle == "narrower agent" else ["moderation"]))
    response = check_whole_stream(b, id, seen)[-1]["response"]
    assert (response["status"], texts(response)) == ("failed", ["kept"])
    assert cause in response["error"]["message"]


@pytest.mark.slow
def test_agent_that_blocks_the_loop_keeps_its_lease(doomed, survivor):
    a, b = doomed(), survivor()
    id = a.post("/responses", model="blocker", input="1.8", background=True).json()["id"]
    assert texts(ended(b, id)) == ["resumed=False"]


@pytest.mark.slow
def test_sigterm_fails_readiness_hands_over_and_drains(spawn, store_url, survivor, tmp_path):
    a, b = spawn(AGENTS, "--store", store_url, "--lease", "60", "--drain", "3"), survivor()
    endless, _ = start_stream(a, input="1000")
    id, seen = in_third_step(a)
    with a.http.stream(
        "POST", "/responses", json={"model": "held", "input": "x", "stream": True}
    ) as response:
        a.process.terminate()
        eventually(lambda: a.http.get("/readiness").status_code == 503)
        assert a.post("/responses", model="echo", input="x").json()["status"] == "completed"
        (tmp_path / "go").touch()
        assert list(iter_events(response))[-1]["type"] == "response.completed"
    assert texts(check_whole_stream(b, id, seen)[-1]["response"]) == STEPS
    assert a.process.wait(10) == 0
    assert b.http.get(f"/responses/{endless}").json()["status"] == "failed"


QUIET_AGENT = """
import asyncio
from gateway import Gateway

app = Gateway()

@app.agent("quiet", resumable=True)
async def quiet(ctx):
    yield "Thinking. "
    await asyncio.sleep(3 if ctx.resumed else 3600)
    yield "Done."
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_survivor", [True, False])
def test_stream_of_a_silent_run_outlasts_its_handover_if_a_replica_takes_it(spawn, tmp_path, has_survivor):
    (tmp_path / "quiet.py").write_text(QUIET_AGENT)
    stopping, *_ = [spawn("quiet.py", "--drain", "100") for _ in range(1 + has_survivor)]
    body, types = {"model": "quiet", "input": "x", "background": True, "stream": True}, []
    with suppress(httpx.TransportError), stopping.http.stream("POST", "/responses", json=body) as response:
        for event in iter_events(response):
            if event["type"] == "response.output_text.delta" and event["type"] not in types:
                stopping.process.terminate()
            types.append(event["type"])
    assert (types[-1] == "response.completed") == has_survivor
    assert stopping.process.wait(20) == 0


@pytest.mark.slow
def test_run_that_kills_its_host_is_given_up(spawn):
    server = spawn(AGENTS, "--lease", "0.4", "--workers", "2")
    id = eventually(
        lambda: _answered(
            lambda: server.post(
                "/responses", {"idempotency-key": "k"}, model="killer", input="x", background=True
            )
        )
    )["id"]
    failed = eventually(
        lambda: (_answered(lambda: server.http.get(f"/responses/{id}")) or {}).get("error"), 30
    )
    assert "stopped 4 times" in failed["message"]


def _answered(request):
    try:
        return request().json()
    except httpx.TransportError:
        return None


@pytest.mark.slow
def test_replica_claims_only_runs_whose_agent_it_serves(doomed, survivor, serve, store_url):
    a, stranger = doomed(), serve(Gateway(store=store_url, lease=0.6))
    id, _ = in_third_step(a)
    marker, _ = start_stream(a, input="1000")
    a.kill()
    assert ended(stranger, marker)["status"] == "failed"
    assert stranger.http.get(f"/responses/{id}").json()["status"] == "in_progress"
    assert texts(ended(survivor(), id)) == STEPS


@pytest.mark.slow
def test_replicas_that_start_together_migrate_once(doomed):
    with ThreadPoolExecutor() as pool:
        servers = list(pool.map(lambda _: doomed(), range(3)))
    id = servers[0].post("/responses", model="echo", input="1").json()["id"]
    assert [server.http.get(f"/responses/{id}").status_code for server in servers] == [200] * 3


def test_database_away_gives_503_and_service_returns(postgres, serve):
    server = serve(make_app(store=postgres.new_database()))
    id, seen = start_stream(server, input="30")
    postgres.stop()
    try:
        for body in (
            {},
            {"stream": True},
            {"background": True},
            {"stream": True, "model": "slow", "input": "5"},
        ):
            answer = server.post("/responses", **{"model": "echo", "input": "x"} | body)
            assert (answer.status_code, answer.json()["error"]["code"]) == (503, "service_unavailable")
        brief = server.post("/responses", model="echo", input="x", stream=True, instructions="pause")
        assert brief.status_code == 503
        assert server.http.get(f"/responses/{id}").status_code == 503
        assert server.post("/responses", model="echo", input="x", store=False).status_code == 200
    finally:
        postgres.start()
    assert check_whole_stream(server, id, seen)[-1]["type"] == "response.completed"


@pytest.mark.slow
def test_outage_longer_than_the_lease_takes_no_run_from_a_living_replica(postgres, serve):
    url = postgres.new_database()
    a, b = [serve(make_app(store=url, lease=2)) for _ in range(2)]
    ids = [
        server.post("/responses", model="slow", input="1000", background=True).json()["id"]
        for server in (a, b)
    ]
    postgres.stop()
    try:
        time.sleep(2)
    finally:
        postgres.start()
    time.sleep(1.5)
    assert [a.http.get(f"/responses/{id}").json()["status"] for id in ids] == ["in_progress"] * 2


def test_resumed_run_keeps_its_state_and_its_output_limit(serve, tmp_path):
    def replica():
        app = make_app(store=f"sqlite:///{tmp_path}/store.db", max_output_chars=1000)

        @app.agent("long", resumable=True)
        async def long(ctx):
            states.append(dict(ctx.state))
            yield "x" * 600
            if not ctx.resumed:
                await ctx.checkpoint(seen={"pages": [1, None]})
                await asyncio.sleep(30)

        return app

    states = []
    with running(replica()) as url, (a := Server(url)).http:
        id = a.post("/responses", model="long", input="x", background=True).json()["id"]
        eventually(lambda: a.http.get(f"/responses/{id}").json()["output"])
    assert "limit of 1000 characters" in ended(serve(replica()), id)["error"]["message"]
    assert states == [{}, {"seen": {"pages": [1, None]}}]


def test_full_disk_fails_the_response(spawn, tmp_path):
    server = spawn(AGENTS, "--lease", "1")
    kept = server.post("/responses", model="echo", input="kept").json()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4_000_000, resource.RLIM_INFINITY))
    assert server.post("/responses", model="echo", input="x" * 5_000_000).status_code == 503
    events = server.events("/responses", model="slow", input="2", instructions="x")
    assert events[-1]["type"] == "response.completed"
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    with server.http.stream(
        "POST", "/responses", json={"model": "held", "input": "x", "stream": True}
    ) as response:
        events = iter_events(response)
        next(events)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        (tmp_path / "go").touch()
        assert list(events)[-1]["type"] == "response.failed"
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert server.http.get(f"/responses/{kept['id']}").json() == kept
    assert server.post("/responses", model="echo", input="x" * 5_000_000).status_code == 200
