"""Questions and approvals: the response ends, and the turn that answers goes on, on any replica."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from gateway import GatewayError, ToolCall, ToolRun, tool
from tests.background import ended
from tests.durable.support import Replicas, answer, questions, rows, text_of


class Address(msgspec.Struct):
    street: str


class Shop:
    def __init__(self):
        self.done, self.models, self.fails = [], [], []

    def declare(self, app):
        @app.agent("refund", resumable=True)
        async def refund(ctx):
            order = await ctx.step("order", self.note, f"load {await ctx.input_text()}")
            yield f"Found {order}. "
            ctx.conversation.state["turns"] = ctx.conversation.state.get("turns", 0) + 1
            try:
                if await ctx.ask("confirm", "Refund it?", schema=bool):
                    await ctx.step("pay", self.note, "pay")
                    if self.fails:
                        raise self.fails.pop()
                    yield f"Paid, because {await ctx.ask('why', 'Why?')}. "
            finally:
                await ctx.step("release", self.note, "release")
            yield f"Turn {ctx.conversation.state['turns']}, {ctx.request.instructions}."

        @app.agent("form")
        async def form(ctx):
            age, address, _ = await asyncio.gather(
                ctx.ask("age", "Age?", int),
                ctx.ask("address", "Where?", Address),
                ctx.step("slow", self.slow),
            )
            return f"{age} {address.street}"

        @tool(approval=lambda amount, **_: amount > 50)
        async def pay_out(order: str, amount: int) -> str:
            return self.note(f"paid {amount}")

        @app.agent("support")
        async def support(ctx):
            async for part in ctx.generate("m", "My own prompt.", tools=[pay_out]):
                yield part

        self.models.append(app.simulator("m", fast=True, script=[]))
        self.models.append(app.simulator("cashier", fast=True, script=[], tools=[pay_out]))

    def note(self, what):
        self.done.append(what)
        return what

    async def slow(self):
        await asyncio.sleep(0.2)
        self.note("slow")


@pytest.fixture
def shop(store_url):
    shop = Shop()
    replicas = Replicas(store_url, shop.declare, tenant={"a": "key-a", "b": "key-b"})
    with replicas.one() as shop.a, replicas.one() as shop.b:
        for server in (shop.a, shop.b):
            server.key, server.http.headers["x-api-key"] = "key-a", "key-a"
        yield shop


@pytest.mark.parametrize("mode", ["chain", "conversation", "background", "unstored"])
def test_each_answer_replays_the_agent_up_to_its_question(shop, mode):
    body = {"background": True} if mode == "background" else {"store": False} if mode == "unstored" else {}
    link = {"conversation": shop.a.post("/conversations").json()["id"]} if mode == "conversation" else {}

    def final(sent):
        assert sent.status_code == 200, sent.text
        return ended(shop.a, sent.json()["id"]) if mode == "background" else sent.json()

    first = final(shop.a.post("/responses", model="refund", input="o1", instructions="first", **body | link))
    assert (first["status"], text_of(first)) == ("completed", "Found load o1. ")
    assert json.loads(questions(first)["confirm"]["arguments"]) == {
        "name": "confirm",
        "question": "Refund it?",
        "schema": {"type": "boolean"},
    }
    body |= {"previous_response_id": None} if mode == "unstored" else {}
    second = final(answer(shop.b, first, body=body, confirm="true"))
    assert (text_of(second), list(questions(second))) == ("", ["why"])
    third = final(answer(shop.a, second, body=body, why="it broke"))
    assert text_of(third) == "Paid, because it broke. Turn 1, first."
    assert shop.done == ["load o1", "pay", "release"]
    assert rows(shop.a, "SELECT 1 FROM gw_steps UNION ALL SELECT 1 FROM gw_pauses") == []


def test_chat_and_messages_clients_answer_through_their_sdks(shop):
    messages = [{"role": "user", "content": "o1"}]
    for reply in ("true", "late", None):
        message = shop.a.openai.chat.completions.create(model="refund", messages=messages).choices[0].message
        messages.append(message)
        messages += [
            {"role": "tool", "tool_call_id": c.id, "content": reply} for c in message.tool_calls or ()
        ]
    assert message.content == "Paid, because late. Turn 1, None."

    messages = [{"role": "user", "content": "o2"}]
    with shop.b.anthropic.messages.stream(model="refund", max_tokens=99, messages=messages) as stream:
        asked = stream.get_final_message()
    result = {"type": "tool_result", "tool_use_id": asked.content[-1].id, "content": "false"}
    messages += [{"role": "assistant", "content": asked.content}, {"role": "user", "content": [result]}]
    assert asked.stop_reason == "tool_use"
    assert (
        shop.a.anthropic.messages.create(model="refund", max_tokens=99, messages=messages).content[0].text
        == "Turn 1, None."
    )
    assert rows(shop.a, "SELECT 1 FROM gw_responses") == []


def test_a_wrong_foreign_or_spent_answer_runs_nothing_and_loses_nothing(shop):
    asked = shop.a.post("/responses", model="refund", input="o1").json()
    assert "does not fit its schema" in answer(shop.a, asked, confirm="maybe").json()["error"]["message"]
    unlinked = {"previous_response_id": None}
    assert answer(shop.a, asked, {"x-api-key": "key-b"}, unlinked, confirm="true").status_code == 400
    assert answer(shop.a, asked | {"model": "form"}, confirm="true").status_code == 400
    assert shop.done == ["load o1"]
    with ThreadPoolExecutor() as pool:
        sent = pool.map(lambda server: answer(server, asked, confirm="true"), [shop.a, shop.b] * 2)
        assert sorted(each.status_code for each in sent) == [200, 400, 400, 400]
    assert answer(shop.a, asked, confirm="true").json()["error"]["code"] == "invalid_answer"
    assert shop.done == ["load o1", "pay"]


def test_an_answer_whose_run_failed_can_be_sent_again_and_repeats_no_step(shop):
    asked = shop.a.post("/responses", model="refund", input="o1").json()
    shop.fails.append(GatewayError("The bank is away.", status=503))
    assert answer(shop.a, asked, confirm="true").json()["status"] == "failed"
    assert answer(shop.b, asked, confirm="false").status_code == 400
    assert list(questions(answer(shop.b, asked, confirm="true").json())) == ["why"]
    assert shop.done.count("pay") == 1


@pytest.mark.parametrize("by", ["chain", "conversation"])
def test_a_turn_that_answers_nothing_abandons_the_pause(shop, by):
    link = {"conversation": shop.a.post("/conversations").json()["id"]} if by == "conversation" else {}
    asked = shop.a.post("/responses", model="refund", input="o1", **link).json()
    other = shop.b.post(
        "/responses", model="refund", input="o2", **link or {"previous_response_id": asked["id"]}
    ).json()
    assert answer(shop.a, asked, confirm="true").status_code == 400
    assert text_of(answer(shop.a, other, confirm="false").json()) == "Turn 2, None."


def test_several_questions_are_open_at_once_and_parallel_steps_finish_first(shop):
    asked = shop.a.post("/responses", model="form", input="x").json()
    assert (sorted(questions(asked)), shop.done) == (["address", "age"], ["slow"])
    again = answer(shop.b, asked, age="42").json()
    assert list(questions(again)) == ["address"]
    assert text_of(answer(shop.a, asked, address='{"street": "Main"}').json()) == "42 Main"
    assert shop.done == ["slow"]


CALLS = [ToolCall("pay_out", {"order": "o", "amount": 5}), ToolCall("pay_out", {"order": "o", "amount": 99})]


@pytest.mark.parametrize("approve", [True, False])
def test_an_approval_reaches_an_agent_that_passes_its_own_prompt(shop, approve):
    shop.models[0].say(CALLS)
    shop.models[2].say("Done.")
    asked = shop.a.post("/responses", model="support", input="x").json()
    assert [item["type"] for item in asked["output"]] == ["mcp_call", "mcp_approval_request"]
    reply = {
        "type": "mcp_approval_response",
        "approval_request_id": asked["output"][1]["id"],
        "approve": approve,
    }
    done = shop.b.post("/responses", model="support", input=[reply], previous_response_id=asked["id"]).json()
    assert [item["type"] for item in done["output"]] == ["mcp_call"] * approve + ["message"]
    assert shop.done == ["paid 5", "paid 99"][: 1 + approve]
    assert ("paid 99" if approve else "declined") in shop.models[2].asked[0].input[-1].text


def test_a_models_own_tool_is_approved_in_chat(shop):
    shop.models[1].say(["Paying. ", *CALLS])
    shop.models[3].say("Done.")
    messages = [{"role": "user", "content": "x"}]
    asked = shop.a.openai.chat.completions.create(model="cashier", messages=messages).choices[0].message
    [call] = asked.tool_calls
    assert (call.function.name, shop.done) == ("request_input", ["paid 5"])
    messages += [asked, {"role": "tool", "tool_call_id": call.id, "content": "true"}]
    assert (
        shop.b.openai.chat.completions.create(model="cashier", messages=messages).choices[0].message.content
        == "Done."
    )
    assert shop.done == ["paid 5", "paid 99"]


def test_an_approved_call_stays_in_the_conversation_when_the_model_then_fails(shop):
    shop.models[0].say(CALLS[1], GatewayError("Down.", status=500), "I did.")
    link = {"conversation": shop.a.post("/conversations").json()["id"]}
    asked = shop.a.post("/responses", model="support", input="x", **link).json()
    reply = {
        "type": "mcp_approval_response",
        "approval_request_id": asked["output"][0]["id"],
        "approve": True,
    }
    assert shop.a.post("/responses", model="support", input=[reply], **link).json()["status"] == "failed"
    items = shop.a.http.get(f"/conversations/{link['conversation']}/items").json()["data"]
    assert (items[0]["type"], items[0]["output"]) == ("mcp_call", "paid 99")
    assert shop.a.post("/responses", model="support", input=[reply], **link).status_code == 400
    assert shop.done == ["paid 99"]


def test_a_tool_run_stays_in_the_conversation_when_the_client_leaves(app, serve):
    from tests.support import eventually, iter_events

    @app.agent("a")
    async def agent(ctx):
        yield ToolRun("refund", {}, output="done")
        await asyncio.sleep(60)

    server = serve(app)
    id = server.post("/conversations").json()["id"]
    with server.http.stream(
        "POST", "/responses", json={"input": "x", "conversation": id, "stream": True}
    ) as response:
        next(event for event in iter_events(response) if event["type"] == "response.output_item.done")
    items = eventually(lambda: server.http.get(f"/conversations/{id}/items").json()["data"])
    assert [item["type"] for item in items] == ["mcp_call", "message"]


def test_an_expired_question_is_refused_and_its_steps_are_deleted(store_url):
    shop = Shop()
    with Replicas(store_url, shop.declare, pause_days=1e-9).one() as server:
        asked = server.post("/responses", model="refund", input="A1").json()
        assert "has expired" in answer(server, asked, confirm="true").json()["error"]["message"]
        assert rows(server, "SELECT 1 FROM gw_steps")
        asyncio.run_coroutine_threadsafe(server.app.runtime.store.janitor.expire(), server.app.loop).result(
            10
        )
        assert rows(server, "SELECT 1 FROM gw_steps UNION ALL SELECT 1 FROM gw_pauses") == []
    assert shop.done == ["load A1"]


@pytest.mark.parametrize("link", ["previous_response_id", "conversation", "resent"])
@pytest.mark.parametrize("model", ["refund", "support"])
def test_an_answer_with_a_wrong_id_leaves_its_question_open(shop, model, link):
    for simulator in shop.models[0::2]:
        simulator.say(ToolCall("pay_out", {"order": "o1", "amount": 80}), "Done.")
    body = {"conversation": shop.a.post("/conversations").json()["id"]} if link == "conversation" else {}
    first = shop.a.post("/responses", model=model, input="o1", **body).json()
    body |= {link: first["id"]} if link == "previous_response_id" else {}
    asked, earlier = first["output"][-1], first["output"] if link == "resent" else []

    def send(id):
        if model == "refund":
            item = {"type": "function_call_output", "call_id": id, "output": "false"}
        else:
            item = {"type": "mcp_approval_response", "approval_request_id": id, "approve": False}
        return shop.a.post("/responses", model=model, input=[*earlier, item], **body)

    right = asked.get("call_id", asked["id"])
    for wrong in (right + "x", "call_123"):
        assert (refused := send(wrong)).status_code == 400
        assert wrong in refused.json()["error"]["message"]
    assert send(right).json()["status"] == "completed"
