"""Runs that start or end at once share a transaction, and each gets what it would have got alone."""

import asyncio

import asyncpg

from gateway.core.errors import GatewayError
from gateway.core.items import user_message
from gateway.store import Store
from gateway.store.database import StoreUnavailable
from gateway.store.lease import Lease, LeaseLost
from gateway.store.log_entries import Frames
from tests.store.support import record

NO_FRAMES = Frames(0, b"")


async def admitted(store, **fields):
    made = record(status="in_progress", **fields)
    admission = await store.runs.admit(made, lease := Lease("t", made.id))
    made.status, made.conversation_position = "completed", admission.conversation_position
    made.result.ended_at = 1.0
    return lease, made


async def conversations(store, count):
    return [(await store.conversations.create("t", {}, [user_message("x")] * n)).id for n in range(count)]


async def test_turns_of_many_conversations_each_get_their_own_rows(store):
    ids = await conversations(store, 12)
    runs = await asyncio.gather(*(admitted(store, text=id, conversation_id=id) for id in ids))
    assert [made.conversation_position for _, made in runs] == list(range(12))
    await asyncio.gather(*(store.runs.finish(*run, NO_FRAMES) for run in runs))
    for length, id in enumerate(ids):
        items = (await store.histories.conversation("t", id)).items
        assert [item.text for item in items] == ["x"] * length + [id]


async def test_only_one_of_the_turns_that_reach_a_conversation_at_once_is_admitted(store):
    ids = await conversations(store, 3)
    turns = (admitted(store, conversation_id=id) for id in ids * 4)
    results = await asyncio.gather(*turns, return_exceptions=True)
    assert sorted(each[1].conversation_id for each in results if type(each) is tuple) == sorted(ids)
    assert [each.code for each in results if isinstance(each, GatewayError)] == ["conversation_locked"] * 9


async def test_one_that_fails_leaves_nothing_and_spares_the_others(store):
    async def bad_value(tx):
        await tx.run("INSERT INTO gw_meta (name, value) VALUES ($1, $2)", "bad", None)

    runs = await asyncio.gather(*(admitted(store) for _ in range(6)))
    await store.runs.hand_over(runs[1][0])
    ends = (store.runs.finish(*run, NO_FRAMES, [bad_value] * (n == 4)) for n, run in enumerate(runs))
    results = await asyncio.gather(*ends, return_exceptions=True)
    assert {n: type(each) for n, each in enumerate(results) if each} == {1: LeaseLost, 4: StoreUnavailable}
    statuses = [(await store.responses.get("t", made.id)).status for _, made in runs]
    assert [n for n, status in enumerate(statuses) if status == "in_progress"] == [1, 4]


async def test_log_takes_the_entries_of_owners_only_and_a_repeat_once(store):
    leases = [lease for lease, _ in await asyncio.gather(*(admitted(store) for _ in range(3)))]
    await store.log.append(leases[0], frames := Frames(0, b'"a"\n\n'))
    await store.runs.hand_over(leases[1])
    results = await asyncio.gather(
        *(store.log.append(each, frames) for each in leases), return_exceptions=True
    )
    assert [type(each) for each in results] == [type(None), LeaseLost, type(None)]
    assert [(await store.log.read("t", each.id, 0))[0].data for each in leases] == [
        frames.data,
        b"",
        frames.data,
    ]


async def test_they_share_commits_and_a_locked_conversation_holds_up_no_later_turn(postgres):
    store, other = Store(url := postgres.new_database()), await asyncpg.connect(url)
    ids = await conversations(store, 10)
    await asyncio.gather(*(admitted(store, conversation_id=id) for id in ids[2:]))
    assert await other.fetchval("SELECT count(DISTINCT xmin::text) FROM gw_runs") == 1
    async with other.transaction():
        await other.execute("SELECT 1 FROM gw_conversations WHERE id = $1 FOR UPDATE", ids[0])
        blocked = asyncio.create_task(admitted(store, conversation_id=ids[0]))
        await asyncio.sleep(0.02)
        await admitted(store, conversation_id=ids[1])
        assert not blocked.done()
    await blocked
    await other.close()
    await store.database.close()


async def test_locked_conversation_holds_up_no_turn_that_shares_its_transaction(postgres):
    store, other = Store(url := postgres.new_database()), await asyncpg.connect(url)
    ids = await conversations(store, 3)
    runs = await asyncio.gather(*(admitted(store, conversation_id=id) for id in ids))
    async with other.transaction():
        await other.execute("SELECT 1 FROM gw_conversations WHERE id = $1 FOR UPDATE", ids[1])
        ends = [asyncio.create_task(store.runs.finish(*run, NO_FRAMES)) for run in runs]
        await asyncio.gather(ends[0], ends[2])
        assert not ends[1].done()
    await ends[1]
    await other.close()
    await store.database.close()


async def test_value_that_the_driver_cannot_encode_spares_the_others(postgres):
    store = Store(postgres.new_database())
    reads = (store.database.rows_together("SELECT $1::text", text) for text in ("a", "\ud800", "b"))
    first, bad, last = await asyncio.gather(*reads, return_exceptions=True)
    assert (first[0][0], last[0][0]) == ("a", "b") and isinstance(bad, Exception)
    await store.database.close()
