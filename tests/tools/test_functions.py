import asyncio
import itertools
import random
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import openai
import pydantic
import pytest

from gateway import Context, GatewayError, Reasoning, ToolCall, ToolResult, Usage
from tests.support import eventually

LOOKUP = {"type": "function", "name": "lookup", "parameters": {"type": "object"}}


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def results(turn):
    return [item.text for item in turn.input if isinstance(item, ToolResult)]


def kinds(response):
    return [item.type for item in response.output]


@pytest.fixture
def model(app):
    return app.simulator("m", fast=True, script=[], tools=[add])


@pytest.fixture
def server(app, serve, model):
    return serve(app)


@pytest.fixture
def ask(server):
    client = server.openai
    return lambda **fields: client.responses.create(**{"model": "m", "input": "hi", **fields})


def test_a_call_is_run_and_the_model_goes_on(model, ask):
    model.say(
        [Reasoning("hm"), "Adding.", ToolCall("add", {"a": 2, "b": 3}), Usage(10, 4)], ["5", Usage(20, 1)]
    )
    response = ask()
    assert kinds(response) == ["reasoning", "message", "mcp_call", "message"]
    run = response.output[2]
    assert (run.server_label, run.name, run.arguments, run.output) == ("gateway", "add", '{"a":2,"b":3}', "5")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (30, 5)
    _, thought, said, call, result = model.asked[1].input
    assert (thought.text, said.text, result.text, result.call_id) == ("hm", "Adding.", "5", call.call_id)

    model.say("Still 5.")
    ask(previous_response_id=response.id)
    assert results(model.asked[2]) == ["5"]


def test_every_protocol_gets_the_answer_and_no_call_to_run(model, server):
    model.say(*[ToolCall("add", {"a": 1}), "two"] * 4)
    messages = [{"role": "user", "content": "hi"}]
    [choice] = server.openai.chat.completions.create(model="m", messages=messages).choices
    assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == ("two", None, "stop")
    message = server.anthropic.messages.create(model="m", messages=messages, max_tokens=50)
    assert (message.content[-1].text, message.stop_reason) == ("two", "end_turn")
    with server.anthropic.messages.stream(model="m", messages=messages, max_tokens=50) as stream:
        assert stream.get_final_text() == "two"
    with server.openai.responses.stream(model="m", input="hi") as stream:
        assert kinds(stream.get_final_response()) == ["mcp_call", "message"]


@dataclass
class Place:
    city: str


def test_the_schema_comes_from_the_signature(app, model, ask):
    def trip(
        ctx: Context,
        to: Place,
        nights: Annotated[int, msgspec.Meta(ge=1, description="How long")],
        by: Literal["air", "sea"] = "air",
        bags: list[str] = ["hat"],  # noqa: B006
    ):
        """Book a trip."""
        return {"who": ctx.tenant, "city": to.city, "by": by, "bags": bags}

    app.attach_tools("m", [trip])
    model.say(ToolCall("trip", {"to": {"city": "Oslo"}, "nights": "2"}), "ok")
    assert ask().output[0].output == '{"who":"default","city":"Oslo","by":"air","bags":["hat"]}'
    tool = model.asked[0].tools[1]
    assert (tool.description, tool.parameters["required"]) == ("Book a trip.", ["to", "nights"])
    assert list(tool.parameters["properties"]) == ["to", "nights", "by", "bags"]
    assert tool.parameters["properties"]["nights"] == {
        "type": "integer",
        "minimum": 1,
        "description": "How long",
    }
    assert list(tool.parameters["$defs"]) == ["Place"]


@pytest.mark.parametrize("arguments", ['{"a":"x"}', "{}", '{"a":1,"c":1}', '{"a":', "[]"])
def test_bad_arguments_go_back_to_the_model(model, ask, arguments):
    model.say(ToolCall("add", arguments), "sorry")
    assert ask().output[0].status == "failed"
    assert results(model.asked[1])[0].startswith("Invalid arguments: ")


def test_only_a_gateway_errors_words_get_out(app, model, ask, caplog):
    def leak():
        raise KeyError("password=hunter2")

    async def explain():
        raise GatewayError("No such city.")

    app.attach_tools("m", [leak, explain])
    model.say([ToolCall("leak"), ToolCall("explain")], "sorry")
    assert "hunter2" not in ask().model_dump_json()
    assert results(model.asked[1]) == ["The tool failed with KeyError.", "No such city."]
    assert model.asked[1].input[-1].is_error
    assert "hunter2" in caplog.text


def test_sync_tools_run_together_off_the_loop(app, model, ask):
    barrier = threading.Barrier(2, timeout=5)

    def meet(name: str):
        barrier.wait()
        return name

    app.attach_tools("m", [meet])
    model.say([ToolCall("meet", {"name": "a"}), ToolCall("meet", {"name": "b"})], "ok")
    assert sorted(item.output for item in ask().output[:2]) == ["a", "b"]


def test_a_disconnect_cancels_the_tool(app, model, server):
    seen = []

    async def wait():
        seen.append("started")
        try:
            await asyncio.sleep(60)
        finally:
            seen.append("ended")

    app.attach_tools("m", [wait])
    model.say(ToolCall("wait"))
    with server.openai.responses.create(model="m", input="hi", stream=True):
        eventually(lambda: seen)
    eventually(lambda: seen == ["started", "ended"])


def test_max_tool_calls_drops_the_rest_and_forbids_more(model, server):
    model.say([ToolCall("add", {"a": n}) for n in range(3)], "enough")
    answer = server.post("/v1/responses", model="m", input="hi", max_tool_calls=2)
    assert {item.get("output") for item in answer.json()["output"]} == {"1", "2", None}
    assert "x-gateway-ignored" not in answer.headers
    assert (model.asked[1].tools, model.asked[1].tool_choice.mode) == (model.asked[0].tools, "none")
    assert len(model.asked[1].input) == 5


def test_a_model_that_never_stops_is_stopped(app, model, ask):
    app.attach_tools("m", [], max_calls=3)
    model.script.extend(itertools.repeat(ToolCall("add", {"a": 1})))
    with pytest.raises(openai.APIStatusError, match="limit on calls"):
        ask(max_tool_calls=100)
    assert len(model.asked) == 4


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/chat/completions", "/v1/messages"])
def test_a_failure_after_a_tool_has_run_is_not_one_that_sdks_retry(model, server, path):
    busy = GatewayError("Busy.", status=503)
    model.say(busy, ToolCall("add", {"a": 1}), busy)
    chat = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 99}
    body = {"input": "hi"} if path == "/v1/responses" else chat
    assert [server.post(path, model="m", **body).status_code for _ in range(2)] == [503, 424]


def test_any_script_keeps_the_bound_and_pairs_each_call_with_its_result(app, server):
    for seed in range(40):
        dice = random.Random(seed)
        lines = [
            Reasoning("hm"),
            "Text.",
            ToolCall("add", {"a": 1}),
            ToolCall("add", "{"),
            ToolCall("lookup"),
        ]
        rounds = [dice.choices(lines, [1, 1, 4, 1, 0.5], k=dice.randint(1, 4)) for _ in range(3)]
        model = app.simulator(f"m{seed}", fast=True, script=[*rounds, *["End."] * 3], tools=[add])
        limit = dice.randint(1, 6)
        answer = server.post(
            "/v1/responses", model=f"m{seed}", input="hi", tools=[LOOKUP], max_tool_calls=limit
        )
        assert answer.status_code in (200, 424, 502), (seed, answer.text)
        assert sum(item["type"] == "mcp_call" for item in answer.json().get("output", ())) <= limit, seed
        for turn in model.asked:
            calls = [item.call_id for item in turn.input if isinstance(item, ToolCall)]
            assert calls == [item.call_id for item in turn.input if isinstance(item, ToolResult)], seed
            assert len(set(calls)) == len(calls) <= limit, seed


def test_the_output_cap_spans_the_rounds(model, ask):
    model.say(ToolCall("add", {"a": 1}), "word " * 100)
    response = ask(max_output_tokens=20)
    assert (response.status, response.usage.output_tokens) == ("incomplete", 20)


def test_a_call_that_was_cut_short_is_not_run(model, ask):
    model.say(ToolCall("add", '{"a": 1' + " " * 5 + ',"b":1' * 30 + "}"))
    response = ask(max_output_tokens=16)
    assert (response.status, response.output) == ("incomplete", [])


def test_the_clients_calls_go_to_the_client(model, ask):
    model.say([ToolCall("lookup", {"q": 1}), ToolCall("add", {"a": 1})], "done")
    first = ask(tools=[LOOKUP])
    assert kinds(first) == ["mcp_call", "function_call"]
    result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "found"}
    assert ask(tools=[LOOKUP], input=[result], previous_response_id=first.id).output_text == "done"
    assert results(model.asked[1]) == ["2", "found"]


def test_in_chat_the_model_sees_our_result_before_the_client_is_called(model, server):
    model.say([ToolCall("lookup", {"q": 1}), ToolCall("add", {"a": 1})], ToolCall("lookup", {"q": 2}))
    tools = [{"type": "function", "function": {"name": "lookup"}}]
    messages = [{"role": "user", "content": "hi"}]
    [choice] = server.openai.chat.completions.create(model="m", messages=messages, tools=tools).choices
    assert [call.function.arguments for call in choice.message.tool_calls] == ['{"q":2}']
    assert [type(item) for item in model.asked[1].input[1:]] == [ToolCall, ToolResult]


def test_a_clients_tool_of_the_same_name_stays_the_clients(model, ask):
    model.say(ToolCall("gateway_add", {"a": 1}), ToolCall("add"))
    response = ask(tools=[LOOKUP | {"name": "add"}])
    assert [(item.type, item.name) for item in response.output] == [
        ("mcp_call", "add"),
        ("function_call", "add"),
    ]


def test_required_is_met_once_by_our_tool(model, ask):
    model.say("no call", ToolCall("add", {"a": 1}), "two")
    assert ask(tool_choice="required").output_text == "two"


def test_required_with_the_clients_tools_ends_in_one_of_those(model, ask):
    model.say(ToolCall("add", {"a": 1}), "two", ToolCall("lookup"))
    assert kinds(ask(tools=[LOOKUP], tool_choice="required")) == ["mcp_call", "function_call"]


def test_tool_choice_none_runs_nothing(model, ask):
    model.say(["text", ToolCall("add", {"a": 1})])
    assert kinds(ask(tool_choice="none")) == ["message"]


def test_the_format_holds_for_the_answer(model, ask):
    model.say(["Let me add.", ToolCall("add", {"a": 1})], "two", '{"sum":2}')
    assert ask(text={"format": {"type": "json_object"}}).output_text == '{"sum":2}'


def test_several_choices_are_refused(server):
    answer = server.post("/v1/chat/completions", model="m", messages=[{"role": "user", "content": "hi"}], n=2)
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, "n")


def test_an_alias_follows_its_model_but_not_the_other_way(app, model, ask):
    def late(): ...
    def own(): ...

    app.alias("other", "m")
    app.attach_tools("m", [late])
    app.attach_tools("other", [own])
    model.say("a", "b")
    ask(), ask(model="other")
    assert [[tool.name for tool in turn.tools] for turn in model.asked] == [
        ["add", "late"],
        ["add", "late", "own"],
    ]


def test_generate_runs_functions_and_hands_back_other_calls(app, model, ask):
    def double(n: int):
        return 2 * n

    @app.agent("agent")
    async def agent(ctx):
        async for part in ctx.generate("m", tools=[double, *ctx.request.tools]):
            yield part

    model.say(ToolCall("double", {"n": 4}), ToolCall("add", {"a": 8}), ToolCall("lookup"))
    response = ask(model="agent", tools=[LOOKUP])
    assert [getattr(item, "output", item.type) for item in response.output] == ["8", "9", "function_call"]


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_tools_on_an_upstream(app, serve, gateway_simulator, protocol):
    app.upstream("up", url=f"{gateway_simulator.url}/v1", protocol=protocol, tools=[add])
    gateway_simulator.say([ToolCall("add", {"a": 1}), ToolCall("add", {"a": 2})], "done", "again")
    client = serve(app).openai
    response = client.responses.create(model="up", input="hi")
    assert kinds(response) == ["mcp_call", "mcp_call", "message"]
    client.responses.create(model="up", input="and?", previous_response_id=response.id)
    assert [sorted(results(turn)) for turn in gateway_simulator.asked] == [[], ["2", "3"], ["2", "3"]]


def test_mistakes_are_named_at_registration(app, model):
    def variadic(*words: str): ...
    def odd(lock: threading.Event): ...

    @app.agent("agent")
    async def agent(ctx): ...

    for name, tools, words in [
        ("m", [lambda: 1], "short ASCII name"),
        ("m", [variadic], "cannot be passed by name"),
        ("m", [odd], "JSON cannot fill"),
        ("m", [add], "two tools are named 'add'"),
        ("m", add, "in a list"),
        ("nobody", [add], "There are: agent, m"),
        ("agent", [add], "is an agent"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            app.attach_tools(name, tools)


class Guest(pydantic.BaseModel):
    name: str = pydantic.Field(alias="fullName")
    friends: list["Guest"] = []


@dataclass
class Party:
    host: Guest


def test_parameters_may_be_written_for_pydantic(app, model, ask):
    def book(
        ctx: Context,
        guests: list[Guest] | None,
        schema: Annotated[int, pydantic.Field(ge=1)] = 1,
        note: str = pydantic.Field("none", description="For the staff"),
        bags: list[str] = ["hat"],  # noqa: B006
    ):
        bags.append("coat")
        return [ctx.tenant, guests[0].friends[0].name, schema, note, bags]

    def invite(party: Party):
        return party.host.name

    def wait(days: int = pydantic.Field(2, le=5)):
        return days

    app.attach_tools("m", [book, invite, wait])
    booking = ToolCall("book", {"guests": [{"fullName": "A", "friends": [{"fullName": "B"}]}]})
    calls = [booking, booking, ToolCall("invite", {"party": {"host": {"fullName": "C"}}}), ToolCall("wait")]
    bad = [("book", {"guests": [{}], "schema": 0}), ("wait", {"days": 6}), ("wait", {"x": 1}), ("wait", "{")]
    model.say(calls + [ToolCall(*call) for call in bad], "ok")
    assert sorted(item.status for item in ask().output[:-1]) == ["completed"] * 4 + ["failed"] * 4
    *good, refusal = results(model.asked[1])[:5]
    assert good == ['["default","B",1,"none",["hat","coat"]]'] * 2 + ["C", "2"]
    assert "`$.guests.0.fullName`" in refusal and "`$.schema`" in refusal
    schema = model.asked[0].tools[1].parameters
    assert (schema["required"], list(schema["$defs"])) == (["guests"], ["Guest"])
    assert schema["properties"]["note"]["description"] == "For the staff"
    assert schema["properties"]["schema"]["minimum"] == 1


def test_what_pydantic_would_not_check_is_refused(app, model):
    def mixed(guest: Guest, nights: Annotated[int, msgspec.Meta(ge=1)]): ...

    def odd(guest: Guest, event: threading.Event): ...

    for function, words in [(mixed, "Use pydantic.Field"), (odd, "cannot fill.*Event")]:
        with pytest.raises(TypeError, match=words):
            app.attach_tools("m", [function])
