"""Whoever waits for a run is told of its commits, and PostgreSQL sends no notice that nobody waits for."""

import asyncio

import asyncpg
import pytest

from gateway.store import Store
from gateway.store.lease import Lease
from gateway.store.log import progress_topic
from gateway.store.log_entries import Frames
from gateway.store.postgres.driver import CHANNEL
from gateway.store.turn_queue import QUEUE_TOPIC, stop_topic
from tests.store.support import record

NO_FRAMES = Frames(0, b"")


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
async def heard(url):
    """A store, and a function that returns the topics of its notices since the last call."""
    store, listener = Store(url), await asyncpg.connect(url)
    topics = asyncio.Queue()
    await listener.add_listener(CHANNEL, lambda *notice: topics.put_nowait(notice[-1]))

    async def notices():
        await listener.execute(f"NOTIFY {CHANNEL}, 'end'")  # they come in the order of their commits
        found = []
        while (topic := await topics.get()) != "end":
            found.append(topic)
        return found

    yield store, notices
    await listener.close()
    await store.database.close()


async def admitted(store, **fields):
    made = record(status="in_progress", **fields)
    await store.runs.admit(made, lease := Lease("t", made.id), steering=True)
    made.status = "completed"
    return lease, made


async def test_only_a_watched_run_sends_notices_also_under_its_next_owner(heard):
    store, notices = heard
    unwatched, (lease, made) = await admitted(store), await admitted(store)
    await store.log.ask_for_notices("t", made.id)
    await store.runs.hand_over(lease)
    [claim] = await store.orphans.claim(await store.orphans.find())
    runs = [unwatched, (claim.lease, made)]
    for write in (
        lambda lease, _: store.log.append(lease, Frames(0, b'"a"\n\n')),
        lambda lease, _: store.runs.checkpoint(lease, Frames(1, b'"b"\n\n'), 0, [], "{}"),
        lambda lease, made: store.runs.finish(lease, made, NO_FRAMES),
    ):
        await asyncio.gather(*(write(*run) for run in runs))
        assert await notices() == [progress_topic(made.id)]


async def test_commit_that_waited_for_the_request_for_notices_sends_one(heard, url):
    store, notices = heard
    lease, _ = await admitted(store)
    other = await asyncpg.connect(url)
    async with other.transaction():
        await other.execute("UPDATE gw_runs SET is_watched = TRUE")
        appending = asyncio.create_task(store.log.append(lease, Frames(0, b'"a"\n\n')))
        blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        while not await other.fetchval(blocked):
            await asyncio.sleep(0.005)
    await appending
    await other.close()
    assert await notices() == [progress_topic(lease.id)]


async def test_a_turns_end_is_announced_if_another_may_be_queued_behind_it(heard):
    store, notices = heard
    id = (await store.conversations.create("t", {}, [])).id
    await store.runs.finish(*await admitted(store, conversation_id=id), NO_FRAMES)
    assert await notices() == []
    first, second, _ = [await admitted(store, conversation_id=id) for _ in range(3)]
    assert set(await notices()) == {stop_topic(first[0].id)}
    for turn in (second, first):
        await store.runs.finish(*turn, NO_FRAMES)
        assert await notices() == [QUEUE_TOPIC]
