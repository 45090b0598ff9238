"""pydantic-ai and the OpenAI Agents SDK: pauses, the client's tools, history, and how a turn can end."""

import asyncio
import json

import agents
import pydantic_ai
import pytest

from gateway import Context, Delay, Finish, GatewayError, Message, ToolCall, ToolResult, Usage, relay
from gateway.backends.adapters import transcript
from tests.backends.adapters.sdk_shapes import Kit, pay, receipt
from tests.background import ended
from tests.durable.support import Replicas, answer, questions, rows, text_of
from tests.support import eventually

both = pytest.mark.parametrize("framework", ["pydantic", "openai"])
NAMED = {"x-gateway-conversation": "c1"}
MINE = {"name": "mine", "parameters": {"type": "object", "properties": {"x": {"type": "integer"}}}}


@pytest.fixture
def sim(gateway_simulator):
    agents.set_trace_processors([])
    gateway_simulator.say()
    return gateway_simulator


@pytest.fixture
def kit(sim):
    return Kit(sim)


@pytest.fixture
def served(app, serve):
    def served(agent):
        app.agent("a")(agent)
        server = serve(app)
        server.ask = lambda input="hi", **body: server.post(
            "/responses", model="a", input=input, **body
        ).json()
        return server

    return served


def kinds(response):
    return [item["type"] for item in response["output"]]


def seen(turn):
    """What the model was given, without instructions."""
    return [
        item.name if isinstance(item, ToolCall) else item.text
        for item in turn.input
        if isinstance(item, (ToolCall, ToolResult)) or getattr(item, "role", "") in ("user", "assistant")
    ]


def decision(response, approve=True, **fields):
    id = response["output"][-1]["id"]
    return [{"type": "mcp_approval_response", "approval_request_id": id, "approve": approve, **fields}]


def chat(server, messages, headers=None, **body):
    """Adds the answer to the messages."""
    reply = server.post("/chat/completions", headers, model="a", messages=messages, **body)
    assert reply.status_code == 200, reply.text
    messages.append(reply.json()["choices"][0]["message"])
    return reply


def user(text):
    return {"role": "user", "content": text}


@both
def test_a_chat_client_approves_and_the_model_remembers_the_run(framework, kit, sim, served):
    server, messages = served(kit.paying(framework, approval=True)), [user("Pay.")]
    sim.say(["Asking.", pay(1)], "Paid.", "Yes.")
    chat(server, messages, NAMED)
    [call] = messages[-1]["tool_calls"]
    assert (call["function"]["name"], kit.effects) == ("request_input", [])
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": "true"})
    chat(server, messages, NAMED)
    assert (messages[-1]["content"], kit.effects) == ("Paid.", ["pay 1"])
    chat(server, [*messages, user("Sure?")], NAMED)
    assert seen(sim.asked[-1]) == ["Pay.", "Asking.", "pay", "Paid 1.", "Paid.", "Sure?"]


@pytest.mark.slow
@both
def test_a_pause_that_is_passed_over_runs_nothing(framework, kit, sim, served):
    server = served(kit.paying(framework, approval=True))
    sim.say(pay(1), "Fine.")
    paused = server.ask()
    assert text_of(server.ask("Never mind.", previous_response_id=paused["id"])) == "Fine."
    assert server.ask(decision(paused), previous_response_id=paused["id"])["error"]
    assert kit.effects == []


@pytest.mark.slow
@both
def test_a_denial_holds_after_a_deploy_that_needs_no_approval(framework, kit, sim, tmp_path):
    def replica(approval):
        return Replicas(
            f"sqlite:///{tmp_path}/s.db", lambda app: app.agent("a")(kit.paying(framework, approval))
        )

    sim.say(pay(1), "Not paid.")
    with replica(True).one() as server:
        paused = server.post("/responses", model="a", input="hi").json()
    with replica(False).one() as server:
        denial = decision(paused, False, reason="Too much.")
        done = server.post("/responses", model="a", input=denial, previous_response_id=paused["id"]).json()
    assert (kinds(done), kit.effects) == (["message"], [])
    assert "Too much." in seen(sim.asked[-1])[-1]


@both
def test_an_approved_call_is_remembered_when_the_model_then_fails(framework, kit, sim, served):
    server = served(kit.paying(framework, approval=True))
    link = {"conversation": server.post("/conversations").json()["id"]}
    sim.say(pay(1), GatewayError("hunter2", status=429), "It was paid.")
    paused = server.ask(**link)
    failed = server.ask(decision(paused), **link)
    assert failed["error"]["code"] == "rate_limit_exceeded" and "hunter2" not in str(failed)
    server.ask("Well?", **link)
    assert (seen(sim.asked[-1]), kit.effects) == (["hi", "pay", "Paid 1.", "Well?"], ["pay 1"])


@pytest.mark.slow
@both
def test_only_the_slower_of_two_tools_runs_again(framework, kit, sim, store_url):
    async def slow() -> str:
        kit.effects.append("slow")
        await asyncio.sleep(60 if kit.effects.count("slow") == 1 else 0)
        return "Done."

    agent = getattr(kit, framework)(tools=[slow, kit.pay])
    replicas = Replicas(store_url, lambda app: app.agent("a", resumable=True)(agent))
    sim.say(["Working.", ToolCall("slow"), pay(1), Usage(10, 1)], ["Done.", Usage(20, 2)])
    with replicas.one() as first:
        id = first.post("/responses", model="a", input="hi", background=True).json()["id"]
        eventually(lambda: "slow" in kit.effects, 30)
        eventually(lambda: rows(first, "SELECT 1 FROM gw_steps WHERE step LIKE '%.tool.%'"), 30)
    with replicas.one() as second:
        response = ended(second, id, 30)
    assert kinds(response) == ["message", "mcp_call", "mcp_call", "message"]
    assert sorted(item["name"] for item in response["output"][1:3]) == ["pay", "slow"]
    assert (sorted(kit.effects), response["usage"]["total_tokens"]) == (["pay 1", "slow", "slow"], 33)


@both
def test_a_tool_shows_as_it_starts_and_as_it_ends(framework, kit, sim, served):
    async def slow() -> str:
        await asyncio.sleep(60)

    server = served(getattr(kit, framework)(tools=[slow, kit.pay]))
    sim.say([ToolCall("slow"), pay(1)])
    with server.http.stream(
        "POST", "/responses", json={"model": "a", "input": "hi", "stream": True}
    ) as stream:
        awaited = {"Calling slow", "Paid 1."}
        lines = stream.iter_lines()
        while awaited:
            line = next(lines)
            awaited = {words for words in awaited if words not in line}


@both
@pytest.mark.parametrize("approval", [False, True])
def test_the_client_runs_its_own_tool_beside_the_agents(framework, approval, kit, sim, served):
    server, messages = served(kit.paying(framework, approval)), [user("Go.")]
    sim.say([ToolCall("mine", {"x": 1}, "m"), pay(1)], "Both.", "Yes.")

    def reply(result):
        [call] = messages[-1]["tool_calls"]
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return call["function"]["name"], json.loads(call["function"]["arguments"])

    def ask():
        return chat(server, messages, NAMED, tools=[{"type": "function", "function": MINE}])

    assert "x-gateway-ignored" not in ask().headers
    if approval:
        reply("true")
        ask()
    assert reply("Mine.") == ("mine", {"x": 1})
    ask()
    messages.append(user("Sure?"))
    ask()
    said = seen(sim.asked[-1])
    assert (said[:3], sorted(said[3:5]), said[5:]) == (
        ["Go.", "mine", "pay"],
        ["Mine.", "Paid 1."],
        ["Both.", "Sure?"],
    )
    assert kit.effects == ["pay 1"]


@both
def test_the_clients_tool_choice_and_names(framework, kit, sim, served):
    server, tools = served(kit.paying(framework)), [{"type": "function", **MINE}]
    sim.say("No tool.", ToolCall("mine", {"x": 1}))
    server.ask(tools=tools, tool_choice="none")
    assert [tool.name for tool in sim.asked[0].tools] == ["pay", "receipt"]
    assert kinds(server.ask(tools=tools, tool_choice="required")) == ["function_call"]
    forced = sim.asked[1]
    assert forced.tool_choice.mode == "required"
    assert (forced.tool_choice.names or [tool.name for tool in forced.tools]) == ["mine"]
    clash = server.post("/responses", model="a", input="hi", tools=[{"type": "function", "name": "pay"}])
    assert clash.json()["error"].get("param") == "tools", clash.text


@both
def test_other_models_turns_and_changed_answers_arrive_as_the_client_has_them(framework, kit, sim, served):
    server, messages = served(kit.paying(framework)), [user("One.")]
    sim.say(pay(1), "Paid.", pay(2), "Paid.", "Yes.")
    chat(server, messages, NAMED)
    messages += [user("Two."), {"role": "assistant", "content": "Another model."}, user("Three.")]
    chat(server, messages, NAMED)
    messages[1]["content"] = "Edited."
    chat(server, [*messages, user("Four.")], NAMED)
    assert seen(sim.asked[-1]) == [
        *("One.", "pay", "Paid 1.", "Edited.", "Two.", "Another model."),
        *("Three.", "pay", "Paid 2.", "Paid.", "Four."),
    ]


@pytest.mark.slow
@both
def test_each_turn_stores_the_same_amount_also_past_the_limit(framework, kit, sim, tmp_path, monkeypatch):
    monkeypatch.setattr(transcript, "MAX_KEPT_CHARS", 5000 if framework == "pydantic" else 1000)
    replicas = Replicas(f"sqlite:///{tmp_path}/s.db", lambda app: app.agent("a")(kit.paying(framework)))
    with replicas.one() as server:
        link = {"model": "a", "conversation": server.post("/conversations").json()["id"]}
        for number in range(6):
            sim.say(pay(number), "Paid.")
            server.post("/responses", input="Pay.", **link)
        changes = [change for (change,) in rows(server, "SELECT change FROM gw_states ORDER BY number")]
    assert len(changes) == 6 and len(changes[-1]) < 1.2 * len(changes[0])
    [[_, owner, _]] = json.loads(changes[-1])[1].values()
    _, added, dropped = owner["answers"]
    assert (len(added), len(dropped)) == (1, 1)
    assert seen(sim.asked[-1]).count("pay") == 6


@both
def test_a_models_cap_and_overflow_reach_the_client_as_what_they_are(framework, kit, sim, served):
    server = served(kit.paying(framework))
    sim.say(["Half an", Usage(5, 2), Finish("length")], Finish("length"))
    cut, empty = server.ask(), server.ask()
    assert (text_of(cut), cut["usage"]["total_tokens"]) == ("Half an", 7)
    assert [each["incomplete_details"]["reason"] for each in (cut, empty)] == ["max_output_tokens"] * 2
    sim.say(GatewayError("Too long.", code="context_length_exceeded"))
    assert server.ask()["error"]["code"] == "context_length_exceeded"


@pytest.mark.slow
@both
def test_an_agent_relays_twice_and_asks_in_between(framework, kit, sim, served):
    inner = kit.paying(framework)

    async def agent(ctx: Context):
        async for part in relay(inner, ctx):
            yield part
        await ctx.ask("again", "Again?")
        async for part in relay(inner, ctx):
            yield part

    server = served(agent)
    sim.say(pay(1, "c"), "One.", pay(2, "c"), "Two.")
    done = answer(server, server.ask(), again="yes").json()
    assert (text_of(done), kit.effects) == ("Two.", ["pay 1", "pay 2"])


def test_a_deferred_call_is_a_question(kit, sim, served):
    def look_up(order: str) -> str:
        raise pydantic_ai.CallDeferred

    server = served(kit.pydantic(tools=[look_up]))
    sim.say(ToolCall("look_up", {"order": "A1"}), "Shipped.")
    paused = server.ask()
    [name] = questions(paused)
    assert (
        name.startswith("look_up:")
        and text_of(answer(server, paused, **{name: "On its way."}).json()) == "Shipped."
    )
    assert seen(sim.asked[-1])[-1] == "On its way."


def test_the_users_context_is_not_stored_and_is_there_after_a_pause(kit, sim, served):
    def pay_(run: agents.RunContextWrapper, amount: int) -> str:
        return run.context["till"](amount)

    inner = kit.openai(tools=[agents.function_tool(pay_, name_override="pay", needs_approval=True)])

    async def agent(ctx: Context):
        async for part in relay(inner, ctx, context={"till": lambda amount: f"Took {amount}."}):
            yield part

    server = served(agent)
    sim.say(pay(1), "Paid.")
    paused = server.ask()
    assert server.ask(decision(paused), previous_response_id=paused["id"])["output"][0]["output"] == "Took 1."


def test_a_session_gets_each_item_once(kit, sim, served):
    inner, session = kit.paying("openai", approval=True), agents.SQLiteSession("s")

    async def agent(ctx: Context):
        async for part in relay(inner, ctx, session=session):
            yield part

    server = served(agent)
    link = {"conversation": server.post("/conversations").json()["id"], "instructions": "Be brief."}
    sim.say("Hello.", receipt(1), pay(1), "Paid.", ToolCall("mine", {}, "m"), "Yes.")
    server.ask(**link)
    server.ask(decision(server.ask("Pay.", **link)), **link)
    server.ask("Sure?", tools=[{"type": "function", **MINE}], **link)
    server.ask([{"type": "function_call_output", "call_id": "m", "output": "Mine."}], **link)
    paid = ["Pay.", "receipt", "amount=1", "pay", "Paid 1.", "Paid."]
    assert seen(sim.asked[-1]) == ["hi", "Hello.", *paid, "Sure?", "mine", "Mine."]
    assert [item.text for item in sim.asked[-1].input if isinstance(item, Message)].count("Be brief.") == 1


def test_a_handoff_lasts_only_with_state_and_keeps_the_first_agents_guardrails(kit, sim, served):
    @agents.input_guardrail(run_in_parallel=False)
    def polite(run, agent, input):
        return agents.GuardrailFunctionOutput(None, "rude" in str(input[-1]))

    server = served(kit.openai(handoffs=[kit.openai("expert")], input_guardrails=[polite]))
    sim.say(ToolCall("transfer_to_expert"), "Expert.", "Front.", "Expert.")
    chat(server, messages := [user("hi")], NAMED)
    assert chat(server, [*messages, user("More.")]).headers["x-gateway-ignored"] == "state"
    chat(server, [*messages, user("More.")], NAMED)
    assert [turn.instructions for turn in sim.asked[2:]] == ["You are front.", "You are expert."]
    assert (
        chat(server, [*messages, user("rude")], NAMED).json()["choices"][0]["finish_reason"]
        == "content_filter"
    )


def test_a_tripped_guardrail_shows_that_a_tool_ran_and_not_its_result(kit, sim, served):
    never = agents.output_guardrail(lambda run, agent, output: agents.GuardrailFunctionOutput(None, True))
    sim.say(["Paying.", pay(1)], "Paid 1.")
    response = served(kit.openai(tools=[kit.pay], output_guardrails=[never])).ask()
    assert (kinds(response), response["incomplete_details"]["reason"]) == (["mcp_call"], "content_filter")
    assert "Paid" not in str(response)


@pytest.mark.slow
@both
def test_a_client_that_leaves_does_not_make_the_agent_forget_a_tool(framework, kit, sim, served):
    server = served(kit.paying(framework))
    link = {"conversation": server.post("/conversations").json()["id"]}
    sim.say(pay(1), Delay(600_000), "Never said.", "It was paid.")
    with server.http.stream("POST", "/responses", json={"model": "a", "input": "hi", "stream": True, **link}):
        eventually(lambda: len(sim.asked) == 2)
    eventually(lambda: server.http.get(f"/conversations/{link['conversation']}/items").json()["data"])
    server.ask("Well?", **link)
    assert seen(sim.asked[-1]) == ["hi", "pay", "Paid 1.", "Well?"]


def test_a_tool_run_that_a_guardrail_held_back_outlives_a_disconnect(kit, sim, served):
    allow = agents.output_guardrail(lambda run, agent, output: agents.GuardrailFunctionOutput(None, False))
    server = served(kit.openai(tools=[kit.pay], output_guardrails=[allow]))
    link = {"conversation": server.post("/conversations").json()["id"]}
    sim.say(pay(1), Delay(600_000), "Never said.")
    with server.http.stream("POST", "/responses", json={"model": "a", "input": "hi", "stream": True, **link}):
        eventually(lambda: len(sim.asked) == 2)
    items = eventually(lambda: server.http.get(f"/conversations/{link['conversation']}/items").json()["data"])
    assert [item["name"] for item in items if item["type"] == "mcp_call"] == ["pay"]
    assert "Paid" not in str(items)


@pytest.mark.parametrize("resumable", [False, True])
def test_a_tool_run_that_a_guardrail_held_back_outlives_a_cancel(resumable, kit, sim, app, serve):
    allow = agents.output_guardrail(lambda run, agent, output: agents.GuardrailFunctionOutput(None, False))
    app.agent("a", resumable=resumable)(kit.openai(tools=[kit.pay], output_guardrails=[allow]))
    server = serve(app)
    link = {"model": "a", "conversation": server.post("/conversations").json()["id"]}
    sim.say(pay(1), Delay(600_000), "Never said.", "It was paid.")
    id = server.post("/responses", input="hi", background=True, **link).json()["id"]
    eventually(lambda: len(sim.asked) == 2)
    server.post(f"/responses/{id}/cancel")
    response = ended(server, id)
    assert (response["status"], kinds(response)) == ("cancelled", ["mcp_call"])
    server.post("/responses", input="Well?", **link)
    assert (seen(sim.asked[-1])[:2], kit.effects) == (["hi", "pay"], ["pay 1"])
