"""What a Chat upstream is sent."""

import json
import random
import re

import pytest

from gateway import (
    File,
    Format,
    GatewayError,
    Image,
    Message,
    Picture,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
    ToolRun,
    Turn,
)
from gateway.models import chat as wire
from gateway.protocols.chat import client
from gateway.protocols.chat.request import to_turn
from gateway.protocols.client import Dialect
from gateway.protocols.wire import parse
from tests.vendor import validate

OPENAI = {"developer_role": True, "late_system": True, "custom_tools": True}
PNG = "data:image/png;base64,AA=="


def said(role, text):
    return Message(role, [Text(text)])


def call(id):
    return ToolCall("f", "{}", id)


def result(id, *parts, **fields):
    return ToolResult(id, list(parts) or [Text(id.upper())], **fields)


def sent(*items, dialect=None, **settings):
    turn = Turn(protocol="responses", model="m", input=list(items or [said("user", "hi")]), **settings)
    return json.loads(client.request(turn, Dialect(**dialect or {})).body)


def outline(body):
    return [
        (m["role"], m["content"], *[call["id"] for call in m.get("tool_calls", ())]) for m in body["messages"]
    ]


def test_a_chat_request_reaches_a_chat_upstream_unchanged():
    marked = {"type": "text", "text": "a", "prompt_cache_breakpoint": {"mode": "explicit"}}
    media = [
        {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
        {"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,AA==", "filename": "a.pdf"}},
    ]
    calls = [
        {"type": "function", "id": "a", "function": {"name": "a.b", "arguments": '{"x": 1}'}},
        {"type": "custom", "id": "b", "custom": {"name": "patch", "input": "raw"}},
    ]
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "raw"}}
    function = {"name": "a.b", "description": "d", "parameters": {"const": {"x": 1}}, "strict": True}
    allowed = {"mode": "required", "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    body = {
        "model": "m",
        "messages": [
            {"role": "system", "content": "S"},
            {"role": "developer", "content": [marked]},
            {"role": "user", "name": "ann", "content": [{"type": "text", "text": "b"}, *media]},
            {"role": "assistant", "content": "one"},
            {"role": "assistant", "content": "two", "reasoning": "hm", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "a", "content": "1"},
            {"role": "tool", "tool_call_id": "b", "content": [marked]},
            {"role": "system", "content": "late"},
        ],
        "tools": [
            {"type": "function", "function": function},
            {"type": "custom", "custom": {"name": "patch", "format": grammar}},
        ],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
        "parallel_tool_calls": False,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "n", "schema": {}, "strict": True},
        },
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 5,
        "temperature": 0,
        "top_p": 0.5,
        "seed": 0,
        "stop": ["x"],
        "logit_bias": {"1": -1},
        "logprobs": True,
        "top_logprobs": 2,
        "reasoning_effort": "low",
        "user": "u",
        "min_tokens": 2,
    }
    turn = to_turn(*parse(json.dumps(body).encode(), wire.CreateChatCompletion))
    request = client.request(turn, Dialect(**OPENAI, reasoning_fields=("reasoning",)))
    assert (request.path, json.loads(request.body)) == ("/chat/completions", body)


def test_only_what_was_asked_is_sent_in_the_servers_spelling():
    assert sent() == {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    dialect = {"cap_field": "max_completion_tokens", "efforts": {"minimal": "low"}, "stream_usage": False}
    body = sent(
        dialect=dialect, max_output_tokens=3, reasoning_effort="minimal", stream=True, format=Format()
    )
    assert (body["max_completion_tokens"], body["reasoning_effort"]) == (3, "low")
    assert body["response_format"] == {"type": "json_object"}
    assert "stream_options" not in body


def test_empty_arguments_are_replayed_as_an_object():
    [message, _] = sent(ToolCall("f", "", "a"), result("a"))["messages"]
    assert message["tool_calls"][0]["function"]["arguments"] == "{}"


def test_parallel_calls_share_one_message():
    body = sent(call("a"), call("b"), result("a"), result("b"))
    assert outline(body) == [("assistant", "", "a", "b"), ("tool", "A"), ("tool", "B")]


def test_a_result_directly_follows_its_call():
    body = sent(
        call("a"), said("user", "wait"), said("assistant", "Looking."), result("a"), said("assistant", "So")
    )
    assert outline(body) == [
        ("assistant", "Looking.", "a"),
        ("tool", "A"),
        ("user", "wait"),
        ("assistant", "So"),
        ("user", "Continue."),
    ]


@pytest.mark.parametrize(
    ("prefill", "dialect", "last"),
    [
        (False, {}, ("user", "Continue.")),
        (True, {}, ("assistant", "So")),
        (False, {"continues_last": False}, ("assistant", "So")),
    ],
)
def test_a_final_assistant_message_is_continued_only_as_a_prefill(prefill, dialect, last):
    assert (
        outline(sent(said("user", "hi"), said("assistant", "So"), prefill=prefill, dialect=dialect))[-1]
        == last
    )


def test_an_id_may_come_again_in_a_later_turn():
    body = sent(call("a"), result("a"), call("a"), said("user", "wait"), result("a"))
    assert outline(body) == [("assistant", "", "a"), ("tool", "A")] * 2 + [("user", "wait")]


def test_a_call_that_was_cut_short_is_not_replayed():
    cut = ToolCall("f", '{"x', "a", status="incomplete")
    assert outline(sent(said("assistant", "Hm"), cut, said("user", "go"))) == [
        ("assistant", "Hm"),
        ("user", "go"),
    ]


def test_a_results_image_follows_the_tool_messages():
    body = sent(call("a"), call("b"), result("a", Text("see"), Image(PNG)), result("b"))
    *texts, (role, content) = outline(body)
    assert texts == [("assistant", "", "a", "b"), ("tool", "see"), ("tool", "B")]
    assert (role, content[1]) == ("user", {"type": "image_url", "image_url": {"url": PNG}})


def test_a_failed_result_is_marked():
    assert outline(sent(call("a"), result("a", Text("7"), is_error=True)))[1] == ("tool", "[tool error]\n7")


def test_an_agents_own_work_is_replayed():
    body = sent(ToolRun("f", {}, "a", output="7"), said("assistant", "Done"), Picture(b"\0"))
    *texts, (_, content) = outline(body)
    assert texts == [("assistant", "", "a"), ("tool", "7"), ("assistant", "Done")]
    assert content[1]["image_url"]["url"] == PNG


def test_system_messages_are_placed_as_the_template_needs():
    items = [said("developer", "B"), said("user", "hi"), said("developer", "C")]
    assert outline(sent(*items[:2])) == [("system", "B"), ("user", "hi")]
    assert outline(sent(*items, instructions="A")) == [("system", "A\n\nB"), ("user", "hi"), ("user", "C")]
    kept = [("system", "A"), ("developer", "B"), ("user", "hi"), ("developer", "C")]
    assert outline(sent(*items, instructions="A", dialect=OPENAI)) == kept


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_returns_on_the_message_with_its_call(field):
    message, _ = sent(Reasoning("hm"), call("a"), result("a"), dialect={"reasoning_fields": [field]})[
        "messages"
    ]
    assert (message[field], set(message)) == ("hm", {"role", "content", "tool_calls", field})


@pytest.mark.parametrize("part", [File("https://example.com/a.pdf"), Image(file_id="file_1")])
def test_what_chat_cannot_carry_is_refused(part):
    with pytest.raises(GatewayError, match="inline"):
        sent(Message("user", [part]))


def test_strict_and_its_schema_arrive_intact():
    schema = {"type": "object", "properties": {"x": {"const": 1}}}
    [tool] = sent(tools=[Tool("f", "d", schema, strict=True)])["tools"]
    assert tool["function"] == {"name": "f", "description": "d", "parameters": schema, "strict": True}


def test_other_kinds_of_tool_become_functions():
    found = Tool("read", namespace="fs", namespace_description="Files.")
    body = sent(
        ToolCall("tool_search", {"q": "x"}, "a", "search"),
        ToolResult("a", kind="search", tools=[found]),
        ToolCall("patch", 'say "hi"', "b", "custom"),
        result("b"),
        tools=[Tool("patch", kind="custom"), Tool("tool_search", kind="search"), found],
        tool_choice=ToolChoice("required", ["read"], named=True),
    )
    functions = [tool["function"] for tool in body["tools"]]
    assert [function["name"] for function in functions] == ["patch", "tool_search", "fs__read"]
    assert (functions[0]["parameters"]["required"], functions[2]["description"]) == (["input"], "Files.")
    assert body["tool_choice"] == {"type": "function", "function": {"name": "fs__read"}}
    assert "fs__read" in body["messages"][1]["content"]
    assert json.loads(body["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {"input": 'say "hi"'}
    validate("openai", "CreateChatCompletionRequest", body)


@pytest.mark.parametrize("seed", range(20))
def test_flat_names_are_legal_distinct_and_restored(seed):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices(["a", "_", "__", "a", ".", "é", "x" * 40], k=rng.randint(1, 3)))

    keys = list(
        dict.fromkeys(
            [(None, "a__a"), ("a", "a"), *[(rng.choice([None, word()]), word()) for _ in range(60)]]
        )
    )
    rng.shuffle(keys)
    tools = [Tool(name, namespace=namespace) for namespace, name in keys]
    names = [tool["function"]["name"] for tool in sent(tools=tools)["tools"]]
    assert len(set(names)) == len(keys)
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names)
    reader = client.reader(Turn(protocol="responses", tools=tools), Dialect())
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in names]
    reader.whole(json.dumps({"choices": [{"message": {"tool_calls": calls}}]}).encode())
    reader.end()
    assert [(e.namespace, e.name) for e in reader.events if isinstance(e, ToolCall)] == keys


@pytest.mark.parametrize("seed", range(100))
def test_any_history_loses_nothing_and_keeps_results_with_their_calls(seed):
    rng = random.Random(seed)
    items, awaited, words = [said("user", "hi")], [], []
    for number in range(rng.randrange(15)):
        words.append(word := f"<{number}>")
        kind = rng.choice(["call", "call", "result", "result", "user", "assistant", "developer", "thought"])
        if kind == "call" or (kind == "result" and not awaited):
            awaited.append(word)
            items.append(ToolCall("f", {"x": word}, f"id{number}"))
        elif kind == "result":
            items.append(
                result(f"id{awaited.pop(rng.randrange(len(awaited)))[1:-1]}", Text(word), Image(PNG))
            )
        else:
            items.append(Reasoning(word) if kind == "thought" else said(kind, word))
    items += [result(f"id{word[1:-1]}") for word in awaited]
    body = sent(*items, dialect={"reasoning_fields": ["reasoning"]})
    assert [json.dumps(body).count(word) for word in words] == [1] * len(words)
    unanswered = set()
    for message in body["messages"]:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered
            assert message["role"] != "system"
            unanswered = {call["id"] for call in message.get("tool_calls", ())}
    assert not unanswered
