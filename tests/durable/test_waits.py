"""`receive` and `sleep`: the response stays in progress, and a long wait holds nothing."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse

from gateway import ToolRun
from tests.background import ended, follow, start_stream
from tests.durable.support import Replicas, rows, text_of
from tests.support import eventually


@pytest.fixture
def replicas(store_url, monkeypatch):
    monkeypatch.setattr("gateway.runtime.durable.waits.PARK_SECONDS", 0.05)
    ids = []

    def declare(app):
        @app.agent("waiter", resumable=True)
        async def waiter(ctx):
            ids.append(ctx.id)
            yield "Waiting. "
            try:
                seconds = float(await ctx.input_text())
                yield f"Got {await ctx.receive('supervisor', schema=bool, timeout=seconds)}."
            except TimeoutError:
                yield "Nobody answered."

        @app.agent("napper", resumable=True)
        async def napper(ctx):
            for number in range(5):
                yield str(number)
                await ctx.sleep(f"nap {number}", 0.25)

        @app.route("/approve/{id}", methods=["POST"])
        async def approve(request):
            value = (await request.json())["value"]
            await app.send(request.path_params["id"], "supervisor", value, tenant=request.state.tenant)
            return JSONResponse({})

    replicas = Replicas(store_url, declare)
    replicas.ids = ids
    return replicas


def is_parked(server):
    return rows(server, "SELECT owner FROM gw_runs") == [("waiting",)] and not server.app.runtime.runs


def test_a_long_wait_holds_no_task_and_a_message_from_any_replica_wakes_it(replicas):
    with replicas.one() as first:
        id, _ = start_stream(first, model="waiter", input="86400")
        eventually(lambda: is_parked(first))
    with replicas.one() as other:
        waiting = other.http.get(f"/responses/{id}").json()
        assert (waiting["status"], text_of(waiting)) == ("in_progress", "Waiting. ")
        assert other.post(f"/approve/{id}", value="yes").status_code == 400
        assert other.post("/approve/resp_none", value=True).status_code == 404
        assert other.post(f"/approve/{id}", value=True).status_code == 200
        assert text_of(ended(other, id)) == "Waiting. Got True."
        assert [event["delta"] for event in follow(other, id) if "delta" in event] == [
            "Waiting. ",
            "Got True.",
        ]
        assert other.post(f"/approve/{id}", value=False).status_code == 404
        assert rows(other, "SELECT 1 FROM gw_inbox") == []


def test_a_waiting_run_can_time_out_and_be_cancelled(replicas):
    with replicas.one() as server:
        id = server.post("/responses", model="waiter", input="0.4", background=True).json()["id"]
        assert text_of(ended(server, id)) == "Waiting. Nobody answered."
        id = server.post("/responses", model="waiter", input="86400", background=True).json()["id"]
        eventually(lambda: is_parked(server))
        assert server.post(f"/responses/{id}/cancel").json()["status"] == "cancelled"


@pytest.mark.slow
def test_waking_is_no_crash_and_a_sleep_is_not_started_anew(replicas):
    with replicas.one() as server:
        began = time.monotonic()
        response = ended(
            server, server.post("/responses", model="napper", input="x", background=True).json()["id"], 30
        )
        assert (response["status"], text_of(response)) == ("completed", "01234")
        assert time.monotonic() - began >= 1.25
        assert 'recoveries_total{outcome="resumed"} 0' in server.http.get("/metrics").text


def test_a_foreground_turn_waits_in_its_request(replicas):
    with replicas.one() as a, replicas.one() as b, ThreadPoolExecutor() as pool:
        asking = pool.submit(
            a.post, "/chat/completions", model="waiter", messages=[{"role": "user", "content": "30"}]
        )
        eventually(
            lambda: replicas.ids and b.post(f"/approve/{replicas.ids[0]}", value=False).status_code == 200
        )
        assert asking.result().json()["choices"][0]["message"]["content"] == "Waiting. Got False."


@pytest.mark.parametrize(("meanwhile", "kept"), [("read", "paid"), ("changed", "changed")])
def test_a_cancelled_wait_keeps_the_state_of_a_named_conversation(store_url, monkeypatch, meanwhile, kept):
    monkeypatch.setattr("gateway.runtime.durable.waits.PARK_SECONDS", 0.05)

    def declare(app):
        @app.agent("shop", resumable=True)
        async def shop(ctx):
            if (text := await ctx.input_text()) != "read":
                ctx.conversation.state["last"] = text
            if text == "paid":
                yield ToolRun("pay", "{}", output="Paid.")
                await ctx.receive("supervisor")
            yield str(ctx.conversation.state.get("last"))

    def ask(input, **fields):
        body = {"model": "shop", "input": input, **fields}
        return server.http.post("/responses", json=body, headers={"x-gateway-conversation": "c"}).json()

    with Replicas(store_url, declare).one() as server:
        id = ask("paid", background=True)["id"]
        eventually(lambda: is_parked(server))
        ask(meanwhile)
        assert server.post(f"/responses/{id}/cancel").json()["status"] == "cancelled"
        assert text_of(ask("read")) == kept
