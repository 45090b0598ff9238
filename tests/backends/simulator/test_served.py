"""The simulator behind the real routes, as the official SDKs see it."""

import json

import openai
import pytest
from pydantic import BaseModel

from gateway import Delay, GatewayError, ToolCall
from gateway.tokens import BUILTIN

ASK = [{"role": "user", "content": "Tell me about the weather."}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}


@pytest.fixture
def server(app, serve):
    app.simulator("fake", fast=True)
    return serve(app)


@pytest.mark.parametrize(
    ("path", "body", "counter"),
    [
        ("/v1/chat/completions", {"messages": ASK, "max_tokens": 300}, "completion_tokens"),
        ("/v1/chat/completions", {"messages": ASK, "max_completion_tokens": 300}, "completion_tokens"),
        ("/v1/completions", {"prompt": "Once", "max_tokens": 300}, "completion_tokens"),
        ("/v1/responses", {"input": ASK, "max_output_tokens": 300}, "output_tokens"),
        ("/v1/messages", {"messages": ASK, "max_tokens": 300}, "output_tokens"),
    ],
)
def test_the_length_fields_act_in_every_protocol_and_unknown_ones_pass(server, path, body, counter):
    exact = server.post(path, model="fake", ignore_eos=True, nvext={"a": 1}, **body)
    assert exact.json()["usage"][counter] == 300
    assert exact.headers["x-gateway-ignored"] == "nvext"
    assert 297 <= server.post(path, model="fake", min_tokens=297, **body).json()["usage"][counter] <= 300


@pytest.mark.parametrize("effort", [{"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}])
def test_effort_acts_in_responses_as_in_chat(server, effort):
    chat = server.openai.chat.completions.create(model="fake", messages=ASK, reasoning_effort="low")
    response = server.openai.responses.create(model="fake", input=ASK, extra_body=effort)
    assert response.usage.output_tokens_details.reasoning_tokens == 100
    assert chat.usage.completion_tokens_details.reasoning_tokens == 100
    assert response.output_text == chat.choices[0].message.content


def test_usage_agrees_with_the_count_routes(server):
    ask = {"model": "fake", "input": ASK, "instructions": "Be brief."}
    ask["tools"] = [{"type": "function", "name": "weather", "parameters": CITY, "strict": False}]
    counted = server.openai.responses.input_tokens.count(**ask).input_tokens
    assert server.openai.responses.create(**ask).usage.input_tokens == counted

    ask = {"model": "fake", "messages": ASK, "system": "Be brief.", "tool_choice": {"type": "none"}}
    ask["tools"] = [{"name": "weather", "input_schema": CITY}]
    assert server.anthropic.messages.count_tokens(**ask).input_tokens == counted
    usage = server.anthropic.messages.create(**ask, max_tokens=50).usage
    assert usage.input_tokens == counted


def test_an_agent_loop_with_thinking_ends(server):
    ask = {"model": "fake", "max_tokens": 8000, "tools": [{"name": "weather", "input_schema": CITY}]}
    ask["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    first = server.anthropic.messages.create(**ask, messages=ASK)
    thinking, call = first.content
    assert (first.stop_reason, thinking.type, call.input) == ("tool_use", "thinking", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "rain"}
    more = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    assert server.anthropic.messages.create(**ask, messages=ASK + more).stop_reason == "end_turn"


def test_a_structured_answer_parses(server):
    class Node(BaseModel):
        label: str
        weight: float | None
        children: list["Node"]

    completion = server.openai.chat.completions.parse(model="fake", messages=ASK, response_format=Node, n=3)
    assert len({choice.message.parsed.model_dump_json() for choice in completion.choices}) == 3


def test_a_stop_sequence_cuts_the_answer_and_its_usage(server):
    create = server.openai.chat.completions.create
    whole = create(model="fake", messages=ASK).choices[0].message.content
    stop = "".join(BUILTIN.split(whole)[5:7])
    cut = create(model="fake", messages=ASK, stop=[stop])
    assert cut.choices[0].message.content == whole.partition(stop)[0]
    assert cut.usage.completion_tokens == 7


@pytest.mark.parametrize("stream", [False, True])
def test_an_injected_error_is_an_http_500(app, serve, stream):
    app.simulator("fake", error_rate=100)
    with pytest.raises(openai.InternalServerError, match="on purpose"):
        serve(app).openai.responses.create(model="fake", input="hi", stream=stream)


def test_a_script(app, serve):
    steps = [ToolCall("weather", {"city": "Oslo"}), Delay(1), GatewayError("Slow down.", status=429)]
    fake = app.simulator("fake", fast=True, script=steps)
    create = serve(app).openai.chat.completions.create
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
    ask = {"model": "fake", "messages": ASK}

    (call,) = (
        create(**ask, tools=tools, tool_choice="required", temperature=0.2).choices[0].message.tool_calls
    )
    assert json.loads(call.function.arguments) == {"city": "Oslo"}
    assert (fake.asked[0].temperature, fake.asked[0].tool_choice.mode) == (0.2, "required")
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        create(**ask, stream=True)
    with pytest.raises(openai.BadRequestError, match="script has run out"):
        create(**ask)

    fake.say(["It is", GatewayError("Lost the GPU.", status=500)])
    text = ""
    with pytest.raises(openai.APIError, match="Lost the GPU"):
        for chunk in create(**ask, stream=True):
            text += chunk.choices[0].delta.content or ""
    assert text == "It is"

    fake.say("not JSON", "{}")
    assert create(**ask, response_format={"type": "json_object"}).choices[0].message.content == "{}"
