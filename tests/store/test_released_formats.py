"""Stores that earlier releases wrote, held against the answers that those releases gave."""

import asyncio
import json
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import asyncpg
import pytest

from gateway import Gateway
from gateway.testing import running
from tests.agents import texts
from tests.background import check_whole_stream, ended
from tests.store.released.agents import add_agents
from tests.support import Server
from tests.vendor import validate_event

RELEASED = Path(__file__).with_name("released")


@pytest.fixture(scope="module", params=[f"{n} {kind}" for n in "123" for kind in ("sqlite", "postgres")])
def old(request, tmp_path_factory):
    """What the old release answered, and as `server`, this release on its store."""
    version, kind = request.param.split()
    path = tmp_path_factory.mktemp("released") / "store.db"
    with ExitStack() as stack:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.executescript((RELEASED / f"format{version}.sql").read_text())
            # As on the day after the upgrade, whenever the test runs.
            database.execute("UPDATE gw_idempotency SET expires_at = 1e12")
            database.execute("UPDATE gw_runs SET lease_until = strftime('%s', 'now') - 1")
            url = f"sqlite:///{path}"
            if kind == "postgres":
                url = request.getfixturevalue("postgres").new_database()
                asyncio.run(copy_to_postgres(database, url))
        server = Server(stack.enter_context(running(add_agents(Gateway(store=url, drain=0)))))
        stack.enter_context(server.http)
        facts = json.loads((RELEASED / f"format{version}.json").read_text())
        yield SimpleNamespace(server=server, **facts)


async def copy_to_postgres(database, url):
    """Each release gave both databases the same statements, and SQLite keeps their text."""
    connection = await asyncpg.connect(url)
    for kind, name, sql in database.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL"):
        await connection.execute(sql)
        if kind == "table":
            types = [column[2] for column in database.execute(f"PRAGMA table_info({name})")]
            rows = [
                [bool(value) if type == "BOOLEAN" else value for type, value in zip(types, row, strict=True)]
                for row in database.execute(f"SELECT * FROM {name}")
            ]
            await connection.copy_records_to_table(name, records=rows)
    await connection.close()


def frames(text):
    return [frame + "\n\n" for frame in text.split("\n\n")[:-1]]


def events(text):
    return [json.loads(frame.partition("\ndata: ")[2]) for frame in frames(text)]


def replayed(old, name, after=None):
    query = {"stream": "true"} | ({} if after is None else {"starting_after": after})
    return old.server.http.get(f"/responses/{old.ids[name]}", params=query).text


def test_responses_conversations_and_lists_read_as_they_did(old):
    for path, answer in old.answers.items():
        now = old.server.http.get(path).json()
        if answer.get("error") and "type" not in answer["error"]:
            del now["error"]["type"]  # it is new in format 3
        assert now == answer


def test_next_turn_gets_the_history_that_it_would_have(old):
    for body, content in old.histories:
        assert old.server.post("/responses", **body).json()["output"][0]["content"] == content


def test_items_are_found_by_reference(old):
    answer = old.answers[f"/responses/{old.ids['second']}"]
    references = [{"type": "item_reference", "id": id} for id in ("msg_mine", answer["output"][0]["id"])]
    input = [*references, {"role": "user", "content": "x"}]
    response = old.server.post("/responses", model="echo", input=input).json()
    assert json.loads(texts(response)[0]) == ["first", *texts(answer), "x"]


def test_idempotency_key_still_names_its_response(old):
    answer = old.server.post("/responses", {"idempotency-key": "key"}, model="echo", input="keyed")
    assert answer.json() == old.answers[f"/responses/{old.ids['keyed']}"]


def test_response_that_the_old_release_could_not_read_is_whole(old):
    response = old.server.http.get(f"/responses/{old.ids['unreadable']}").json()
    assert (response["error"]["message"], texts(response)) == ("No such order.", ["So far, "])
    assert old.server.http.delete(f"/responses/{response['id']}").status_code == 200


@pytest.mark.parametrize("name", ["rich", "cancelled"])
def test_log_replays_byte_for_byte_from_any_event(old, name):
    whole = frames(old.streams[name])
    assert replayed(old, name) == "".join(whole)
    for after in range(len(whole)):
        assert replayed(old, name, after) == "".join(whole[after + 1 :])


@pytest.mark.parametrize("name, status", [("killed", "completed"), ("fragile", "failed")])
def test_stream_that_was_killed_in_mid_item_goes_on_to_its_end(old, name, status):
    response = ended(old.server, old.ids[name])
    assert response["status"] == status
    if name == "killed":
        assert texts(response) == [f"step {step} of x for Ann" for step in range(4)]
    whole = check_whole_stream(old.server, old.ids[name], events(old.heard[name]))
    assert whole[-1]["response"] == response
    assert "incomplete" in [event["item"]["status"] for event in whole if "item" in event]
    for event in whole:
        validate_event("openai", "ResponseStreamEvent", event)
    text = replayed(old, name)
    assert text.startswith(old.heard[name])
    for after in range(len(whole)):
        assert replayed(old, name, after) == "".join(frames(text)[after + 1 :])
