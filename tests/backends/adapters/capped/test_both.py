"""What holds for Google ADK and for Agent Framework alike."""

import asyncio
import json
import random
import threading
from datetime import date

import pytest

from gateway import Delay, GatewayError, Image, ToolCall, Usage, relay
from tests.backends.adapters.capped.kits import KITS, Chain, approvals, finished, items, prompt_of, transcript
from tests.durable.support import rows, text_of
from tests.support import ROOT, eventually, iter_events

LOOK_UP = {
    "type": "function",
    "name": "look_up",
    "parameters": {"type": "object", "properties": {"word": {"type": "string"}}},
}
REFUND, WEATHER = ToolCall("refund", {"order": "7"}), ToolCall("weather", {"city": "Oslo"})

KILLED = """
import asyncio, pathlib
from gateway import Gateway
from tests.backends.adapters.capped.kits import {kit}

async def buy(item: str) -> str:
    with open("bought", "a") as file:
        file.write(item)
    if pathlib.Path("bought").read_text() == "ab":
        await asyncio.Event().wait()
    return "bought"

app = Gateway(store="sqlite:///store.db", lease=2)
app.agent("a", resumable=True)({kit}("{url}").agent([buy]))
"""
TRACED = """
from gateway import Gateway
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from tests.backends.adapters.capped.kits import {kit}

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
kit, app = {kit}("{url}"), Gateway(store="memory")
app.agent("a")(kit.agent([kit.cart_tool()]))
"""


@pytest.fixture(params=KITS)
def kit(request, sim):
    return request.param(sim.url)


def shop(kit, effects):
    async def weather(city: str) -> str:
        """The weather in a city."""
        effects.append(f"weather {city}")
        return f"Sunny in {city}"

    async def refund(order: str) -> str:
        """Refunds an order."""
        effects.append(f"refund {order}")
        return "refunded"

    return kit.agent([weather, kit.cart_tool()], approved=[refund])


def add(item):
    return ToolCall("add", {"item": item})


def tokens(response):
    return response["usage"]["input_tokens"], response["usage"]["output_tokens"]


def chat(chain, messages, headers=None, **body):
    return chain.server.post("/chat/completions", headers, model="a", messages=messages, **body)


def user(text):
    return {"role": "user", "content": text}


class TestSameAsDirectly:
    def test_with_tools_and_state_over_three_turns(self, kit, compare):
        script = [["Adding.", add("tea")], "Added.", [WEATHER, add("jam")], "Both done.", "Bye."]
        answers, _ = compare(kit, lambda effects: shop(kit, effects), ["tea", "jam", "bye"], script)
        assert answers == ["Adding.Added.", "Both done.", "Bye."]

    @pytest.mark.parametrize("approve", [True, False])
    def test_with_an_approval_beside_another_call(self, kit, compare, approve):
        script = [["One moment.", WEATHER, REFUND], "Settled.", "Bye."]
        _, effects = compare(kit, lambda effects: shop(kit, effects), ["refund", "bye"], script, approve)
        assert sorted(effects) == ["refund 7"] * approve + ["weather Oslo"]

    def test_with_two_pauses_in_one_turn_and_a_reused_call_id(self, kit, compare):
        script = [ToolCall("refund", {"order": order}, "call_0") for order in "12"] + ["Done."]
        _, effects = compare(kit, lambda effects: shop(kit, effects), ["refund"], script)
        assert effects == ["refund 1", "refund 2"]

    def test_with_a_call_of_a_tool_that_does_not_exist(self, kit, compare):
        compare(kit, lambda effects: shop(kit, effects), ["hi"], [ToolCall("nothing", {}), "Sorry."])


class TestAnswer:
    def test_text_streams_and_usage_adds_up(self, kit, sim, served):
        sim.say(["Looking.", WEATHER, Usage(10, 5, 4, 0, 2)], ["It is sunny today.", Usage(20, 3)])
        events = served(shop(kit, [])).server.events("/responses", model="a", input="hi")
        response = events[-1]["response"]
        assert [item["type"] for item in response["output"]] == ["message", "mcp_call", "message"]
        run = response["output"][1]
        assert (run["name"], json.loads(run["arguments"])) == ("weather", {"city": "Oslo"})
        assert run["output"] == "Sunny in Oslo"
        assert sum(event["type"] == "response.output_text.delta" for event in events) > 2
        assert tokens(response) == (30, 8)
        assert response["usage"]["input_tokens_details"]["cached_tokens"] == 4

    def test_calls_after_one_of_a_missing_tool_are_still_shown(self, kit, sim, served):
        sim.say(ToolCall("nothing", {}), WEATHER, "Done.")
        response = served(shop(kit, [])).say("hi", instructions="Be brief.")
        assert items(response, "mcp_call")[-1]["output"] == "Sunny in Oslo"
        assert "Be brief." in prompt_of(sim.asked[2])[0]

    def test_a_tool_shows_while_it_runs(self, kit, sim, served):
        shown = threading.Event()

        async def weather(city: str) -> str:
            return str(await asyncio.to_thread(shown.wait, 20))

        sim.say(WEATHER, "Done.")
        server = served(kit.agent([weather])).server
        with server.http.stream(
            "POST", "/responses", json={"model": "a", "input": "hi", "stream": True}
        ) as r:
            for line in r.iter_lines():
                if "Calling weather" in line:
                    shown.set()
        assert "True" in transcript(sim.asked[1])[-1]

    def test_what_the_agent_redacts_never_reaches_the_client(self, kit, sim, served):
        def weather(city: str) -> str:
            return "a secret storm"

        sim.say(WEATHER, ["The sec", Delay(0.01), "ret is out."])
        events = served(kit.redacting_agent([weather])).server.events("/responses", model="a", input="hi")
        response = events[-1]["response"]
        assert "secret" not in json.dumps(events)
        assert (text_of(response), items(response, "mcp_call")[0]["output"]) == (
            "The *** is out.",
            "a *** storm",
        )

    def test_instructions_and_settings_last_for_their_turn(self, kit, sim, served):
        sim.say("a", "b")
        chain = served(kit.agent(), honours=["temperature"])
        chain.say("hi", instructions="Speak French.", temperature=0.25)
        chain.say("again")
        first, second = (prompt_of(turn)[0] for turn in sim.asked)
        assert "You are shop." in first and "Speak French." in first and "French" not in second
        assert [turn.temperature for turn in sim.asked] == [0.25, None]

    def test_with_a_format_only_the_last_message_is_shown(self, kit, sim, served):
        sim.say(["Looking.", WEATHER], '{"sun": true}')
        response = served(shop(kit, [])).say("json", text={"format": {"type": "json_object"}})
        assert text_of(response) == '{"sun": true}'

    def test_an_image_reaches_the_model_and_a_broken_one_is_refused(self, kit, sim, served):
        sim.say("A dot.", "Yes.")
        chain, pixel = served(kit.agent()), "data:image/png;base64,iVBORw0KGgo="
        chain.say([user([{"type": "input_image", "image_url": pixel}])])
        chain.say("Sure?")
        assert [p.url for item in sim.asked[1].input for p in item.content if isinstance(p, Image)] == [pixel]
        refused = chain.post([user([{"type": "input_image", "image_url": "data:image/png;base64,@"}])])
        assert "valid base64" in refused.json()["error"]["message"]

    @pytest.mark.parametrize(
        ("status", "code"), [(429, "rate_limit_exceeded"), (400, "context_length_exceeded")]
    )
    def test_a_models_error_arrives_as_what_it_is(self, kit, sim, served, status, code):
        sim.say(GatewayError("No.", status=status, code=code))
        response = chat(served(kit.agent()), [user("hi")])
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)

    def test_a_models_cap_makes_the_answer_incomplete(self, kit, sim, served):
        sim.say("word " * 200)
        is_adk = hasattr(kit, "run_directly")
        cap = {"generate_content_config": {"max_output_tokens": 16}}
        response = served(kit.agent(**cap if is_adk else {"default_options": {"max_tokens": 16}})).say("hi")
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        assert text_of(response).startswith("word")

    @pytest.mark.slow
    def test_the_frameworks_spans_hold_no_prompts(self, kit, sim, spawn, tmp_path):
        (tmp_path / "shop.py").write_text(TRACED.format(kit=type(kit).__name__, url=sim.url))
        sim.say([add("private"), add("private too")], "A private answer.")
        server = spawn("shop:app", env={"PYTHONPATH": str(ROOT)})
        Chain(server).say("A private question.")
        server.terminate()
        assert "execute_tool add" in server.log and "private" not in server.log

    def test_an_agent_of_your_own_can_relay_twice(self, kit, sim, served):
        agent = shop(kit, effects := [])

        async def twice(ctx):
            for _ in range(2):
                async for event in relay(agent, ctx):
                    yield event

        sim.say(WEATHER, "One.", WEATHER, "Two.")
        assert (text_of(served(twice).say("hi")), len(effects)) == ("One.Two.", 2)


class TestConversation:
    def test_state_follows_a_fork(self, kit, sim, served):
        sim.say(*(step for item in ("tea", "jam", "ham") for step in (add(item), "Added.")))
        chain = served(shop(kit, []))
        fork = Chain(chain.server, chain.say("tea"))
        assert items(chain.say("jam"), "mcp_call")[0]["output"] == "tea,jam"
        assert items(fork.say("ham"), "mcp_call")[0]["output"] == "tea,ham"

    def test_other_models_turns_and_added_items_arrive_once(self, kit, sim, app, served):
        @app.agent("other")
        async def other(ctx):
            return "other's"

        sim.say("one", "two", "three")
        chain = served(kit.agent())
        chain.say("a")
        chain.say("b", model="other")
        chain.say("c")
        chain.say([{"role": "assistant", "content": "added"}, user("d")])
        assert "|".join(transcript(sim.asked[-1])) == "a|one|b|other's|c|two|added|d"

    def test_a_call_that_the_client_adds_after_an_answer_arrives(self, kit, sim, served):
        sim.say(WEATHER, "one", "two")
        chain = served(shop(kit, []))
        chain.say("a")
        call = {"type": "function_call", "call_id": "c", "name": "clock", "arguments": "{}"}
        chain.say([call, {"type": "function_call_output", "call_id": "c", "output": "noon"}, user("b")])
        assert [line for line in transcript(sim.asked[-1]) if "()" in line] == ["weather()", "clock()"]

    def test_chat_keeps_state_by_its_header_and_an_edit_replaces_the_history(self, kit, sim, served):
        sim.say(["Adding.", add("tea")], "Added.", add("jam"), "Added.", add("ham"), "Added.")
        chain, header = served(shop(kit, [])), {"x-gateway-conversation": "c"}
        reply = chat(chain, [user("tea")], header).json()["choices"][0]["message"]
        chat(chain, [user("tea"), reply, user("jam")], header)
        assert [line for line in transcript(sim.asked[2]) if "tea" not in line] == [
            *("Adding.", "add()", "Added.", "jam")
        ]
        chat(chain, [user("tea"), reply, user("ham")], header)
        asked, call, result, *rest = transcript(sim.asked[4])
        assert ([asked, call, *rest], "tea" in result) == (["tea", "add()", reply["content"], "ham"], True)
        assert "tea,jam,ham" in transcript(sim.asked[5])[-1]

    def test_a_chat_client_that_names_its_conversation_may_send_only_what_is_new(self, kit, sim, served):
        sim.say("one", "two", "three")
        chain = served(kit.agent())
        for text in ("yes", "yes", "no"):
            chat(chain, [user(text)], {"x-gateway-conversation": "c"})
        assert transcript(sim.asked[-1]) == ["yes", "one", "yes", "two", "no"]

    def test_chat_without_the_header_runs_on_its_messages(self, kit, sim, served):
        sim.say("two")
        response = chat(served(kit.agent()), [user("a"), {"role": "assistant", "content": "one"}, user("b")])
        assert (transcript(sim.asked[0]), response.headers["x-gateway-ignored"]) == (
            ["a", "one", "b"],
            "state",
        )

    def test_a_tool_that_ran_before_a_failure_is_remembered_with_its_state(self, kit, sim, served):
        sim.say(add("tea"), GatewayError("No.", status=429), add("jam"), "Added.")
        server = served(shop(kit, [])).server
        turn = {"model": "a", "conversation": server.post("/conversations").json()["id"]}
        server.post("/responses", input="tea", **turn)
        response = server.post("/responses", input="jam", **turn).json()
        assert transcript(sim.asked[2])[:2] == ["tea", "add()"]
        assert items(response, "mcp_call")[0]["output"] == "tea,jam"

    @pytest.mark.filterwarnings("ignore:AgentSession state value")
    def test_state_that_is_not_json_is_refused_by_name(self, kit, sim, served):
        sim.say(add("tea"), "Added.")
        response = chat(served(kit.agent([kit.cart_tool(lambda _: date.today())])), [user("hi")])
        assert response.json()["error"]["code"] == "invalid_state"
        assert "['cart'][0] is a date" in response.json()["error"]["message"]

    def test_stored_state_grows_in_line_with_the_thread(self, kit, sim, replicas):
        noise, sizes = random.Random(0), []
        with replicas(kit.agent).one() as server:
            chain = Chain(server)
            for _ in range(2):
                for _ in range(8):
                    sim.say(noise.randbytes(100).hex())
                    chain.say(noise.randbytes(500).hex())
                sizes += rows(server, "SELECT sum(length(change)) FROM gw_states")[0]
        assert sizes[0] > 8000 and sizes[1] < 2.5 * sizes[0]


class TestClientsTools:
    @pytest.mark.parametrize("beside", [[], [WEATHER]])
    def test_a_call_goes_out_and_its_result_comes_back(self, kit, sim, served, beside):
        sim.say([*beside, ToolCall("look_up", {"word": "x"})], "It means y.", "Bye.")
        chain = served(shop(kit, effects := []))
        [call] = items(chain.say("hi", tools=[LOOK_UP]), "function_call")
        assert json.loads(call["arguments"]) == {"word": "x"}
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "why"}
        assert text_of(chain.say([result], tools=[LOOK_UP])) == "It means y."
        chain.say("bye")
        seen = transcript(sim.asked[-1])
        assert (seen.count("look_up()"), str(seen).count("why"), len(effects)) == (1, 1, len(beside))

    def test_a_call_beside_it_runs_once_though_the_next_turn_fails(self, kit, sim, served):
        sim.say([WEATHER, ToolCall("look_up", {"word": "x"})], GatewayError("No.", status=429), "Fine.")
        server = served(shop(kit, effects := [])).server
        turn = {"model": "a", "tools": [LOOK_UP], "conversation": server.post("/conversations").json()["id"]}
        [call] = items(server.post("/responses", input="hi", **turn).json(), "function_call")
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "why"}
        server.post("/responses", input=[result], **turn)
        assert text_of(server.post("/responses", input="well?", **turn).json()) == "Fine."
        assert (effects, str(transcript(sim.asked[2])).count("Sunny")) == (["weather Oslo"], 1)

    def test_over_chat_with_no_state(self, kit, sim, served):
        sim.say(ToolCall("look_up", {"word": "x"}), "It means y.")
        chain = served(kit.agent())
        tools = [{"type": "function", "function": {"name": "look_up", "parameters": LOOK_UP["parameters"]}}]
        reply = chat(chain, [user("hi")], tools=tools).json()["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "why"}
        response = chat(chain, [user("hi"), reply, result], tools=tools).json()
        assert response["choices"][0]["message"]["content"] == "It means y."
        assert transcript(sim.asked[1])[:2] == ["hi", "look_up()"] and "why" in transcript(sim.asked[1])[2]

    @pytest.mark.parametrize("is_edited", [False, True])
    def test_a_call_that_the_client_passes_over_is_closed(self, kit, sim, served, is_edited):
        sim.say([WEATHER, ToolCall("look_up", {"word": "x"})], "Fine.")
        chain, header = served(shop(kit, [])), {"x-gateway-conversation": "c"}
        tools = [{"type": "function", "function": {"name": "look_up"}}]
        chat(chain, [user("hi")], header, tools=tools)
        earlier = [user("other"), {"role": "assistant", "content": "Hm."}] if is_edited else []
        response = chat(chain, [*earlier, user("never mind")], header, tools=tools)
        assert response.json()["choices"][0]["message"]["content"] == "Fine."
        seen = transcript(sim.asked[1])
        assert seen == ["other", "Hm.", "never mind"] if is_edited else "was not made" in str(seen)

    def test_beside_an_approval_the_model_is_told_to_call_again(self, kit, sim, served):
        look_up = ToolCall("look_up", {"word": "x"})
        sim.say([REFUND, look_up], look_up)
        chain = served(shop(kit, effects := []))
        response = chain.say(approvals(chain.say("hi", tools=[LOOK_UP])))
        assert (len(items(response, "function_call")), effects) == (1, ["refund 7"])
        assert "was not made" in str(transcript(sim.asked[1]))

    def test_a_forced_call_is_asked_of_the_model(self, kit, sim, served):
        sim.say(ToolCall("look_up", {"word": "x"}))
        choice = {"type": "function", "name": "look_up"}
        response = served(shop(kit, [])).say("hi", tools=[LOOK_UP], tool_choice=choice)
        assert (response["status"], len(items(response, "function_call"))) == ("completed", 1)
        assert (sim.asked[0].tool_choice.mode, prompt_of(sim.asked[0])[2]) == ("required", ["look_up"])

    def test_one_cannot_take_the_name_of_the_agents_own(self, kit, served):
        tools = [{"type": "function", "function": {"name": "weather"}}]
        response = chat(served(shop(kit, [])), [user("hi")], tools=tools)
        assert (response.status_code, response.json()["error"]["param"]) == (400, "tools")


class TestPausesAndCrashes:
    def test_an_approval_is_answered_on_another_replica(self, kit, sim, replicas, store_url):
        sim.say([add("tea"), Usage(1, 1)], ["One moment.", REFUND, Usage(2, 2)], ["Done.", Usage(4, 4)])
        effects = []
        fleet = replicas(lambda: shop(kit, effects), store_url)
        with fleet.one() as server:
            paused = Chain(server).say("refund")
        assert (text_of(paused), tokens(paused), effects) == ("One moment.", (3, 3), [])
        with fleet.one() as server:
            done = Chain(server, paused).say(approvals(paused))
            assert Chain(server, paused).post(approvals(paused)).status_code == 400
            sim.say(add("jam"), "Added.")
            later = Chain(server, done).say("jam")
        [run] = items(done, "mcp_call")
        assert run["approval_request_id"] == items(paused, "mcp_approval_request")[0]["id"]
        assert (text_of(done), tokens(done), effects) == ("Done.", (4, 4), ["refund 7"])
        assert items(later, "mcp_call")[0]["output"] == "tea,jam"

    def test_an_approval_over_chat_is_a_question(self, kit, sim, served):
        sim.say(REFUND, "Done.")
        chain = served(shop(kit, effects := []))
        reply = chat(chain, [user("hi")]).json()["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "true"}
        response = chat(chain, [user("hi"), reply, result]).json()
        assert (response["choices"][0]["message"]["content"], effects) == ("Done.", ["refund 7"])

    def test_a_pause_that_is_passed_over_runs_nothing(self, kit, sim, served):
        sim.say(REFUND, "Fine.")
        chain = served(shop(kit, effects := []))
        chain.say("refund")
        assert (text_of(chain.say("never mind")), effects) == ("Fine.", [])
        assert "|".join(transcript(sim.asked[1])).replace("\n", "|") == "refund|never mind"

    def test_an_approved_call_is_not_made_again_after_the_model_fails(self, kit, sim, served):
        sim.say(REFUND, GatewayError("No.", status=429), "It was refunded.")
        server = served(shop(kit, effects := [])).server
        turn = {"model": "a", "conversation": server.post("/conversations").json()["id"]}
        paused = server.post("/responses", input="refund", **turn).json()
        server.post("/responses", input=approvals(paused), **turn)
        server.post("/responses", input="well?", **turn)
        assert (effects, "refunded" in str(transcript(sim.asked[2]))) == (["refund 7"], True)

    @pytest.mark.parametrize("is_live", [True, False])
    def test_after_a_handover_only_the_call_in_flight_runs_again(self, kit, sim, replicas, is_live):
        calls = []

        async def buy(item: str) -> str:
            calls.append(item)
            if calls.count("slow") == 1 and item == "slow":
                await asyncio.Event().wait()
            return f"bought {item}"

        both = [ToolCall("buy", {"item": item}) for item in ("quick", "slow")]
        sim.say(["First.", add("tea"), Usage(1, 1)], ["Then.", *both, Usage(2, 2)], [add("jam"), Usage(4, 4)])
        sim.say(["Done.", Usage(8, 8)])
        build = kit.agent if is_live else kit.redacting_agent
        fleet = replicas(lambda: build([buy, kit.cart_tool()]))
        with fleet.one() as server:
            id = Chain(server).say("shop", background=True)["id"]
            eventually(lambda: rows(server, "SELECT count(*) FROM gw_steps")[0][0] >= 4 and len(calls) == 2)
        with fleet.one() as server:
            response = finished(server, id)
        assert (sorted(calls), len(sim.asked)) == (["quick", "slow", "slow"], 4)
        assert (text_of(response), tokens(response)) == ("First.Then.Done.", (15, 15))
        outputs = [run["output"] for run in items(response, "mcp_call")]
        assert sorted(outputs) == ["bought quick", "bought slow", "tea", "tea,jam"]

    def test_a_handover_in_mid_answer_leaves_no_stump(self, kit, sim, replicas):
        sim.say([WEATHER, Usage(1, 1)], ["Half an", Delay(60), " answer."], ["A whole answer.", Usage(2, 2)])
        effects = []
        fleet = replicas(lambda: shop(kit, effects))
        with fleet.one() as server:
            body = {"model": "a", "input": "hi", "background": True, "stream": True}
            with server.http.stream("POST", "/responses", json=body) as stream:
                events = iter_events(stream)
                id = next(events)["response"]["id"]
                next(event for event in events if event["type"] == "response.output_text.delta")
        with fleet.one() as server:
            response = finished(server, id)
        assert (text_of(response), tokens(response), effects) == ("A whole answer.", (3, 3), ["weather Oslo"])

    def test_a_tool_that_ran_is_remembered_after_a_disconnect(self, kit, sim, served):
        sim.say(add("tea"), [Delay(60), "Late."], add("jam"), "Added.")
        server = served(shop(kit, [])).server
        id = server.post("/conversations").json()["id"]
        body = {"model": "a", "conversation": id, "input": "tea", "stream": True}
        with server.http.stream("POST", "/responses", json=body):
            eventually(lambda: len(sim.asked) == 2)
        eventually(lambda: server.http.get(f"/conversations/{id}/items").json()["data"])
        response = server.post("/responses", model="a", conversation=id, input="jam").json()
        assert transcript(sim.asked[2])[:2] == ["tea", "add()"]
        assert items(response, "mcp_call")[0]["output"] == "tea,jam"

    def test_an_agent_that_another_calls_can_pause(self, kit, sim, app, served):
        app.agent("inner")(shop(kit, effects := []))

        async def outer(ctx):
            async for event in ctx.generate("inner"):
                yield event

        sim.say(["One moment.", REFUND], "Done.")
        chain = served(outer)
        assert (text_of(chain.say(approvals(chain.say("refund")))), effects) == ("Done.", ["refund 7"])

    @pytest.mark.slow
    def test_after_a_kill_only_the_call_in_flight_runs_again(self, kit, sim, spawn, tmp_path):
        (tmp_path / "shop.py").write_text(KILLED.format(kit=type(kit).__name__, url=sim.url))
        sim.say(*([ToolCall("buy", {"item": item}), Usage(1, 1)] for item in "ab"), ["Done.", Usage(1, 1)])
        bought, env = tmp_path / "bought", {"PYTHONPATH": str(ROOT)}
        first = spawn("shop:app", env=env)
        id = Chain(first).say("shop", background=True)["id"]
        eventually(lambda: bought.exists() and bought.read_text() == "ab", 30)
        first.kill()
        response = finished(spawn("shop:app", env=env), id)
        assert (bought.read_text(), text_of(response), tokens(response)) == ("abb", "Done.", (3, 3))


def test_a_denials_reason_reaches_the_model(kit, sim, served):
    def pay() -> str:
        """Pays."""

    sim.say(ToolCall("pay", {}), "Not paid.")
    chain = served(kit.agent(approved=[pay]))
    [denial] = approvals(chain.say("go"), False)
    chain.say([denial | {"reason": "Too much."}])
    assert transcript(sim.asked[1])[-1].count("Too much.") == 1


def test_a_cancel_does_not_forget_a_tool_whose_result_was_yet_to_be_redacted(kit, sim, served):
    started = []

    async def look() -> str:
        """Looks."""
        return "A secret."

    async def wait() -> str:
        """Waits."""
        await asyncio.sleep(0.2)
        started.append(True)
        await asyncio.Event().wait()

    sim.say([ToolCall("look", {}), ToolCall("wait", {})])
    chain = served(kit.redacting_agent([look, wait]))
    id = chain.say("go", background=True)["id"]
    eventually(lambda: started)
    response = chain.server.post(f"/responses/{id}/cancel").json()
    runs = [(run["name"], run["status"]) for run in items(response, "mcp_call")]
    assert runs == [("look", "completed"), ("wait", "failed")]
    assert "secret" not in str(response)
