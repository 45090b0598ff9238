import copy
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.models import chat, completions, messages
from gateway.models import responses as r
from gateway.models.decode import MAX_DEPTH, InvalidRequest, convert, decode


def send(body, type=r.CreateResponse):
    return decode(body if isinstance(body, bytes) else json.dumps(body).encode(), type)


def written(value):
    return json.loads(msgspec.json.encode(value))


def test_null_is_absent():
    body = {"input": "hi", "temperature": None, "tools": None, "made_up": None}
    assert send(body) == (r.CreateResponse(input="hi"), {})
    assert written(send(body)[0]) == {"input": "hi"}


def test_null_stands_for_a_default():
    part, _ = convert({"type": "output_text", "text": "a", "annotations": None, "logprobs": None}, r.Content)
    assert written(part) == {"type": "output_text", "text": "a", "annotations": [], "logprobs": []}


def test_required_nulls_are_written_and_optional_ones_are_not():
    assert written(r.FunctionTool(name="f")) == {
        "type": "function",
        "name": "f",
        "description": None,
        "parameters": None,
        "strict": None,
    }
    assert written(chat.Delta(content="a")) == {"content": "a"}


def test_defaults_are_not_shared():
    assert r.OutputText(text="a").annotations is not r.OutputText(text="a").annotations


def test_omitted_tags_are_filled():
    request, _ = send({"input": [{"role": "user", "content": "hi"}, {"id": "a"}, {"id": "b", "type": None}]})
    assert request.input == [
        r.Message(role="user", content="hi"),
        r.ItemReference(id="a"),
        r.ItemReference(id="b"),
    ]


def test_unknown_fields_come_back_by_path_with_their_values():
    part = {"type": "input_text", "text": "a", "baz": {"deep": None}}
    body = {
        "foo": 0,
        "input": [{"id": "a"}, {"role": "user", "content": [part], "bar": False}],
        "text": {"x": ""},
    }
    request, unknown = send(body)
    assert unknown == {
        "foo": 0,
        "input[1].bar": False,
        "input[1].content[0].baz": {"deep": None},
        "text.x": "",
    }
    assert request.input[1].content == [r.InputText(text="a")]


def test_echoed_output_is_dropped_only_where_sdks_put_it():
    call = {"id": "c", "index": 0, "function": {"name": "f", "arguments": "{}", "parsed_arguments": {}}}
    body = {"messages": [{"role": "assistant", "tool_calls": [call], "annotations": [], "parsed": {"a": 1}}]}
    assert send(body | {"parsed": 1, "top_k": 5}, chat.CreateChatCompletion)[1] == {"parsed": 1, "top_k": 5}


def test_free_form_values_are_untouched():
    schema = {"default": None, "parsed": 1, "type": "message", "items": [None, {"role": None}]}
    request, unknown = send({"tools": [{"type": "function", "name": "f", "parameters": schema}], "x": 1})
    assert (request.tools[0].parameters, unknown) == (schema, {"x": 1})


def test_answers_may_grow():
    chunk, unknown = send(
        {"choices": [{"delta": {"content": "a", "new": 1}}], "timings": {}}, chat.ChatCompletionChunk
    )
    assert (chunk.choices[0].delta.content, unknown) == ("a", {})


def test_convert_takes_aliases_and_leaves_its_argument_alone():
    items = [{"role": "user", "content": "hi", "x": 1, "id": None}]
    before = copy.deepcopy(items)
    assert convert(items, list[r.Item]) == ([r.Message(role="user", content="hi")], {"[0].x": 1})
    assert convert(items[0], r.Item)[1] == {"x": 1}
    assert items == before


def test_a_byte_order_mark_is_skipped():
    assert send(b'\xef\xbb\xbf{"input": "hi"}\r\n')[0].input == "hi"


@pytest.mark.parametrize("prompt", ["a", ["a", "b"], [1, 2], [[1], [2]]])
def test_every_form_of_prompt(prompt):
    assert send({"prompt": prompt}, completions.CreateCompletion)[0].prompt == prompt


USER = [{"role": "user", "content": "hi"}]


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        (b"", None, "empty"),
        (b'{"input": ', None, "not valid JSON"),
        (b"{} {}", None, "not valid JSON"),
        (b'{"temperature": NaN}', None, "not valid JSON"),
        (b'{"input": "\\ud800 alone"}', None, "surrogate"),
        (b'{"input": "\xff"}', None, "UTF-8"),
        (b'{"\xff": 1}', None, "UTF-8"),
        (b'{"temperature": 1e999}', None, "out of range"),
        (b'{"max_output_tokens": ' + b"9" * 5000 + b"}", None, "out of range"),
        ([], None, "expected object, got array"),
        (None, None, "expected object, got null"),
        ({"stream": "yes"}, "stream", "expected boolean"),
        ({"temperature": 2.5}, "temperature", "<= 2"),
        ({"max_output_tokens": 0}, "max_output_tokens", ">= 1"),
        ({"metadata": dict.fromkeys("abcdefghijklmnopq", "")}, "metadata", "<= 16"),
        ({"metadata": {"k" * 65: ""}}, "metadata", "<= 64 as a key"),
        ({"metadata": {"k": "v" * 513}}, "metadata", "<= 512"),
        ({"truncation": "some"}, "truncation", "'some' is not one of 'auto', 'disabled'"),
        ({"input": [*USER, {"role": "user"}]}, "input[1].content", "Missing"),
        ({"input": [{"content": "hi"}]}, "input[0].role", "Missing"),
        ({"input": [{"role": "user", "content": None}]}, "input[0].content", "got null"),
        ({"input": [{"id": "a", "call_id": "c", "output": "x"}]}, "input[0].type", "Missing"),
        ({"input": [{"type": "nope"}]}, "input[0].type", "'function_call'"),
        ({"input": [{"type": []}]}, "input[0].type", "not one of"),
        ({"input": [7]}, "input[0]", "expected"),
        ({"agent_reference": {"type": "other", "name": "a"}}, "agent_reference.type", "'agent_reference'"),
        ({"agent_reference": {"name": " "}}, "agent_reference.name", "regex"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusal(body, param, cause):
    with pytest.raises(InvalidRequest) as refused:
        send(body)
    assert refused.value.param == param
    assert cause in refused.value.message


@pytest.mark.parametrize(
    ("type", "body", "param"),
    [
        (chat.CreateChatCompletion, {"messages": USER, "n": 0}, "n"),
        (chat.CreateChatCompletion, {"messages": []}, "messages"),
        (chat.CreateChatCompletion, {"messages": [{"content": "hi"}]}, "messages[0].role"),
        (chat.CreateChatCompletion, {"messages": USER, "stop": ["a"] * 257}, "stop"),
        (messages.CreateMessage, {"messages": USER}, "max_tokens"),
        (r.CreateConversationItems, {"items": USER * 21}, "items"),
        (r.ClientFrame, {"input": "hi"}, "type"),
    ],
)
def test_refusal_in_other_requests(type, body, param):
    with pytest.raises(InvalidRequest) as refused:
        send(body, type)
    assert refused.value.param == param


def test_a_refusal_does_not_repeat_a_huge_value():
    with pytest.raises(InvalidRequest) as refused:
        send({"truncation": "x" * 100_000})
    assert len(refused.value.message) < 400


@pytest.mark.parametrize("opening", [b'{"prompt": {"a": ', b'{"x": 1, "prompt": {"a": ', b'{"x": {"a": '])
@pytest.mark.parametrize(("down", "up"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_nesting_limit(opening, down, up):
    def nested(depth):
        return opening + down * (depth - 2) + b"0" + up * (depth - 2) + b"}}"

    msgspec.json.encode(send(nested(MAX_DEPTH)))
    for depth in (MAX_DEPTH + 1, 900, 100_000):
        with pytest.raises(InvalidRequest, match="128 levels"):
            send(nested(depth))


def test_brackets_in_text_are_not_nesting():
    assert send({"input": "[{" * 500})[0].input == "[{" * 500


WORDS = st.sampled_from(
    [
        *("type", "role", "content", "input", "messages", "tools", "text", "id", "name", "output", "call_id"),
        *("message", "user", "function", "function_call", "input_text", "tool_result", "metadata", "x", "`"),
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    JSON,
    st.sampled_from(["input", "messages", "tools"]),
    st.sampled_from([r.CreateResponse, chat.CreateChatCompletion, messages.CountTokens]),
)
def test_both_paths_agree_and_only_refuse_clearly(value, field, type):
    body = {field: [value]}

    def outcome(call):
        try:
            return call()
        except InvalidRequest as error:
            return error.message

    decoded = outcome(lambda: send(body, type))
    assert decoded == outcome(lambda: convert(body, type))
    if not isinstance(decoded, str):
        assert send(written(decoded[0]), type) == (decoded[0], {})
