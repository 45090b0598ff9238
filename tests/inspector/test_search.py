import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from gateway import Gateway, GatewayError, ToolCall
from gateway.core.items import Message, Text, user_message
from gateway.http.inspector.responses import PAGE_SIZE
from gateway.store import Store
from gateway.store.records import Record
from gateway.store.search import indexer, search
from gateway.store.search.search import Place, Query, Search
from gateway.store.search.tables import BLOCK_ENTRIES
from tests.support import ROOT, eventually


def make_app(**settings):
    app = Gateway(**{"store": "memory", "drain": 0, **settings})

    @app.agent("echo")
    async def echo(ctx):
        yield "You said: " + (await ctx.input_text())[::-1]

    @app.agent("billing")
    async def billing(ctx):
        yield ToolCall("charge", {"order": "A-1042"}, "call_77")
        raise GatewayError("The ledger is closed.", status=503)

    @app.agent("waiter")
    async def waiter(ctx):
        yield "so far"
        yield await ctx.receive("go")

    return app


def found(server, **query):
    answer = server.http.get("/ui/api/responses", params=query)
    assert answer.status_code == 200, answer.text
    return [each["id"] for each in answer.json()["data"]]


def say(server, text, model="echo", **fields):
    return server.post("/responses", model=model, input=text, **fields).json()["id"]


def test_a_response_is_found_by_its_words_ids_model_status_and_time(serve, store_url):
    server = serve(make_app(store=store_url, tenant=["a=key-a", "b=key-b"]), "key-a")
    conversation = server.post("/conversations").json()["id"]
    first = say(server, "Große Straße in 東京都, 100% sure\0", metadata={"ticket": "T-9"})
    second = say(server, "a short street", conversation=conversation)
    failed = say(server, "pay for the street", "billing")
    say(server.with_key("key-b"), "a short street")
    rows = server.http.get("/ui/api/responses").json()["data"]
    assert [(row["input"], row["output"]) for row in rows[:2]] == [
        ("pay for the street", "The ledger is closed."),
        ("a short street", "You said: teerts trohs a"),
    ]
    item = server.http.get(f"/responses/{second}").json()["output"][0]["id"]
    for query, expected in [
        ({"q": "STREET"}, [failed, second]),
        ({"q": "street short"}, [second]),
        ({"q": "teerts"}, [second]),
        ({"q": "grosse"}, [first]),
        ({"q": "東京"}, [first]),
        ({"q": "100%"}, [first]),
        ({"q": "t-9"}, [first]),
        ({"q": "%"}, []),
        ({"q": "stree_"}, []),
        ({"q": "\0'\""}, []),
        ({"q": "ledger A-1042 call_77"}, [failed]),
        ({"q": f" {first} "}, [first]),
        ({"q": item}, [second]),
        ({"q": conversation}, [second]),
        ({"model": "echo"}, [second, first]),
        ({"status": "failed"}, [failed]),
        ({"model": "echo", "status": "failed"}, []),
        ({"q": "street", "model": "echo", "status": "completed"}, [second]),
        ({"since": rows[1]["created_at"]}, [failed, second]),
        ({"q": "said", "before": rows[1]["created_at"]}, [first]),
    ]:
        assert found(server, **query) == expected, query
    assert found(server.with_key("key-b"), q=first) == found(server.with_key("key-b"), q="ledger") == []


def test_a_bad_query_is_refused_by_name(serve):
    server, many = serve(make_app()), " ".join(map(str, range(40)))
    for name, value in [
        ("before", "soon"),
        ("since", "nan"),
        ("status", "x"),
        ("q", many),
        ("q", "x" * 1001),
    ]:
        answer = server.http.get("/ui/api/responses", params={name: value})
        assert (answer.status_code, answer.json()["error"]["param"]) == (400, name)


def test_a_running_response_is_found_by_what_it_is_now(serve, store_url):
    server = serve(make_app(store=store_url))
    id = say(server, "patience", "waiter", background=True)
    assert found(server, status="in_progress") == found(server, q="patience") == [id]
    server.post(f"/responses/{id}/cancel")
    assert found(server, status="in_progress") == []
    assert found(server, status="cancelled", q="patience") == [id]


@pytest.mark.slow
def test_a_response_is_found_at_once_on_another_replica(serve, store_url, monkeypatch):
    monkeypatch.setattr(indexer, "IDLE_SECONDS", 60)
    one, other = serve(make_app(store=store_url)), serve(make_app(store=store_url))
    assert found(other, q="fresh") == []
    id = say(one, "fresh")
    assert found(other, q="fresh") == [id]


def test_a_call_that_only_looks_like_a_question_spoils_no_search(serve):
    server = serve(make_app())
    call = {"type": "function_call", "name": "request_input", "call_id": f"ask_{'0' * 33}"}
    ids = [say(server, [call | {"arguments": text}]) for text in ("", "[]", "{}", "[" * 100_000)]
    assert found(server) == found(server, q="request_input") == ids[::-1]


def test_running_foreground_responses_take_no_place_in_a_page(serve):
    server = serve(make_app())
    ids = [say(server, "hi") for _ in range(PAGE_SIZE + 2)]
    with server.http.stream(
        "POST", "/responses", json={"model": "waiter", "input": "a", "stream": True}
    ) as run:
        next(lines := run.iter_lines())
        first = server.http.get("/ui/api/responses").json()
        assert found(server, status="in_progress") == []
        lines.close()
    assert [each["id"] for each in first["data"]] == ids[:1:-1]
    assert found(server, before=first["next"]) == ids[1::-1]


def test_history_that_a_client_sends_again_is_not_indexed(serve):
    server = serve(make_app())
    earlier = [{"role": "user", "content": "walrus"}, {"role": "assistant", "content": "penguin"}]
    id = say(server, [*earlier, {"role": "user", "content": "otter"}])
    assert [found(server, q=word) for word in ("walrus", "penguin", "otter")] == [[], [], [id]]


def test_deleting_leaves_no_word_in_the_file(serve, tmp_path):
    server = serve(make_app(store=f"sqlite:///{tmp_path}/store.db"))
    kept, id = say(server, "harmless"), say(server, "XYLOPHONIST")
    assert found(server, q="xylophonist") == [id]
    server.http.delete(f"/responses/{id}")
    assert found(server, q="said") == [kept]
    assert not any(b"xylophonist" in file.read_bytes().lower() for file in tmp_path.glob("store.db*"))


@pytest.mark.slow
def test_the_index_is_made_without_any_search(serve, tmp_path):
    say(serve(make_app(store=f"sqlite:///{tmp_path}/store.db")), "unprompted")
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        eventually(lambda: database.execute("SELECT 1 FROM gw_search_entries").fetchall())


def test_responses_of_an_earlier_format_are_found(serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        database.executescript((ROOT / "tests/store/released/format1.sql").read_text())
        sql = "SELECT id FROM gw_responses WHERE status = 'completed' AND tenant = 'default'"
        ids = {id for (id,) in database.execute(sql + " AND expires_at IS NULL")}
    server = serve(make_app(store=f"sqlite:///{tmp_path}/store.db"))
    assert ids and ids <= set(found(server, status="completed"))


@pytest.fixture
async def store(store_url):
    store = Store(store_url)
    yield store
    await store.database.close()


async def save_all(store, records):
    await asyncio.gather(*(store.runs.save(record) for record in records))


def record_of(number, created_at, text, tenant="t", model="m", status="completed"):
    return Record(
        tenant=tenant,
        id=f"resp_{number:032x}",
        status=status,
        created_at=created_at,
        response_template={"model": model},
        input=[user_message(text)],
        output=[Message("assistant", [Text("ok")])],
    )


async def all_found(store, **query):
    index = Search(store.database, store.responses.each_with_input, store.indexer)
    while not await store.indexer.catch_up("t"):
        pass
    ids, before = [], query.pop("before", Query().before)
    while before:
        page = await index.find("t", Query(**query, before=before), 100)
        ids, before = ids + [each.id for each in page.responses], page.next
    return ids


async def test_searches_agree_with_reading_every_response(store, monkeypatch):
    """Some are swept up and some noted, some are late or share a time, and some are deleted."""
    rng = random.Random(1)
    words = [f"w{number}" for number in range(300)]
    records = [
        record_of(
            number,
            1000.0 + (number // 3 if rng.random() < 0.98 else rng.randrange(300)),
            " ".join(rng.choices(words, [1 / rank**1.5 for rank in range(1, 301)], k=5)),
            tenant=rng.choice("tttttu"),
            model=rng.choice("mmn"),
            status=rng.choice(["completed"] * 20 + ["cancelled"]),
        )
        for number in range(4 * BLOCK_ENTRIES)
    ]
    await save_all(store, records[:700])
    await all_found(store, text="w0")
    await save_all(store, records[700:])
    for record in records[700:]:
        store.indexer.note(record.tenant, record.id)
    await all_found(store, text="w0")
    assert len(await store.database.rows("SELECT 1 FROM gw_search_blocks WHERE has_postings")) >= 2
    for record in [records.pop(3), records.pop(5)]:
        await store.responses.delete(record.tenant, record.id)
    records.sort(key=lambda record: (record.created_at, record.id), reverse=True)
    for seconds in [0.5, 0] * 15:  # with no time, each page ends after as few blocks as it can
        monkeypatch.setattr(search, "SEARCH_SECONDS", seconds)
        wanted = rng.sample(words[: rng.choice([3, 100])], rng.choice([0, 1, 1, 2]))
        model, status = rng.choice([None, None, "n"]), rng.choice([None, None, "cancelled"])
        since, before = rng.choice([0.0, 1100.0]), rng.choice([1200.0, 9999.0])
        assert await all_found(
            store, text=" ".join(wanted), model=model, status=status, since=since, before=Place(before, "")
        ) == [
            each.id
            for each in records
            if each.tenant == "t"
            and set(wanted) <= set(each.input[0].text.split())
            and model in (None, each.response_template["model"])
            and status in (None, each.status)
            and since <= each.created_at < before
        ]


async def test_a_block_in_which_two_words_never_meet_is_not_read(store, monkeypatch):
    records = [record_of(n, 1000.0 + n, "left" if n % 2 else "right") for n in range(2 * BLOCK_ENTRIES)]
    records[7] = record_of(7, 1007.0, "left right")
    await save_all(store, records)
    await all_found(store, text="left")
    statements, rows = [], store.database.rows
    monkeypatch.setattr(store.database, "rows", lambda sql, *args: statements.append(sql) or rows(sql, *args))
    assert await all_found(store, text="left right") == [records[7].id]
    assert sum("terms LIKE" in sql for sql in statements) == 1
    await store.responses.delete("t", records[7].id)
    assert len(await rows("SELECT DISTINCT block FROM gw_search_postings")) == 1


@pytest.mark.slow
async def test_dropped_notes_are_swept_up_and_retention_empties_the_index(store, monkeypatch):
    monkeypatch.setattr(indexer, "MAX_NOTES", 2)
    assert await all_found(store, text="late") == []
    records = [record_of(number, 1000.0 + number, "late") for number in range(BLOCK_ENTRIES + 5)]
    await save_all(store, records)
    for record in records:
        store.indexer.note("t", record.id)
    assert await all_found(store, text="late") == [record.id for record in reversed(records)]
    await store.janitor.retain(60)
    for table in ("gw_search_entries", "gw_search_blocks", "gw_search_postings"):
        assert not await store.database.rows(f"SELECT 1 FROM {table}")


async def test_a_search_does_not_read_every_response():
    """SQLite counts the instructions that it runs, which does not depend on the machine's load."""
    store, hundreds = Store("memory"), []

    async def count_instructions(tx):
        tx.connection.set_progress_handler(lambda: hundreds.append(1), 100)

    async def costs_with(numbers):
        await save_all(store, [record_of(number, 1000.0 + number, f"all n{number}") for number in numbers])
        for number in numbers:
            store.indexer.note("t", f"resp_{number:032x}")
        await all_found(store, text="absent")
        index, costs = Search(store.database, store.responses.each_with_input, store.indexer), []
        for text in ("", "all", "n7", "absent", f"resp_{7:032x}"):
            hundreds.clear()
            await index.find("t", Query(text=text), PAGE_SIZE)
            costs.append(len(hundreds))
        return costs

    await store.database.read(count_instructions)
    few, many = await costs_with(range(512)), await costs_with(range(512, 2560))
    await store.database.close()
    assert all(more < 1.5 * less for less, more in zip(few, many, strict=True)), (few, many)


@pytest.mark.slow
async def test_a_sweep_finds_all_where_its_part_ends_among_equal_times(store):
    records = [record_of(n, 1000.0 + n // 700, "same") for n in range(indexer.SWEEP_ROWS + 800)]
    await save_all(store, [*records, record_of(0, 5.0, "same", tenant="u")])
    assert await all_found(store, text="same") == [record.id for record in reversed(records)]
