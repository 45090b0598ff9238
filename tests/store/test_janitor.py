"""When the janitor sweeps, and what it must leave to turns that are running."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gateway.core.errors import GatewayError
from gateway.store import Store, janitor
from gateway.store.database import StoreUnavailable
from gateway.store.lease import Lease
from tests.agents import make_app, said
from tests.store.support import DAY, record, saved
from tests.support import eventually


@pytest.mark.parametrize("stream", [False, True])
def test_chain_lives_if_its_parent_expires_under_a_running_turn(serve, store_url, stream):
    app, started, may_end = make_app(store=store_url, retention_days=1), threading.Event(), threading.Event()

    @app.agent("waiting")
    async def waiting(ctx):
        started.set()
        await asyncio.to_thread(may_end.wait, 10)
        return "done"

    async def age_and_sweep():
        store = Store(store_url)
        sql = "UPDATE gw_responses SET created_at = 1 WHERE previous_id IS NULL"
        await store.database.write(lambda tx: tx.run(sql))
        await store.janitor.retain(DAY)
        await store.database.close()

    def turn():
        body = {"model": "waiting", "input": "2", "previous_response_id": parent}
        if stream:
            return server.events("/responses", **body)[-1]["response"]
        return server.post("/responses", **body).json()

    server = serve(app)
    parent, idle = [server.post("/responses", model="echo", input="1").json()["id"] for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(turn)
        assert started.wait(10)
        asyncio.run(age_and_sweep())
        may_end.set()
    assert server.http.get(f"/responses/{idle}").status_code == 404
    last = server.post("/responses", model="echo", input="3", previous_response_id=running.result()["id"])
    assert said(last.json()) == [["1", '[[], "1"]', "2", "done"], "3"]


async def test_turn_that_races_a_sweep_is_refused_or_keeps_its_parent(store_url):
    store = Store(store_url)

    async def start(parent, delay):
        await asyncio.sleep(delay)
        child = record(status="in_progress", previous_id=parent)
        try:
            await store.runs.admit(child, Lease("t", child.id), holds_parent=True)
        except GatewayError as error:
            assert error.code == "previous_response_not_found"
            return False
        return True

    for _ in range(5):
        parents = await asyncio.gather(*(saved(store, age=2 * DAY) for _ in range(12)))
        starts = [start(parent, number / 2000) for number, parent in enumerate(parents)]
        *admitted, _ = await asyncio.gather(*starts, store.janitor.retain(DAY))
        assert [bool(await store.responses.get("t", parent)) for parent in parents] == admitted
    await store.database.close()


@pytest.mark.parametrize(
    "retention, expiries, retentions",
    [(None, [60, 120], []), (30 * DAY, [60, 120], [60, 120]), (200, [50, 100], [50, 100])],
)
async def test_sweeps_keep_their_schedule_through_an_outage(monkeypatch, retention, expiries, retentions):
    seconds, sweeps = 0, {"make_room": [], "expire": [], "retain": []}

    async def sleep(duration):
        nonlocal seconds
        seconds += duration
        if seconds > 130:
            raise TimeoutError

    def noting(name):
        async def sweep(self, *args):
            sweeps[name].append(seconds)
            if seconds < 10:
                raise StoreUnavailable

        return sweep

    monkeypatch.setattr(janitor, "asyncio", SimpleNamespace(sleep=sleep))
    for name in sweeps:
        monkeypatch.setattr(janitor.Janitor, name, noting(name))
    with pytest.raises(TimeoutError):
        await Store("memory").janitor.sweep_forever(retention)
    assert sweeps == {"make_room": list(range(1, 131)), "expire": expiries, "retain": retentions}


def test_server_deletes_what_retention_has_outlived(serve):
    server = serve(make_app(retention_days=0.5 / DAY))
    began, id = time.time(), server.post("/responses", model="echo", input="x").json()["id"]
    eventually(lambda: server.http.get(f"/responses/{id}").status_code == 404)
    assert time.time() - began > 0.5
