import asyncio
import re
import sqlite3
import time
from itertools import accumulate, pairwise

import pytest

from gateway.core.errors import GatewayError
from gateway.core.ids import item_ids
from gateway.core.items import Message, Text, user_message
from gateway.core.run_request import Idempotency
from gateway.store import Store, log, schema
from gateway.store.lease import Lease, LeaseLost
from gateway.store.log_entries import Frames
from gateway.store.sqlite import driver, writer
from gateway.store.sqlite.transaction import SQLiteTransaction
from tests.agents import make_app
from tests.background import ended
from tests.store.support import DAY, record, saved


async def test_file_is_private_and_commits_reach_the_disk(tmp_path):
    store = Store(f"sqlite:///{tmp_path}/store.db")
    await saved(store)

    async def modes(tx):
        return [(await tx.rows(f"PRAGMA {name}"))[0][0] for name in ("journal_mode", "synchronous")]

    assert await store.database.write(modes) == ["wal", 2]
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    await store.database.close()


async def test_migration_keeps_the_data_and_an_older_release_refuses_it(store, store_url, monkeypatch):
    id = await saved(store, text="kept")
    await store.database.close()
    with monkeypatch.context() as patch:
        patch.setattr(
            schema, "MIGRATIONS", [*schema.MIGRATIONS, "ALTER TABLE gw_responses ADD COLUMN later TEXT"]
        )
        newer = Store(store_url)
        assert (await newer.responses.get("t", id, with_input=True)).input[0].text == "kept"
        assert len(await newer.database.rows("SELECT later FROM gw_responses")) == 1
        await newer.database.close()
    with pytest.raises(ValueError, match="upgrade gateway"):
        await store.database.open()


async def test_a_write_that_fails_half_way_leaves_nothing_and_spares_its_group(store):
    async def half(tx):
        await tx.run("INSERT INTO gw_meta VALUES ('half', '')")
        raise GatewayError("no")

    await store.database.open()
    writes = [store.database.write(half) if n % 5 == 2 else saved(store) for n in range(50)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert {r.id for r in await store.responses.newest("t", 100)} == {
        r for r in results if isinstance(r, str)
    }
    assert sum(isinstance(result, GatewayError) for result in results) == 10
    assert not await store.database.rows("SELECT 1 FROM gw_meta WHERE name = 'half'")


async def test_every_write_can_be_repeated_but_not_by_a_replaced_owner(store):
    running = record(status="in_progress")
    old = Lease("t", running.id)
    await store.runs.admit(running, old)
    for _ in range(2):
        await store.log.append(old, Frames(0, b"a\n\nb\n\n"))
    await store.runs.hand_over(old)
    [orphan] = await store.orphans.find()
    [claim] = await store.orphans.claim([orphan])
    new = claim.lease
    assert (claim.crashes, claim.logged) == (0, 2)
    assert await store.orphans.claim([orphan]) == []
    assert await store.runs.renew([old.owner, new.owner]) == {new.owner: None}

    running.status, running.result.ended_at = "completed", 1.0
    with pytest.raises(LeaseLost):
        await store.log.append(old, Frames(2, b"late\n\n"))
    with pytest.raises(LeaseLost):
        await store.runs.finish(old, running, Frames(2, b"late\n\n"))
    for _ in range(2):
        await store.runs.finish(new, running, Frames(2, b"c\n\n"))
    assert await store.log.read("t", running.id, 1) == (Frames(1, b"b\n\nc\n\n"), "ended")


@pytest.mark.parametrize("sizes", [[1] * 70, [999, 1, 1], [1000], [1000, 1], [3, 2500, 400, 400, 400, 1]])
async def test_a_log_read_in_pages_is_whole_from_any_start(store, sizes):
    running = record(status="in_progress")
    await store.runs.admit(running, lease := Lease("t", running.id))
    whole = [b"%d\n\n" % number for number in range(sum(sizes))]
    rows = [Frames(a, b"".join(whole[a:b])) for a, b in pairwise([0, *accumulate(sizes)])]
    await asyncio.gather(*(store.log.append(lease, frames) for frames in rows))
    for first in (0, 1, 3, len(whole) // 2, len(whole) - 1, len(whole)):
        start, heard, state = first, b"", "more"
        while state == "more":
            frames, state = await store.log.read("t", running.id, start)
            assert frames.end - start == frames.data.count(b"\n\n") < log.PAGE_FRAMES + max(sizes)
            start, heard = frames.end, heard + frames.data
        assert heard == b"".join(whole[first:])


async def test_a_running_response_has_the_output_of_its_checkpoints_however_they_were_cut(store):
    running = record(status="in_progress", background=True)
    old = Lease("t", running.id)
    make_id = item_ids(running.id)
    items = [Message("assistant", [Text(f'[{n}],"é')], id=make_id("msg")) for n in range(40)]

    async def check(count):
        assert (await store.responses.get("t", running.id)).output == items[:count]
        assert (await store.responses.newest("t", 1))[0].output == items[:count]
        assert (await store.histories.chain("t", running.id)).items == running.input + items[:count]
        found = await store.references.find("t", [item.id for item in items], 2**20)
        assert list(found.values()) == items[:count]

    await store.runs.admit(running, old)
    for first, end in pairwise([0, 0, 1, 3, 3, *range(4, 20)]):
        for _ in range(2):
            await store.runs.checkpoint(old, Frames(0, b""), first, items[first:end], "{}")
            await check(end)
    await store.runs.hand_over(old)
    new = (await store.orphans.claim(await store.orphans.find()))[0].lease
    with pytest.raises(LeaseLost):
        await store.runs.checkpoint(old, Frames(0, b""), 19, items[19:], "{}")
    for first, end in pairwise([0, 25, 30]):
        await store.runs.checkpoint(new, Frames(0, b""), first, items[first:end], "{}")
        await check(end)
    running.status, running.output = "completed", items
    await store.runs.finish(new, running, Frames(0, b""))
    await check(40)
    assert not await store.database.rows("SELECT 1 FROM gw_kept_output")


async def test_retention_ages_a_chain_by_its_newest_turn(store):
    root = await saved(store, age=9 * DAY)
    alive = [root, await saved(store, age=0, previous_id=root)]
    dead = [await saved(store, age=9 * DAY)]
    for _ in range(3):
        dead.append(await saved(store, age=8 * DAY, previous_id=dead[-1]))
    old, young = [await store.conversations.create("t", {}, [user_message("x")]) for _ in range(2)]
    await store.database.write(
        lambda tx: tx.run("UPDATE gw_conversations SET updated_at = 0 WHERE id = $1", old.id)
    )
    await store.janitor.retain(DAY)
    assert {r.id for r in await store.responses.newest("t", 100)} == set(alive)
    assert [
        row[0] for row in await store.database.rows("SELECT conversation_id FROM gw_conversation_items")
    ] == [young.id]


async def test_retention_keeps_the_conversation_that_a_living_chain_starts_from(store):
    conversation = await store.conversations.create("t", {}, [user_message("start")])
    root = await saved(store, age=9 * DAY, conversation_id=conversation.id, conversation_position=1)
    tip = await saved(store, previous_id=root)
    await store.database.write(lambda tx: tx.run("UPDATE gw_conversations SET updated_at = 0"))
    await store.janitor.retain(DAY)
    assert (await store.histories.chain("t", tip)).items[0].text == "start"
    await store.responses.delete("t", tip)
    await store.janitor.retain(DAY)
    assert not await store.database.rows("SELECT 1 FROM gw_conversations")


async def test_unstored_background_responses_and_keys_expire(store):
    gone, kept = (
        await saved(store, expires_at=time.time() - 1),
        await saved(store, expires_at=time.time() + 60),
    )

    async def admit():
        running = record(status="in_progress", expires_at=0.0)
        return running.id, await store.runs.admit(
            running, Lease("t", running.id), idempotency=Idempotency("k", "b")
        )

    first, _ = await admit()
    assert (await admit())[1].repeat_of == first
    await store.database.write(lambda tx: tx.run("UPDATE gw_idempotency SET expires_at = 0"))
    assert (await admit())[1].repeat_of is None
    await store.janitor.expire()
    assert [bool(await store.responses.get("t", id)) for id in (gone, kept, first)] == [False, True, True]


async def test_memory_store_levels_off_and_keeps_what_runs(monkeypatch):
    monkeypatch.setattr(driver, "MEMORY_BYTES", 2_500_000)
    store = Store("memory")
    running = record(status="in_progress")
    await store.runs.admit(running, Lease("t", running.id))
    ids = [await saved(store, text="x" * 2000) for _ in range(1500)]
    assert await store.database.overfull()
    await store.janitor.make_room()
    assert not await store.database.overfull()
    assert [bool(await store.responses.get("t", id)) for id in (running.id, ids[0], ids[-1])] == [
        True,
        False,
        True,
    ]
    await store.database.close()


def test_deleting_erases_the_content_from_the_files(serve, tmp_path):
    server = serve(make_app(store=f"sqlite:///{tmp_path}/store.db"))
    secret = "ERASE-ME " * 2000

    def on_disk():
        return any(b"ERASE-ME" in file.read_bytes() for file in tmp_path.iterdir())

    id = server.events("/responses", model="echo", input=secret, instructions=secret, background=True)[0][
        "response"
    ]["id"]
    assert ended(server, id) and on_disk()
    server.http.delete(f"/responses/{id}")
    assert not on_disk()
    conversation = server.post("/conversations", items=[{"role": "user", "content": secret}]).json()["id"]
    assert on_disk()
    server.http.delete(f"/conversations/{conversation}")
    assert not on_disk()


async def test_somebody_elses_file_is_refused_in_one_line(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, and long enough to be read as one " * 9)
    with pytest.raises(ValueError, match="not a database"):
        await Store(f"sqlite:///{tmp_path}/notes.txt").database.open()


async def test_sqlite_finds_rows_by_more_than_their_tenant(tmp_path, monkeypatch):
    plans = []

    async def explained(tx, sql, *args):
        plans.extend(row[3] for row in await rows(tx, "EXPLAIN QUERY PLAN " + sql, *args))
        return await rows(tx, sql, *args)

    store, rows = Store(f"sqlite:///{tmp_path}/store.db"), SQLiteTransaction.rows
    id = await saved(store, previous_id=await saved(store))
    monkeypatch.setattr(SQLiteTransaction, "rows", explained)
    monkeypatch.setattr(SQLiteTransaction, "run", explained)
    conversation = await store.conversations.create("t", {}, [user_message("x")])
    [item] = await store.conversations.page("t", conversation.id, None, 5, True)
    await store.references.find("t", [item.id], 2**20)
    await store.conversations.delete_item("t", conversation.id, item.id)
    await store.histories.conversation("t", conversation.id)
    await store.conversations.delete("t", conversation.id)
    await store.histories.chain("t", id)
    await store.responses.newest("t", 5)
    await store.responses.delete("t", id)
    await store.database.close()
    assert len(plans) > 20
    assert not [plan for plan in plans if re.search(r"\(tenant=\?\)|SCAN (gw_|[a-z]\b)", plan)]


async def test_a_backup_delays_the_erasure_but_not_the_writes(tmp_path):
    store = Store(f"sqlite:///{tmp_path}/store.db")
    id = await saved(store, text="ERASE-ME")
    backup = sqlite3.connect(tmp_path / "store.db")
    backup.execute("BEGIN").execute("SELECT 1 FROM gw_meta").fetchall()
    assert await asyncio.wait_for(store.responses.delete("t", id), writer.BUSY_SECONDS / 2)
    backup.close()
    await saved(store)
    assert not any(b"ERASE-ME" in file.read_bytes() for file in tmp_path.iterdir())
    await store.database.close()


async def test_a_late_write_does_not_hang_the_close(tmp_path):
    store = Store(f"sqlite:///{tmp_path}/store.db")

    async def slow(tx):
        time.sleep(0.1)

    await saved(store)
    reading = asyncio.create_task(store.database.read(slow))
    closing = asyncio.create_task(store.database.close())
    await asyncio.sleep(0.01)
    id = await saved(store)
    await asyncio.wait_for(asyncio.gather(reading, closing), 20)
    assert await store.responses.get("t", id)
    await asyncio.wait_for(store.database.close(), 20)
