"""`ctx.conversation.state` follows a conversation, a chain with its forks, or a name in a header."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import Gateway
from gateway.store.states import changed, difference
from tests.durable.support import Replicas, answer, rows, text_of


def declare(app):
    @app.agent("cart")
    async def cart(ctx):
        word = await ctx.input_text()
        ctx.conversation.state.setdefault("cart", []).append({1} if word == "set" else word)
        if word == "fail":
            raise KeyError
        return " ".join([str(each)[:5] for each in ctx.conversation.state["cart"]][-5:])


@pytest.fixture
def server(store_url):
    with Replicas(store_url, declare).one() as server:
        yield server


def add(server, word, **link):
    return server.post("/responses", input=word, **link).json()


def test_a_conversation_keeps_the_state_of_turns_that_ended_well(server):
    link = {"conversation": server.post("/conversations").json()["id"]}
    first = add(server, "a", **link)
    assert add(server, "fail", **link)["status"] == "failed"
    assert "ctx.conversation.state['cart'][1] is a set" in add(server, "set", **link)["error"]["message"]
    assert text_of(add(server, "b", **link)) == "a b"
    assert text_of(add(server, "fork", previous_response_id=first["id"])) == "a fork"
    server.http.delete(f"/conversations/{link['conversation']}")
    assert len(rows(server, "SELECT 1 FROM gw_states")) == 1


def test_each_fork_of_a_chain_has_its_own(server):
    root = add(server, "a")["id"]
    left, right = add(server, "b", previous_response_id=root), add(server, "c", previous_response_id=root)
    assert text_of(add(server, "d", previous_response_id=left["id"])) == "a b d"
    assert text_of(add(server, "e", previous_response_id=right["id"])) == "a c e"


def test_a_chat_client_names_its_conversation_in_a_header(server):
    def chat(texts, headers=None):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        return server.post("/chat/completions", headers, messages=messages)

    named = {"x-gateway-conversation": "mine"}
    chat("a", named)
    assert chat("aab", named).json()["choices"][0]["message"]["content"] == "a b"
    assert chat("c").json()["choices"][0]["message"]["content"] == "c"
    refused = chat("aab")
    assert refused.status_code == 400 and "x-gateway-conversation" in refused.json()["error"]["message"]


def test_stored_bytes_grow_as_the_state_does(server):
    link = {}
    for number in range(30):
        link = {"previous_response_id": add(server, f"{number:05}" * 200, **link)["id"]}
    assert rows(server, "SELECT sum(length(change)) FROM gw_states")[0][0] < 1.2 * 30 * 1000


values = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, 1, 1.0, "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(values, values)
def test_a_change_gives_the_new_value_exactly(old, new):
    change = json.loads(json.dumps(difference(old, new)))
    assert json.dumps(changed(old, change)) == json.dumps(new)


@pytest.mark.parametrize(
    "limit", ["turn_state.MAX_STATE_BYTES", "steps.MAX_VALUE_BYTES", "steps.MAX_JOURNAL_BYTES"]
)
def test_a_turn_past_a_limit_fails_and_leaves_the_state_as_it_was(app, serve, monkeypatch, limit):
    monkeypatch.setattr(f"gateway.runtime.durable.{limit}", 100)

    @app.agent("keeper")
    async def keeper(ctx):
        before = ctx.conversation.state.get("text", "")
        ctx.conversation.state["text"] = await ctx.step("copy", str, await ctx.input_text())
        return before

    server = serve(app)
    link = {"model": "keeper", "conversation": server.post("/conversations").json()["id"]}
    _, refused, last = (
        server.post("/responses", input=text, **link).json() for text in ("a", "b" * 200, "c")
    )
    assert (refused["status"], text_of(last)) == ("failed", "a")
    assert "limit of" in refused["error"]["message"]


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_an_id_that_no_store_can_hold_is_not_found(server, link):
    model = next(iter(server.app.models.entries))
    assert "not found" in server.post("/responses", model=model, input="hi", **{link: "a\0b"}).text


def test_a_change_beside_a_running_step_is_made_once_in_a_replay(app, serve):
    @app.agent("counter")
    async def counter(ctx):
        async def work():
            await asyncio.sleep(0.05)
            ctx.conversation.state["worked"] = True

        running = asyncio.create_task(ctx.step("work", work))
        await asyncio.sleep(0.01)
        ctx.conversation.state["count"] = ctx.conversation.state.get("count", 0) + 1
        await running
        await ctx.ask("more", "More?")
        yield str(sorted(ctx.conversation.state.items()))

    server = serve(app)
    paused = server.post("/responses", model="counter", input="hi").json()
    assert text_of(answer(server, paused, more="no").json()) == "[('count', 1), ('worked', True)]"


def test_of_two_turns_that_change_a_named_state_at_once_one_fails(serve, store_url):
    app, both = Gateway(store=store_url), asyncio.Barrier(2)

    @app.agent("cart")
    async def cart(ctx):
        ctx.conversation.state.setdefault("cart", []).append(product := await ctx.input_text())
        if product != "end":
            await both.wait()
        return " ".join(ctx.conversation.state["cart"])

    def say(text):
        messages, headers = [{"role": "user", "content": text}], {"x-gateway-conversation": "mine"}
        return server.post("/chat/completions", headers, model="cart", messages=messages)

    server = serve(app)
    with ThreadPoolExecutor() as pool:
        kept, failed = sorted(pool.map(say, ["tea", "cups"]), key=lambda response: response.status_code)
    assert failed.json()["error"]["code"] == "conversation_locked"
    product = kept.json()["choices"][0]["message"]["content"]
    assert say("end").json()["choices"][0]["message"]["content"] == f"{product} end"
