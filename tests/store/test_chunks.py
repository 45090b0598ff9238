"""What a client sends again is stored once for its tenant, reads back whole, and goes with its holders."""

import asyncio
import json
import random
import time

import asyncpg
import pytest

from gateway.core.errors import GatewayError
from gateway.core.ids import item_ids, new_id
from gateway.core.items import Message, Text, ToolCall, user_message
from gateway.core.items import id_prefix as prefix_of
from gateway.runtime.journal import MANY_ITEMS
from gateway.store import Store
from gateway.store.lease import Lease
from gateway.store.records import Record
from tests.agents import make_app, said
from tests.background import ended

TABLES = ("gw_chunks", "gw_chunk_holders", "gw_chunk_items")


def text(seed, size=2000):
    return f"é{seed} " + random.Random(seed).randbytes(size // 2).hex()


def history(numbers):
    """Every third item has an id that the client chose."""
    return [Message("user", [Text(text(n))], id=None if n % 3 else f"msg_mine{n}") for n in numbers]


def record(input, tenant="t", id=None, age=0, **fields):
    id = id or new_id("resp")
    make_id = item_ids(id)
    for item in input:
        item.id = item.id or make_id(prefix_of(item))
    template = {"id": id, "tools": [{"description": text("tools", 9000)}], "model": "m"}
    fields = {"status": "completed", "response_template": template} | fields
    return Record(tenant=tenant, id=id, created_at=time.time() - age, input=input, **fields)


async def saved(store, input, **fields):
    await store.runs.save(made := record(input, **fields))
    return made


async def stored_bytes(store):
    sql = "SELECT (SELECT coalesce(sum({size}(data)), 0) FROM gw_chunks) + sum({size}(input) + {size}(shell))"
    return (await store.database.rows(f"{sql} FROM gw_responses"))[0][0]


async def leftovers(store):
    return [row for table in TABLES for row in await store.database.rows(f"SELECT tenant FROM {table}")]


@pytest.mark.parametrize(
    "turn",
    [
        lambda n: range(10 * n + 10),
        lambda n: range(5 * n, 5 * n + 200),
        lambda n: [*range(200), 1000 + n],
        lambda n: [1000 + n, *range(200)],
    ],
    ids=["growing", "sliding", "another end", "another start"],
)
async def test_history_that_is_sent_again_takes_a_fraction_of_its_size(turn):
    store = Store("memory")
    sent = sum([2000 * len((await saved(store, history(turn(n)))).input) for n in range(30)])
    assert await stored_bytes(store) < sent / 3.5
    await store.database.close()


async def test_large_item_is_stored_once_wherever_it_stands(store):
    for n in range(8):
        await saved(store, [*history(range(n * 10, n * 11)), user_message(text("book", 300_000))])
    assert await stored_bytes(store) < 400_000


async def test_any_input_reads_back_as_it_was_sent(store):
    rng = random.Random(1)
    for id in [None] * 12 + ["mine", "resp_short", "k" * 32]:
        input = [
            rng.choice(
                [user_message, lambda said: ToolCall("f", said), lambda said: user_message("same" * 999)]
            )(text(rng.random(), rng.choice([0, 20, 900, 5000, 40_000])))
            for _ in range(rng.choice([0, 1, 3, 25]))
        ]
        for item in rng.sample(input, len(input) // 3):
            item.id = rng.choice([new_id("msg"), "msg_short0000"])
        made = await saved(store, input, id=id)
        found = await store.responses.get("t", made.id, with_input=True)
        assert found == made and list(found.response_template) == list(made.response_template)
        assert (await store.histories.chain("t", made.id)).items == input
        ids = [item.id for item in input]
        assert (await store.references.find("t", ids, 2**30)).keys() == set(ids)


async def test_deleting_erases_only_what_nothing_else_holds(store):
    first, second = await saved(store, history(range(60))), await saved(store, history(range(40)))
    assert await store.responses.delete("t", first.id)
    assert await store.responses.get("t", second.id, with_input=True) == second
    kept = b"".join(data for (data,) in await store.database.rows("SELECT data FROM gw_chunks")).decode()
    assert text(0) in kept and not any(text(n) in kept for n in range(40, 60))
    assert (await store.references.find("t", ["msg_mine3", "msg_mine45"], 2**30)).keys() == {"msg_mine3"}
    assert await store.responses.delete("t", second.id)
    assert await leftovers(store) == []


async def test_many_responses_are_read_with_their_inputs(store):
    made = [await saved(store, [user_message(text(n, size))]) for n, size in enumerate([9, 700_000] * 3)]
    found = [each async for each in store.responses.each_with_input("t", ["gone", *(r.id for r in made)])]
    assert {each.id: each for each in found} == {each.id: each for each in made}


async def test_tenants_share_nothing(store):
    mine = await saved(store, history(range(40)))
    alone = await stored_bytes(store)
    theirs = await saved(store, history(range(40)), tenant="u", id=mine.id)
    assert await stored_bytes(store) == 2 * alone
    await store.responses.delete("t", mine.id)
    assert set(map(tuple, await leftovers(store))) == {("u",)}
    assert await store.references.find("t", ["msg_mine3"], 2**30) == {}
    assert await store.responses.get("u", mine.id, with_input=True) == theirs


async def test_retention_expiry_and_a_refusal_leave_no_chunk(store):
    await saved(store, history(range(40)), age=1000)
    await saved(store, history(range(50)), expires_at=1.0)
    refused = record(history(range(60)), status="in_progress")
    await store.runs.admit(refused, lease := Lease("t", refused.id))
    await store.runs.discard(lease, None)
    await store.janitor.expire()
    await store.janitor.retain(500)
    assert await leftovers(store) == []


async def test_replicas_that_store_and_delete_one_history_lose_and_leak_nothing(store, store_url):
    async def work(replica):
        for _ in range(12):
            made = await saved(replica, history(range(12)))
            assert await replica.responses.get("t", made.id, with_input=True) == made
            assert await replica.responses.delete("t", made.id)

    other = Store(store_url)
    await asyncio.gather(work(store), work(other), work(other))
    await other.database.close()
    assert await leftovers(store) == []


async def test_deleting_spares_a_new_holder_whatever_the_databases_isolation_level(postgres):
    url = postgres.new_database()
    postgres.execute(
        f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = 'repeatable read'"
    )
    store, other = Store(url), await asyncpg.connect(url)
    first = await saved(store, history(range(12)))
    async with other.transaction():  # it holds the deletion up after that has begun
        await other.execute("SELECT 1 FROM gw_chunk_holders FOR UPDATE")
        deleting = asyncio.create_task(store.responses.delete("t", first.id))
        while not await other.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"):
            await asyncio.sleep(0.01)
        second = await saved(store, history(range(12)))
    assert await deleting
    assert await store.responses.get("t", second.id, with_input=True) == second
    await other.close()
    await store.database.close()


async def test_history_limit_counts_a_chunk_each_time_that_it_is_held(store_url):
    store, id = Store(store_url, max_history_bytes=250_000), None
    for _ in range(3):
        id = (await saved(store, [user_message(text("book", 100_000))], previous_id=id)).id
    with pytest.raises(GatewayError, match="over this server's limit"):
        await store.histories.chain("t", id)
    await store.database.close()


@pytest.mark.parametrize("harm", ["DELETE FROM gw_chunks", "UPDATE gw_chunks SET data = substr(data, 9)"])
async def test_response_with_a_damaged_chunk_is_told_so_and_can_be_deleted(store, harm):
    made = await saved(store, history(range(12)), response_template={})
    await store.database.write(lambda tx: tx.run(harm))
    assert "damaged" in (await store.responses.get("t", made.id, with_input=True)).result.failure.message
    assert await store.responses.delete("t", made.id)


def test_large_request_is_listed_echoed_and_added_to_its_conversation(serve, store_url):
    server = serve(make_app(store=store_url))
    conversation = server.post("/conversations").json()["id"]
    input = [{"role": "user", "content": text(n)} | ({} if n % 3 else {"id": f"msg_{n}"}) for n in range(20)]
    body = {"model": "echo", "input": input, "instructions": text("rules", 6000), "background": True}
    id = server.post("/responses", **body, conversation=conversation).json()["id"]
    assert ended(server, id)["instructions"] == body["instructions"]
    listed = server.http.get(f"/responses/{id}/input_items?order=asc").json()["data"]
    assert [item["content"][0]["text"] for item in listed] == [item["content"] for item in input]
    after = server.http.get(f"/responses/{id}/input_items?order=asc&after=msg_3").json()["data"]
    assert after == listed[4:]
    items = server.http.get(f"/conversations/{conversation}/items?order=asc").json()["data"]
    assert json.dumps(items) == json.dumps(listed)


def test_request_that_is_encoded_in_a_thread_is_stored_whole(serve):
    server = serve(make_app())
    texts = [str(n) for n in range(MANY_ITEMS + 1)]
    input = [{"role": "user", "content": each} for each in texts]
    id = server.post("/responses", model="echo", input=input).json()["id"]
    assert (
        said(server.post("/responses", model="echo", input="x", previous_response_id=id).json())[0][:-1]
        == texts
    )
