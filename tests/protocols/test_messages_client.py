"""The gateway in front of a Messages upstream."""

import json

import pytest

from gateway.core.items import Message, Reasoning, Text, user_message
from gateway.core.turn import Turn
from gateway.protocols.client import Dialect
from gateway.protocols.messages import client
from tests.protocols.canned import Canned
from tests.recorded_clients import RECORDS, recorded
from tests.vendor import validate

HI = [{"role": "user", "content": "hi"}]
ASK = {"model": "m", "max_tokens": 100, "messages": HI}
SCHEMA = {"type": "object", "properties": {"x": {"const": 1}}, "additionalProperties": False}
TOOLS = [{"name": "f", "input_schema": {"type": "object"}}]
CACHED = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
DIRECT = {"caller": {"type": "direct"}}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.fixture(scope="module")
def front():
    yield from Canned.serving(profile="anthropic")


def message(*content, stop_reason="end_turn", usage=None, **more):
    usage = usage or {"input_tokens": 5, "output_tokens": 2}
    fields = {"type": "message", "id": "msg_1", "role": "assistant", "model": "m", "content": list(content)}
    return fields | {"stop_reason": stop_reason, "usage": usage, **more}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(id, name="f", **input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, type, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": type, **fields}}


def streamed(whole):
    """The events in which Anthropic would send this message."""
    opening = message(stop_reason=None, usage=whole["usage"] | {"output_tokens": 1})
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}, {"type": "news", "index": 0}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            events.append(start(index, text("")))
            events += [delta(index, "citations_delta", citation=each) for each in block.get("citations", ())]
            events += [delta(index, "text_delta", text=letter) for letter in block["text"]]
        elif block["type"] == "thinking":
            events.append(start(index, block | {"thinking": "", "signature": ""}))
            events.append(delta(index, "thinking_delta", thinking=block["thinking"]))
            events.append(delta(index, "signature_delta", signature=block["signature"]))
        elif block["type"] == "compaction":
            events.append(start(index, block | {"content": None}))
            events.append(delta(index, "compaction_delta", content=block["content"]))
        elif "input" in block:
            events.append(start(index, block | {"input": {}}))
            pieces = ["", *json.dumps(block["input"])] if block["input"] else [""]
            events += [delta(index, "input_json_delta", partial_json=piece) for piece in pieces]
        else:
            events.append(start(index, block))
        events.append({"type": "content_block_stop", "index": index})
    stop = {name: whole.get(name) for name in ("stop_reason", "stop_sequence", "stop_details", "container")}
    usage = {"output_tokens": whole["usage"]["output_tokens"], "input_tokens": None}
    return [*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]


def essence(value):
    """Without the differences that mean nothing: nulls, and a string for one block of text."""
    if isinstance(value, list):
        return [essence(each) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {
        k: essence(v)
        for k, v in value.items()
        if v is not None and {k: v} not in (DIRECT, {"is_error": False})
    }
    for name in ("content", "system"):
        if isinstance(fields.get(name), str):
            fields[name] = [text(fields[name])]
    return fields


CITATION = {"type": "web_search_result_location", "url": "https://example.com", "title": "Example"}
CITATION |= {"cited_text": "It rains.", "encrypted_index": "e1"}
SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rain"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"encrypted_content": "e2"}]},
]
EVERYTHING = [
    {"type": "compaction", "content": "So far."},
    {"type": "thinking", "thinking": "", "signature": "s1"},
    {"type": "thinking", "thinking": "Hm é", "signature": "s2"},
    {"type": "redacted_thinking", "data": "r1"},
    *SEARCH,
    text("They say "),
    text("it rains", citations=[CITATION, {"type": "char_location", "cited_text": "x", "document_index": 0}]),
    use("toolu_1", x=1) | {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_2"}},
    use("toolu_2"),
]
USAGE = {
    "input_tokens": 5,
    "cache_read_input_tokens": 30,
    "cache_creation_input_tokens": 15,
    "output_tokens": 9,
    "output_tokens_details": {"thinking_tokens": 3},
    "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 15},
    "server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0},
    "service_tier": "priority",
}


@pytest.mark.parametrize(
    "whole",
    [
        message(*EVERYTHING, stop_reason="tool_use", usage=USAGE, container={"id": "c", "expires_at": "x"}),
        message(text("Searching."), SEARCH[0], stop_reason="pause_turn", usage=USAGE),
        message(text("a"), stop_reason="stop_sequence", stop_sequence="##", usage=USAGE),
        message(text("a"), stop_reason="model_context_window_exceeded", usage=USAGE),
        message(stop_reason="refusal", stop_details={"type": "refusal", "category": "bio"}, usage=USAGE),
    ],
    ids=lambda whole: whole["stop_reason"],
)
def test_an_answer_loses_nothing(front, whole):
    front.answers(whole, streamed(whole))
    tools = [*TOOLS, {"type": "web_search_20250305", "name": "web_search"}]
    request = ASK | {"tools": tools, "stop_sequences": ["##"]}
    assert essence(front.post("/v1/messages", **request).json() | {"id": "msg_1"}) == essence(whole)
    with front.anthropic.beta.messages.stream(**request) as stream:
        assembled = stream.get_final_message().to_dict(mode="json", warnings=False)
    assert essence(assembled | {"id": "msg_1"}) == essence(whole)


def test_a_request_loses_nothing(front):
    document = {"type": "document", "title": "t", "context": "c", "citations": {"enabled": True}}
    asked = [
        PNG | CACHED,
        document | {"source": {"type": "text", "media_type": "text/plain", "data": "\ufeffé\r\n"}},
        document | {"source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}},
        document | {"source": {"type": "url", "url": "https://example.com/a.pdf"}},
        document | {"source": {"type": "content", "content": [text("a"), PNG]}},
        {"type": "search_result", "source": "s", "title": "t", "content": [text("a")]},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "toolu_1", "content": "7", "is_error": True} | CACHED,
        {
            "type": "tool_result",
            "tool_use_id": "toolu_2",
            "content": [{"type": "tool_reference", "tool_name": "g"}],
        },
    ]
    request = (
        ASK
        | {
            "system": [text("x-anthropic-billing-header: cc_version=1;"), text("A"), text("B") | CACHED],
            "messages": [
                {"role": "user", "content": asked},
                {"role": "assistant", "content": EVERYTHING},
                {"role": "user", "content": [*results, text("Go on.")]},
                {"role": "system", "content": "Hurry.", "output_config": {"effort": "low"}},
                {"role": "assistant", "content": [text("Searching."), SEARCH[0]]},
            ],
            "tools": [
                {"name": "f" * 100, "description": "d", "input_schema": SCHEMA, "strict": True} | CACHED,
                {"type": "web_search_20250305", "name": "web_search", "max_uses": 2},
                {"name": "g", "input_schema": SCHEMA, "defer_loading": True, "input_examples": [{"x": 1}]},
            ],
            "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
            "thinking": {"type": "enabled", "budget_tokens": 2000, "display": "summarized"},
            "output_config": {
                "effort": "max",
                "task_budget": {"total": 9},
                "format": {"type": "json_schema", "schema": SCHEMA},
            },
            "context_management": {"edits": []},
            "metadata": {"user_id": "u"},
            "stop_sequences": ["##"],
            "temperature": 0.5,
            "top_k": 3,
            "service_tier": "standard_only",
        }
        | CACHED
    )
    front.answers(message(text("{}")))
    response = front.post("/v1/messages", {"anthropic-beta": "a,b"}, **request)
    assert response.status_code == 200 and "x-gateway-ignored" not in response.headers
    assert essence(front.sent) == essence(request)
    assert (front.sent_headers["anthropic-beta"], front.sent_headers["anthropic-version"]) == (
        "a,b",
        "2023-06-01",
    )


@pytest.mark.parametrize("name", recorded("/v1/messages", "/v1/messages/count_tokens"))
def test_a_recorded_request_arrives_as_it_was_sent(front, name):
    record = RECORDS[name]
    body = {k: v for k, v in record["body"].items() if k != "thread" and v not in (False, [])}
    front.answers(message(text("a"), stop_reason="max_tokens"))
    assert front.http.post(record["path"], json=body).status_code == 200
    sent, body = essence(front.sent), essence(body)
    for each in (sent, body):  # unmarked system blocks are joined
        if not any("cache_control" in block for block in each.get("system", ())):
            each["system"] = "\n".join(block["text"] for block in each.get("system", ()))
    assert sent == body


@pytest.mark.parametrize("name", recorded("/v1/responses", "/v1/chat/completions"))
def test_any_protocol_becomes_a_valid_request(front, name):
    record = RECORDS[name]
    front.answers(message(text("a"), stop_reason="end_turn" if "compaction" in name else "max_tokens"))
    response = front.http.post(record["path"], json=record["body"] | {"background": None})
    if "compaction-item" in name:
        assert response.status_code == 400 and "another server" in response.text
    else:
        assert response.status_code == 200, response.text
        validate("anthropic", "CreateMessageParams", front.sent)


def test_results_directly_follow_their_calls(front):
    def call(id):
        return {"type": "function_call", "call_id": id, "name": "f", "arguments": ""}

    def output(id, output):
        return {"type": "function_call_output", "call_id": id, "output": output}

    front.answers(message(text("ok")))
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    items = [
        {"role": "developer", "content": "B"},
        *HI,
        *(call("a"), call("functions.f:0"), {"role": "assistant", "content": "Wait."}),
        *({"role": "user", "content": "Well?"}, output("a", ""), output("functions.f:0", [image])),
        {"role": "developer", "content": "C"},
        call("cut") | {"status": "incomplete"},
    ]
    front.post("/v1/responses", model="m", instructions="A", input=items)
    odd = front.sent["messages"][1]["content"][2]["id"]
    results = [{"tool_use_id": "a"}, {"tool_use_id": odd, "content": [PNG]}]
    assert front.sent["system"] == [text("A"), text("B")]
    assert front.sent["messages"] == [
        *HI,
        {"role": "assistant", "content": [text("Wait."), use("a"), use(odd)]},
        {
            "role": "user",
            "content": [*({"type": "tool_result"} | r for r in results), text("Well?"), text("C")],
        },
    ]
    validate("anthropic", "CreateMessageParams", front.sent)


def test_signatures_return_through_a_responses_client(front):
    said = [*EVERYTHING[1:4], use("toolu_1", x=1)]
    front.answers(stream=streamed(message(*said, stop_reason="tool_use", usage=USAGE)))
    request = {"model": "m", "store": False, "tools": [{"type": "function", "name": "f"}]}
    first = front.post("/v1/responses", **request, input="hi").json()
    assert (first["usage"]["input_tokens"], first["usage"]["input_tokens_details"]["cached_tokens"]) == (
        50,
        30,
    )
    result = {"type": "function_call_output", "call_id": "toolu_1", "output": "7"}
    front.post("/v1/responses", **request, input=[*HI, *first["output"], result])
    assert front.sent["messages"][1]["content"] == said


def test_a_citation_spans_its_block_in_other_protocols(front):
    front.answers(stream=streamed(message(*EVERYTHING[6:8])))
    said = front.post("/v1/chat/completions", model="m", messages=HI).json()["choices"][0]["message"]
    [cited] = [annotation["url_citation"] for annotation in said["annotations"]]
    assert said["content"][cited["start_index"] : cited["end_index"]] == "it rains"


def test_namespaced_and_custom_tools_are_flattened_and_restored(front):
    members = [
        {"type": "custom", "name": "patch"},
        {"type": "function", "name": "f", "parameters": SCHEMA, "strict": True},
    ]
    tools = [{"type": "namespace", "name": "ns", "tools": members}]
    whole = message(use("a", "ns__patch", input="+ x"), use("b", "ns__f", x=1), stop_reason="tool_use")
    for answer in ({"whole": whole}, {"stream": streamed(whole)}):
        front.answers(**answer)
        patch, call = front.post("/v1/responses", model="m", input="hi", tools=tools).json()["output"]
        assert (patch["type"], patch["namespace"], patch["name"], patch["input"]) == (
            "custom_tool_call",
            "ns",
            "patch",
            "+ x",
        )
        assert (call["namespace"], call["name"], json.loads(call["arguments"])) == ("ns", "f", {"x": 1})
    assert front.sent["tools"][1] == {"name": "ns__f", "input_schema": SCHEMA, "strict": True}
    front.post(
        "/v1/responses",
        model="m",
        input=[*HI, patch],
        tools=tools,
        tool_choice={"type": "custom", "name": "patch"},
    )
    assert front.sent["messages"][1]["content"] == [use("a", "ns__patch", input="+ x")]
    assert front.sent["tool_choice"] == {"type": "tool", "name": "ns__patch"}


def test_interleaved_calls_come_out_whole(front):
    pieces = [(0, '{"x":'), (1, '{"y":'), (0, "1}"), (1, "2}")]
    events = [start(0, use("a")), start(1, use(""))]
    events += [delta(index, "input_json_delta", partial_json=piece) for index, piece in pieces]
    front.answers(stream=[*events, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}])
    answer = front.post("/v1/messages", **ASK, tools=TOOLS).json()
    assert [block["input"] for block in answer["content"]] == [{"x": 1}, {"y": 2}]
    assert answer["stop_reason"] == "tool_use" and answer["content"][1]["id"]


def test_a_call_that_the_cap_cut_is_incomplete(front):
    front.answers(stream=streamed(message(use("a"), stop_reason="max_tokens")))
    answer = front.post(
        "/v1/responses", model="m", input="hi", tools=[{"type": "function", "name": "f"}]
    ).json()
    assert (answer["status"], answer["output"][0]["status"]) == ("incomplete", "incomplete")


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ([], 502, "ended before"),
        ([{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}], 529, "Busy"),
        ([delta(0, "input_json_delta", partial_json="{")], 502, "cannot be read"),
        ([delta(0, "text_delta", text=7)], 502, "upstream"),
    ],
)
def test_a_broken_stream_never_succeeds(front, ending, status, words):
    front.answers(stream=[*streamed(message(text("Hel")))[:-3], *ending])
    response = front.post("/v1/messages", **ASK)
    assert response.status_code == status and words in response.json()["error"]["message"]
    assert words in front.events("/v1/messages", **ASK)[-1]["error"]["message"]


def test_an_error_before_any_content_is_an_http_error(front):
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "No"}}
    front.answers(stream=[streamed(message())[0], error])
    assert front.post("/v1/messages", **ASK, stream=True).status_code == 400


def test_counting(front):
    response = front.post("/v1/responses/input_tokens", model="m", input="hi", instructions="A")
    assert response.json()["input_tokens"] == 42 and "x-gateway-estimated" not in response.headers
    assert front.sent == {"model": "m", "system": "A", "messages": HI}


def test_unsigned_reasoning_goes_only_to_a_server_that_reads_it():
    turn = Turn(input=[user_message("hi"), Reasoning("Hm"), Message("assistant", [Text("a")])])

    def said(dialect):
        return json.loads(client.request(turn, dialect).body)["messages"][1]["content"]

    assert said(Dialect()) == [{"type": "thinking", "thinking": "Hm", "signature": ""}, text("a")]
    assert said(Dialect(reasoning_fields=())) == "a"
