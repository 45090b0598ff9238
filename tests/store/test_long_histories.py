"""Pages of input items, references and histories: what they hold, and how much of the store they read."""

import asyncio
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from random import Random

import pytest

from gateway.core.errors import GatewayError
from gateway.core.history import since_compaction
from gateway.core.ids import item_ids
from gateway.core.items import Compaction, Message, Text, ToolCall
from gateway.store import histories
from tests.agents import make_app, said
from tests.store.support import record

MB = 2**20


def message(text, id=None, role="user"):
    return Message(role, [Text(text)], id=id)


async def random_chain(store, chance):
    """Its responses' ids, its conversation's, the items before the last output, and that output."""
    items, ids, conversation, position = [], [], None, None

    def some(make_id, count):
        # Clients reuse ids, and send back the names and the answers that they have listed.
        reused = ["a", "b", "a~2", "a~3", "a~2~2", *(item.id for item in items)]
        return [
            Compaction(str(chance.random()), id=make_id("cmp"))
            if chance.random() < 0.05
            else message(
                str(chance.random()),
                chance.choice(reused) if chance.random() < 0.5 else make_id("msg"),
                chance.choice(["user", "user", "developer"]),
            )
            for _ in range(chance.randint(0, count))
        ]

    if chance.random() < 0.5:
        conversation = (await store.conversations.create("t", {}, [])).id
        items += await store.conversations.add("t", conversation, some(item_ids(""), 6))
        position = len(items)
        await store.conversations.add("t", conversation, some(item_ids(""), 2))  # after the chain began
        if items and chance.random() < 0.5:
            await store.conversations.delete_item("t", conversation, items.pop(chance.randrange(position)).id)
    output = []
    for _ in range(chance.randint(1, 5)):
        items += output
        made = record(previous_id=ids[-1] if ids else None)
        if not ids:
            made.conversation_id, made.conversation_position = conversation, position
        make_id = item_ids(made.id)
        made.input, output = some(make_id, 4), some(make_id, 2)
        made.output = [ToolCall("cut_short", id="a", status="incomplete"), *output]
        await store.runs.save(made)
        items += made.input
        ids.append(made.id)
    return ids, conversation if position else None, items, output


def listed(items):
    """The reference: each item's name and content, from the whole list at once."""
    ids, last_numbers, names = {item.id for item in items}, Counter(), []
    for item in items:
        last_numbers[item.id] += 1
        while last_numbers[item.id] > 1 and f"{item.id}~{last_numbers[item.id]}" in ids:
            last_numbers[item.id] += 1
        names.append(item.id if last_numbers[item.id] == 1 else f"{item.id}~{last_numbers[item.id]}")
    return list(zip(names, map(content, items), strict=True))


def content(item):
    return item.sealed if isinstance(item, Compaction) else item.text


@pytest.mark.slow
async def test_any_page_is_a_slice_of_the_whole_list(store):
    for seed in range(12):
        chance = Random(seed)
        ids, _, items, _ = await random_chain(store, chance)
        for ascending in (True, False):
            whole = listed(items)[:: 1 if ascending else -1]
            for start in range(len(whole) + 1):
                after, limit = whole[start - 1][0] if start else None, chance.randint(1, 6)
                page = await store.responses.input_items("t", ids[-1], after, limit, ascending)
                assert [(item.id, content(item)) for item in page] == whole[start : start + limit], seed
        for unknown in ("", "~2", "c", "a~1", "a~99", "a\0"):
            with pytest.raises(GatewayError, match="'after' is not"):
                await store.responses.input_items("t", ids[-1], unknown, 1, True)


async def test_history_is_the_same_however_it_is_sliced_until_a_part_is_deleted(store, monkeypatch):
    for seed in range(25):
        chance = Random(seed)
        ids, conversation, items, output = await random_chain(store, chance)
        monkeypatch.setattr(histories, "SLICE_BYTES", chance.choice([1, 200, 900, MB]))
        assert (await store.histories.chain("t", ids[-1])).items == since_compaction(items + output), seed
        assert await store.histories.chain("another tenant", ids[-1]) is None
        if len(ids) > 1:
            if conversation:
                await store.conversations.delete("t", conversation)
            else:
                await store.responses.delete("t", chance.choice(ids[:-1]))
            assert await store.histories.chain("t", ids[-1]) is None
            assert await store.histories.chain_status("t", ids[-1]) is None
            with pytest.raises(GatewayError, match=r"(?i)previous response"):
                await store.responses.input_items("t", ids[-1], None, 1, False)


async def long_chain(store, turns, role="user", summarised=False):
    """Each turn is 1 MB, with a short answer. Returns the last one's id, and the answers."""
    previous, answers = None, []
    for number in range(turns):
        made = record(previous_id=previous)
        make_id = item_ids(made.id)
        made.input = [message("x" * MB, make_id("msg"), role)]
        made.output = [message(str(number), make_id("msg"), "assistant")]
        if summarised and number == turns - 1:
            made.output = [Compaction("summary", id=make_id("cmp"))]
        await store.runs.save(made)
        previous, answers = made.id, answers + made.output
    return previous, answers


@contextmanager
def memory_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


async def test_a_page_a_reference_and_a_refusal_do_not_load_the_chain(store):
    tip, answers = await long_chain(store, 30)
    for after, ascending in [(None, True), (None, False), (answers[15].id, True)]:
        with memory_under(8 * MB):
            assert len(await store.responses.input_items("t", tip, after, 2, ascending)) == 2
    with memory_under(MB):
        found = await store.references.find("t", [item.id for item in answers], MB)
    assert [found[item.id] for item in answers] == answers
    limited = histories.Histories(store.database, 8 * MB)
    with memory_under(40 * MB):
        forks = await asyncio.gather(*(limited.chain("t", tip) for _ in range(6)), return_exceptions=True)
    assert all(f"limit of {8 * MB} bytes" in error.message for error in forks)


async def test_only_what_a_summary_leaves_counts_towards_the_limit(store):
    limited = histories.Histories(store.database, 2 * MB)
    tip, answers = await long_chain(store, 3, summarised=True)
    assert (await limited.chain("t", tip)).items == answers[-1:]
    tip, _ = await long_chain(store, 3, role="developer", summarised=True)
    with pytest.raises(GatewayError, match="over this server's limit"):
        await limited.chain("t", tip)


async def test_references_count_every_copy_towards_their_limit(store):
    conversation = await store.conversations.create("t", {}, [message("x" * 1000, "a")])
    assert (await store.references.find("t", ["a"] * 3, 4000))["a"].text == "x" * 1000
    assert await store.references.find("another tenant", ["a", conversation.id], 4000) == {}
    with pytest.raises(GatewayError, match="limit of 4000 bytes"):
        await store.references.find("t", ["a"] * 4, 4000)


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_turn_on_a_history_over_the_limit_is_refused_and_loses_nothing(serve, link):
    app = make_app(max_history_bytes=5000)
    app.simulator("model", ttft_ms=0, itl_ms=0)
    server = serve(app)
    start = {"conversation": server.post("/conversations").json()["id"]} if link == "conversation" else {}
    first = server.post("/responses", model="echo", input="x" * 3000, **start).json()
    start = start or {link: first["id"]}
    refusal = server.post("/responses", model="model", input="y", **start)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (400, "context_length_exceeded")
    failed = server.post("/responses", model="echo", input="y", **start).json()
    assert "limit of 5000 bytes" in failed["error"]["message"]
    assert said(server.http.get(f"/responses/{first['id']}").json()) == [[], "x" * 3000]
