"""A follower in the owner's process hears from memory what a later one reads from the store."""

import asyncio

import pytest

from gateway.store.database import Watch
from gateway.store.live_log import KEPT_COMMITS
from gateway.store.log import EventLog
from tests.agents import make_app
from tests.background import follow
from tests.support import eventually


@pytest.fixture
def reads(monkeypatch):
    """The first number of each read of the stored log."""
    starts, read = [], EventLog.read

    def counted(self, tenant, id, start):
        starts.append(start)
        return read(self, tenant, id, start)

    monkeypatch.setattr(EventLog, "read", counted)
    return starts


def test_follower_that_keeps_up_reads_nothing_back(serve, store_url, reads):
    server = serve(app := make_app(store=store_url))
    events = server.events("/responses", model="slow", input="8", background=True)
    assert reads == []
    eventually(lambda: not app.runtime.store.log.live)
    assert follow(server, events[0]["response"]["id"]) == events and reads == [0]


def test_follower_that_comes_late_catches_up_from_the_store_and_misses_nothing(serve, store_url, reads):
    app, ids = make_app(store=store_url), []

    @app.agent("counting", resumable=True)
    async def counting(ctx):
        for number in range(4 * KEPT_COMMITS):
            if number == 2 * KEPT_COMMITS:
                ids.append(ctx.id)
                while not reads:
                    await asyncio.sleep(0.01)
            yield f"{number} "
            await ctx.checkpoint()

    server = serve(app)
    body = {"model": "counting", "input": "x", "background": True, "stream": True}
    with server.http.stream("POST", "/responses", json=body):
        [id] = eventually(lambda: ids)
    events = follow(server, id)
    assert [event["delta"] for event in events if "delta" in event] == [
        f"{n} " for n in range(4 * KEPT_COMMITS)
    ]
    assert reads[0] == 0 and follow(server, id) == events


def test_follower_on_another_replica_is_woken_by_each_commit(serve, postgres, monkeypatch):
    changed = Watch.changed
    monkeypatch.setattr(Watch, "changed", lambda self, at_most=1: changed(self, 3600))
    url, heard = postgres.new_database(), []
    app = make_app(store=url)

    @app.agent("echoed")
    async def echoed(ctx):
        for number in range(3):
            yield f"{number} "
            while len(heard) <= number:
                await asyncio.sleep(0.01)

    owner, other = serve(app), serve(make_app(store=url))
    body = {"model": "echoed", "input": "x", "background": True, "stream": True}
    with owner.http.stream("POST", "/responses", json=body):
        [(_, id)] = eventually(lambda: list(app.runtime.store.log.live))
    with other.http.stream("GET", f"/responses/{id}?stream=true") as stream:
        for line in stream.iter_lines():
            if line == "event: response.output_text.delta":
                heard.append(line)
    assert len(heard) == 3
