import json
import random

import openai
import pytest
from msgspec.structs import replace

from gateway import (
    Citation,
    Finish,
    Gateway,
    GatewayError,
    Logprob,
    Message,
    Picture,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolRun,
    Usage,
)
from gateway.core.events import BREAK, Arguments
from gateway.core.items import Audio, Compaction, File, Image
from gateway.testing import running
from tests.support import Server
from tests.vendor import validate

PATH = "/v1/chat/completions"
HI = [{"role": "user", "content": "hi"}]
FUNCTION = {"name": "weather", "parameters": {"type": "object"}}
WEATHER = {"type": "function", "function": FUNCTION}


@pytest.fixture(scope="module")
def server():
    """The agent `say` yields `server.says`, and keeps what it was asked in `server.asked`."""
    app = Gateway(store="memory", drain=0)
    app.simulator("*", fast=True)

    @app.agent("say", honours=["logprobs", "prefill"])
    async def say(ctx):
        server.asked = ctx.request
        server.items = await ctx.history() + await ctx.input_items()
        for event in server.says:
            if isinstance(event, Exception):
                raise event
            yield event

    with running(app) as url:
        server = Server(url)
        server.sdk = server.openai
        yield server


def both_ways(server, says=(), model="say", **request):
    """The plain answer, once it is known to be valid and to be what the SDK assembles from the stream."""
    server.says = says
    request = {"model": model, "messages": HI} | request
    plain = server.post(PATH, **request)
    assert plain.status_code == 200, plain.text
    plain = plain.json()
    with server.sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        for _ in stream:
            pass
        assembled = stream.current_completion_snapshot.model_dump(warnings=False)
    assert _essence(assembled["choices"]) == _essence(plain["choices"])
    assert _essence(assembled["usage"]) == plain["usage"]
    return plain


def _essence(value):
    if isinstance(value, list):
        return [_essence(each) for each in value]
    if not isinstance(value, dict):
        return value
    leaks = {"parsed", "parsed_arguments", *(["index"] if "id" in value else [])}
    return {k: _essence(v) for k, v in value.items() if v is not None and k not in leaks}


def test_everything_that_an_agent_says_is_valid_and_assembles(server):
    says = [
        Reasoning("hm"),
        ToolRun("lookup", {"q": 1}, output="7"),
        "Oslo ",
        BREAK,
        "is cold\u2028é %s.",
        Citation("https://example.com", "Example"),
        Refusal("No more."),
        ToolCall("weather", {"city": "Oslo"}, "a"),
        ToolCall("weather", "", "b"),
        Usage(5, 7, cached_tokens=3, reasoning_tokens=2),
    ]
    answer = both_ways(server, says)
    [choice] = answer["choices"]
    message = choice["message"]
    assert message["content"] == "Oslo is cold\u2028é %s."
    assert message["reasoning_content"] == 'hm\n[lookup({"q":1}) returned: 7]\n'
    assert message["refusal"] == "No more."
    span = message["annotations"][0]["url_citation"]
    assert message["content"][span["start_index"] : span["end_index"]] == "is cold\u2028é %s."
    calls = [(call["id"], call["function"]["arguments"]) for call in message["tool_calls"]]
    assert calls == [("a", '{"city":"Oslo"}'), ("b", "{}")]
    assert choice["finish_reason"] == "tool_calls"
    assert answer["usage"] == {
        "prompt_tokens": 5,
        "completion_tokens": 7,
        "total_tokens": 12,
        "prompt_tokens_details": {"cached_tokens": 3},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    validate("openai", "CreateChatCompletionResponse", answer)
    for chunk in server.events(PATH, model="say", messages=HI, stream_options={"include_usage": True}):
        validate("openai", "CreateChatCompletionStreamResponse", chunk)


def _random_events(rng):
    def words():
        return "".join(
            rng.choices(["a", " ", "é", "🙂", '"', "\n", "%b", "\u2028", "\\", '"content":""'], k=3)
        )

    def call():
        return [ToolCall("f", rng.choice(["", {"x": words()}]), f"call_{rng.random()}")]

    def scored():
        return [Text(token := words(), [Logprob(token, -rng.random(), top=[Logprob("b", -2.5)])])]

    makers = [
        lambda: [words()],
        lambda: [Reasoning(words())],
        lambda: [Refusal(words())],
        lambda: [Citation("https://example.com", words())],
        lambda: [ToolRun("t", {}, output=words())],
        lambda: [Picture(b"png")],
        lambda: [BREAK, ""],
        lambda: [Usage(rng.randrange(9), rng.randrange(9))],
        call,
        scored,
    ]
    events = [event for _ in range(rng.randrange(7)) for event in rng.choice(makers)()]
    return events + rng.choice([[], [], [Finish("length")], [Finish("content_filter")]])


@pytest.mark.parametrize("seed", range(40))
def test_any_events_assemble_to_the_plain_answer(server, seed):
    events = _random_events(random.Random(seed))
    scored = seed % 2 == 1
    answer = both_ways(server, [Text("a", [Logprob("a", -1.0)])] * scored + events, logprobs=scored)
    assert (answer["choices"][0]["logprobs"] is not None) == scored
    validate("openai", "CreateChatCompletionResponse", answer)


def test_choices_are_independent_and_the_prompt_is_counted_once(server):
    one = both_ways(server, model="m", max_tokens=9)
    three = both_ways(server, model="m", max_tokens=9, n=3, logprobs=True, top_logprobs=2)
    assert [choice["index"] for choice in three["choices"]] == [0, 1, 2]
    assert len({choice["message"]["content"] for choice in three["choices"]}) == 3
    assert three["usage"]["prompt_tokens"] == one["usage"]["prompt_tokens"]
    scores = [choice["logprobs"]["content"] for choice in three["choices"]]
    assert sum(map(len, scores)) == three["usage"]["completion_tokens"]
    assert {len(score["top_logprobs"]) for each in scores for score in each} == {2}


def test_frames(server):
    server.says = ["a\u2028\u2029\x85"]
    response = server.post(PATH, model="say", messages=HI, stream=True)
    assert response.content.isascii()
    *frames, done, _ = response.text.split("\n\n")
    assert done == "data: [DONE]"
    chunks = [json.loads(frame.removeprefix("data: ")) for frame in frames]
    assert [c["choices"][0]["delta"] for c in chunks] == [
        {"role": "assistant"},
        {"content": server.says[0]},
        {},
    ]
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert not any("usage" in chunk for chunk in chunks)


def test_a_model_name_stays_text(server):
    name = '%b %s "content":""'
    chunks = server.events(PATH, model=name, messages=HI)
    assert {chunk["model"] for chunk in chunks} == {name}
    assert chunks[1]["choices"][0]["delta"]["content"]


def test_legacy_functions_are_answered_in_the_legacy_form(server):
    says = [ToolCall("weather", {"n": 1}), ToolCall("weather", {"n": 2})]
    history = [
        *HI,
        {"role": "assistant", "content": None, "function_call": {"name": "weather", "arguments": ""}},
        {"role": "function", "name": "weather", "content": "cold"},
    ]
    answer = both_ways(
        server, says, functions=[FUNCTION], function_call={"name": "weather"}, messages=history
    )
    [choice] = answer["choices"]
    assert choice["finish_reason"] == "function_call"
    assert choice["message"]["function_call"] == {"name": "weather", "arguments": '{"n":1}'}
    assert "tool_calls" not in choice["message"]
    _, call, result = server.items
    assert (call.arguments, result.call_id, result.text) == ("{}", call.call_id, "cold")


def test_a_custom_tool_gets_raw_text(server):
    server.says = [ToolCall("patch", "*** raw", "a", "custom")]
    request = {"model": "say", "messages": HI, "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    [call] = server.sdk.chat.completions.create(**request).choices[0].message.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "patch", "*** raw")
    deltas = [c["choices"][0]["delta"] for c in server.events(PATH, **request)]
    assert [delta["tool_calls"] for delta in deltas if "tool_calls" in delta] == [
        [{"index": 0, "id": "a", "type": "custom", "custom": {"name": "patch", "input": ""}}],
        [{"index": 0, "custom": {"input": "*** raw"}}],
    ]


def test_a_call_that_was_cut_short_ends_with_length(server):
    request = {"tools": [WEATHER], "tool_choice": "required", "max_tokens": 3}
    server.says = [ToolCall("weather", {"city": "a long name of a city"}, "a")]
    [choice] = both_ways(server, server.says, **request)["choices"]
    assert choice["finish_reason"] == "length"


def test_a_finished_tool_run_is_no_call(server):
    [choice] = both_ways(server, [ToolRun("rm", {}, output="denied", is_error=True), "Sorry."])["choices"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("stop", "Sorry.")
    assert "tool_calls" not in choice["message"]
    assert "rm({}) failed: denied" in choice["message"]["reasoning_content"]


def test_tool_runs_come_back_with_the_history(server):
    runs = [ToolRun("find", {"n": n}, output=f"é{n}", is_error=bool(n), server="notes") for n in range(2)]
    [choice] = both_ways(server, [Reasoning("hm"), runs[0], "One.", runs[1], "Two."])["choices"]
    again = server.post(PATH, model="say", messages=[*HI, choice["message"], *HI])
    assert "x-gateway-ignored" not in again.headers
    _, *carried, thought, said, _ = server.items
    assert [replace(run, call_id="") for run in carried] == [
        replace(run, id=None, call_id="") for run in runs
    ]
    assert len({run.call_id for run in carried}) == 2
    assert (thought.text, said.text) == ("hm", "One.\n\nTwo.")


@pytest.mark.parametrize("runs", ["no", [{"name": "find"}]])
def test_tool_runs_that_a_client_has_damaged_are_refused(server, runs):
    damaged = {"role": "assistant", "content": "a", "x_gateway_tool_runs": runs}
    refusal = server.post(PATH, model="say", messages=[*HI, damaged, *HI])
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "messages[1].x_gateway_tool_runs")


def test_a_picture_is_markdown(server):
    [choice] = both_ways(server, [Picture(b"png")])["choices"]
    assert choice["message"]["content"].strip() == "![image](data:image/png;base64,cG5n)"


@pytest.mark.parametrize(
    ("says", "request_", "status", "words"),
    [
        (["Hel", GatewayError("Broke.", status=502)], {}, 502, "Broke."),
        (["Hel", RuntimeError("secret")], {}, 500, "Its log has the cause"),
        ([Compaction("x")], {}, 400, "cannot carry"),
        (["{}", Picture(b"png")], {"response_format": {"type": "json_object"}}, 400, "cannot carry"),
        ([Arguments("{")], {}, 500, "Its log has the cause"),
    ],
)
def test_a_failure_is_an_error_and_no_finish(server, says, request_, status, words):
    server.says = says
    request = {"model": "say", "messages": HI} | request_
    plain = server.post(PATH, **request)
    assert plain.status_code == status
    assert words in plain.json()["error"]["message"]
    streamed = server.post(PATH, **request, stream=True).text
    assert "[DONE]" not in streamed
    assert '"finish_reason":"' not in streamed
    with pytest.raises(openai.APIError, match=words):
        list(server.sdk.chat.completions.create(**request, stream=True))


def test_a_request_becomes_a_turn(server):
    server.says = ["ok"]
    call = {"id": "a", "type": "custom", "custom": {"name": "patch", "input": "x"}}
    content = [
        {"type": "text", "text": "look"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA==", "detail": "low"}},
        {"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}},
        {"type": "file", "file": {"file_data": "AA==", "filename": "a.pdf"}},
    ]
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": content},
        {"role": "assistant", "content": "", "reasoning": "hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "done"},
    ]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [WEATHER]}}
    settings = {"stop": "x", "max_tokens": 9, "max_completion_tokens": 7, "temperature": 0, "user": "u"}
    response = server.post(
        PATH, model="say", messages=messages, tools=[WEATHER], tool_choice=allowed, **settings
    )
    assert set(response.headers["x-gateway-ignored"].split(", ")) == {"temperature", "user"}
    parts = [
        Text("look"),
        Image("data:image/png;base64,AA==", detail="low"),
        Audio("AA==", "wav"),
        File("data:application/pdf;base64,AA==", name="a.pdf"),
    ]
    assert server.items == [
        Message("developer", [Text("Be brief.")]),
        Message("user", parts),
        Reasoning("hm", native={"chat.reasoning": {"reasoning": True}}),
        ToolCall("patch", "x", "a", "custom"),
        ToolResult("a", [Text("done")], kind="custom"),
    ]
    turn = server.asked
    assert (turn.stop, turn.max_output_tokens, turn.temperature) == (["x"], 7, 0)
    assert (turn.tool_choice.mode, turn.tool_choice.names) == ("auto", ["weather"])


@pytest.mark.parametrize(
    ("flags", "prefill"),
    [
        ({}, False),
        ({"continue_final_message": False, "add_generation_prompt": True}, False),
        ({"continue_final_message": True}, True),
        ({"continue_final_message": True, "add_generation_prompt": False}, True),
    ],
)
def test_a_final_assistant_message_is_a_prefill_only_on_request(server, flags, prefill):
    server.says = ["ok"]
    response = server.post(PATH, model="say", messages=[*HI, {"role": "assistant", "content": "So"}], **flags)
    assert response.status_code == 200
    assert server.asked.prefill is prefill


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 0}, "n"),
        ({"n": 129}, "n"),
        ({"n": 2}, "n"),
        ({"messages": []}, "messages"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        ({"tools": [WEATHER], "functions": [FUNCTION]}, "functions"),
        ({"tool_choice": "auto", "function_call": "auto"}, "function_call"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"continue_final_message": "yes"}, "continue_final_message"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"nonsense": 1}, "nonsense"),
        ({"messages": [{"role": "user", "content": [{"type": "file", "file": {}}]}]}, "messages"),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{}]}}},
            "tool_choice.allowed_tools.tools",
        ),
    ],
)
def test_a_bad_request_names_its_field(server, fields, param):
    response = server.post(PATH, **{"model": "say", "messages": HI} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
