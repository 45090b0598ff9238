"""Work is done once for a request. These count the store's reads."""

import asyncio

import pytest

from gateway import GatewayError, Message
from gateway.store.database import StoreUnavailable
from gateway.store.histories import Histories
from gateway.store.references import References
from gateway.store.responses import Responses
from gateway.store.states import States
from tests.agents import make_app, texts


@pytest.fixture
def reads(monkeypatch):
    calls = []

    def count(owner, name):
        real = getattr(owner, name)

        async def counted(self, *args):
            calls.append(name)
            await asyncio.sleep(0.01)
            if "fail once" in calls and name == "chain":
                calls.remove("fail once")
                raise StoreUnavailable
            return await real(self, *args)

        monkeypatch.setattr(owner, name, counted)

    (
        count(Histories, "chain"),
        count(Histories, "chain_status"),
        count(States, "of_chain"),
        count(References, "find"),
        count(Responses, "get"),
    )
    return calls


@pytest.fixture
def ask(serve, reads):
    def ask(agent, **body):
        app = make_app()
        app.agent("tested")(agent)
        app.simulator("fake", fast=True)
        server = serve(app)
        first = server.post("/responses", model="echo", input="first").json()
        reference = {"id": first["output"][0]["id"]}
        body = {"model": "tested", "input": "x", "previous_response_id": first["id"]} | body
        if body["input"] == "references":
            body["input"] = [reference, reference]
        return server.post("/responses", **body).json()

    return ask


def test_history_is_not_read_unless_asked_for(ask, reads):
    async def agent(ctx):
        return "ok"

    assert texts(ask(agent)) == ["ok"]
    assert reads == ["of_chain"]


def test_history_is_read_once_for_all_callers_and_for_a_nested_model(ask, reads):
    async def agent(ctx):
        a, b = await asyncio.gather(ctx.history(), ctx.history())
        a.clear()
        assert [part async for part in ctx.generate("fake")]
        return f"{len(b)} {len(await ctx.history())}"

    assert texts(ask(agent)) == ["2 2"]
    assert reads == ["of_chain", "chain"]


def test_a_model_needs_one_read(ask, reads):
    async def unused(ctx):
        return ""

    assert ask(unused, model="fake")["status"] == "completed"
    assert reads == ["chain"]


def test_references_are_resolved_in_one_read(ask, reads):
    async def agent(ctx):
        results = await asyncio.gather(*(ctx.input_items() for _ in range(3)))
        return str([[type(item) is Message for item in items] for items in results])

    assert texts(ask(agent, input="references", previous_response_id=None)) == [str([[True, True]] * 3)]
    assert reads == ["find"]


def test_one_callers_cancellation_does_not_poison_the_others(ask, reads):
    async def agent(ctx):
        first, second = asyncio.create_task(ctx.history()), asyncio.create_task(ctx.history())
        await asyncio.sleep(0)
        first.cancel()
        return str(len(await second))

    assert texts(ask(agent)) == ["2"]
    assert reads.count("chain") == 1


def test_a_failed_read_is_not_cached(ask, reads):
    async def agent(ctx):
        reads.append("fail once")
        with pytest.raises(GatewayError):
            await ctx.history()
        return str(len(await ctx.history()))

    assert texts(ask(agent)) == ["2"]


def test_chat_history_is_what_precedes_the_last_user_turn(serve):
    messages = [
        {"role": role, "content": role[0] + str(n)}
        for n, role in enumerate(["system", "user", "assistant", "user", "user"])
    ]
    answer = serve(make_app()).openai.chat.completions.create(model="echo", messages=messages)
    assert answer.choices[0].message.content == '[["s0", "u1", "a2"], "u3\\nu4"]'
