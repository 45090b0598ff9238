"""The gateway in front of a Responses upstream."""

import json
import random

import pytest

from gateway.core.assembler import Assembler
from gateway.core.events import Usage
from gateway.core.outcome import Outcome
from gateway.core.turn import Turn
from gateway.models import responses as wire
from gateway.protocols.client import Dialect
from gateway.protocols.responses.client import reader
from gateway.protocols.responses.encoder import ResponsesEncoder
from gateway.protocols.responses.request import response_template
from tests.http.test_messages import random_events
from tests.protocols.canned import Canned
from tests.protocols.test_messages_client import HI, PNG, SCHEMA
from tests.recorded_clients import RECORDS, recorded
from tests.vendor import validate

ASK = {"model": "m", "input": "hi", "tools": [{"type": "function", "name": "f"}]}
USAGE = {
    "input_tokens": 50,
    "output_tokens": 9,
    "total_tokens": 59,
    "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 0, "image_tokens": 4},
    "output_tokens_details": {"reasoning_tokens": 3},
}


@pytest.fixture(scope="module")
def front():
    yield from Canned.serving(profile="openai", protocol="responses")


def response(*output, status="completed", **more):
    return {"id": "resp_up", "status": status, "output": list(output), "usage": USAGE, **more}


def said(text, annotations=(), **more):
    part = {"type": "output_text", "text": text, "annotations": list(annotations), "logprobs": []}
    return {"type": "message", "id": "msg_up", "role": "assistant", "content": [part], **more}


def call(id, arguments, **more):
    return {
        "type": "function_call",
        "id": f"fc_{id}",
        "call_id": id,
        "name": "f",
        "arguments": arguments,
        **more,
    }


def event(type, index, **fields):
    return {"type": f"response.{type}", "output_index": index, **fields}


def streamed(whole):
    """The events in which OpenAI would send this response."""
    events = [
        {"type": "response.created", "response": response(status="in_progress")},
        {"type": "news", "delta": "x"},
    ]
    for index, item in enumerate(whole["output"]):
        emptied = {name: type(item[name])() for name in ("content", "summary", "arguments") if name in item}
        events.append(event("output_item.added", index, item=item | emptied))
        for part in item["content"] if item["type"] == "message" else ():
            events += [event("output_text.delta", index, delta=letter) for letter in part["text"]]
            events += [
                event("output_text.annotation.added", index, annotation=a) for a in part["annotations"]
            ]
        for number, part in enumerate(item.get("summary", ())):
            events.append(
                event("reasoning_summary_text.delta", index, summary_index=number, delta=part["text"])
            )
        if item["type"] == "function_call":
            events += [
                event("function_call_arguments.delta", index, delta=each) for each in item["arguments"]
            ]
        events.append(event("output_item.done", index, item=item))
    return [*events, {"type": f"response.{whole['status']}", "response": whole}]


def essence(value):
    """Without ids, statuses and nulls, and with one form for a message's text."""
    if isinstance(value, list):
        return [essence(each) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {
        k: essence(v)
        for k, v in value.items()
        if k not in ("id", "status", "parsed_arguments") and v not in (None, [], "auto")
    }
    if "role" in fields and "content" in fields:
        fields.pop("type", None)
    for name in ("content", "output"):
        match fields.get(name):
            case [{"type": "input_text" | "output_text", "text": text, **rest}] if not rest:
                fields[name] = text
    return fields


SPAN = {"start_index": 0, "end_index": 2}
EVERYTHING = [
    {
        "type": "reasoning",
        "id": "rs_up",
        "summary": [{"type": "summary_text", "text": "One"}, {"type": "summary_text", "text": "Two"}],
        "encrypted_content": "e1",
    },
    {"type": "reasoning", "id": "rs_up2", "summary": [], "encrypted_content": "e2"},
    {
        "type": "web_search_call",
        "id": "ws_up",
        "status": "completed",
        "action": {"type": "search", "query": "q"},
    },
    said(
        "It rains é",
        [
            {"type": "url_citation", "url": "https://example.com", "title": "t", **SPAN},
            {"type": "file_citation", "file_id": "f", "filename": "n", "index": 1},
        ],
        phase="commentary",
    ),
    {"type": "custom_tool_call", "id": "ctc_up", "call_id": "c", "name": "patch", "input": "+ x"},
    call("a", '{"x": 1}', namespace="ns"),
]


@pytest.mark.parametrize("form", ["whole", "stream", "only the end"])
def test_an_answer_loses_nothing_and_returns_without_our_ids(front, form):
    whole = response(*EVERYTHING)
    events = streamed(whole)
    front.answers(whole if form == "whole" else None, events if form == "stream" else events[-1:])
    first = front.post("/v1/responses", **ASK | {"tools": [{"type": "web_search"}]}).json()
    assert essence(first["output"]) == essence(EVERYTHING) and first["usage"] == USAGE

    front.answers(response(said("ok")))
    results = [
        {"type": "custom_tool_call_output", "call_id": "c", "output": "done"},
        {"type": "function_call_output", "call_id": "a", "output": "1"},
    ]
    front.post("/v1/responses", model="m", previous_response_id=first["id"], input=results)
    assert front.sent["store"] is False and "previous_response_id" not in front.sent
    assert essence(front.sent["input"]) == essence([*HI, *EVERYTHING, *results])
    assert [item["id"] for item in front.sent["input"] if "id" in item] == ["ws_up"]


@pytest.mark.parametrize("name", [name for name in recorded("/v1/responses") if "trigger" not in name])
def test_a_recorded_request_arrives_as_it_was_sent(front, name):
    body = RECORDS[name]["body"] | {"background": None}
    front.answers(response(said("a"), status="incomplete"))
    assert front.post("/v1/responses", **body).status_code == 200
    if isinstance(body["input"], str):
        body["input"] = [{"role": "user", "content": body["input"]}]
    sent, body = essence(front.sent), essence(body)
    body["input"] = [i for i in body["input"] if i.get("type") != "reasoning" or "encrypted_content" in i]
    for field in (
        "input",
        "instructions",
        "tools",
        "text",
        "reasoning",
        "max_output_tokens",
        "prompt_cache_key",
    ):
        assert (sent.get(field) or None) == (body.get(field) or None), field


@pytest.mark.parametrize("name", recorded("/v1/messages", "/v1/chat/completions"))
def test_any_protocol_becomes_a_valid_request(front, name):
    record = RECORDS[name]
    front.answers(response(said("a"), status="incomplete"))
    answer = front.http.post(record["path"], json=record["body"] | {"thread": None})
    assert answer.status_code == 200, answer.text
    # The document requires an id of reasoning. The server does not, and would look one up.
    items = [item | {"id": "rs_1"} if item["type"] == "reasoning" else item for item in front.sent["input"]]
    validate("openai", "CreateResponse", front.sent | {"input": items})


def test_a_messages_client(front):
    front.answers(stream=streamed(response(EVERYTHING[0], call("a", ""))))
    tools = [{"name": "f", "input_schema": SCHEMA}]
    request = {"model": "m", "max_tokens": 99, "tools": tools, "output_config": {"effort": "high"}}
    first = front.post(
        "/v1/messages", **request, messages=HI, tool_choice={"type": "tool", "name": "f"}
    ).json()
    assert first["content"][0] == {
        "type": "thinking",
        "thinking": "One\n\nTwo",
        "signature": "gws:openai:responses:e1",
    }
    assert (first["content"][1]["input"], first["stop_reason"]) == ({}, "tool_use")
    assert (first["usage"]["input_tokens"], first["usage"]["cache_read_input_tokens"]) == (20, 30)
    assert front.sent["tool_choice"] == {"type": "function", "name": "f"}
    assert front.sent["tools"][0]["strict"] is False and front.sent["include"] == [
        "reasoning.encrypted_content"
    ]

    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [PNG]}
    turns = [{"role": "assistant", "content": first["content"]}, {"role": "user", "content": [result]}]
    front.post("/v1/messages", **request, messages=HI + turns)
    _, reasoning, made, output = front.sent["input"]
    assert (reasoning["encrypted_content"], made["arguments"]) == ("e1", "{}")
    assert [part.get("text") or part["image_url"] for part in output["output"]] == [
        "[tool error]",
        "data:image/png;base64,AAAA",
    ]


def test_interleaved_calls_without_indexes_come_out_whole(front):
    def piece(id, text):
        return {"type": "response.function_call_arguments.delta", "item_id": f"fc_{id}", "delta": text}

    events = [{"type": "response.output_item.added", "item": call(id, "")} for id in "ab"]
    events += [piece("a", '{"x":'), piece("b", '{"y":'), piece("a", "1"), piece("b", "2}")]
    whole = response(call("a", '{"x":1}'), call("b", '{"y":2}'))
    front.answers(stream=[*events, {"type": "response.completed", "response": whole}])
    assert essence(front.post("/v1/responses", **ASK).json()["output"]) == essence(whole["output"])


@pytest.mark.parametrize("reason", ["max_output_tokens", "content_filter"])
def test_a_cut_answer_is_incomplete(front, reason):
    cut = call("a", '{"x', status="incomplete")
    front.answers(
        stream=streamed(response(said("So"), cut, status="incomplete", incomplete_details={"reason": reason}))
    )
    last = front.events("/v1/responses", **ASK)[-1]
    assert (last["type"], last["response"]["incomplete_details"]["reason"]) == ("response.incomplete", reason)
    assert [item["status"] for item in last["response"]["output"]] == ["completed", "incomplete"]


def test_llama_cpp_names_a_call_by_its_call_id_and_hides_a_cut(front):
    item = {"type": "function_call", "call_id": "fc_1", "name": "f", "arguments": '{"x":1}'}
    front.answers(
        stream=[
            {"type": "response.output_item.added", "item": item | {"arguments": ""}},
            {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": '{"x":1}'},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response(item, usage=USAGE | {"output_tokens": 16})},
        ]
    )
    assert essence(front.post("/v1/responses", **ASK).json()["output"]) == [item]
    capped = front.post("/v1/responses", **ASK, max_output_tokens=16).json()
    assert capped["incomplete_details"] == {"reason": "max_output_tokens"}


def test_logprobs(front):
    logprobs = [{"token": "a", "logprob": -0.5, "bytes": [97], "top_logprobs": []}]
    front.answers(
        stream=[event("output_text.delta", 0, delta="a", logprobs=logprobs), streamed(response())[-1]]
    )
    answer = front.post("/v1/chat/completions", model="m", messages=HI, logprobs=True).json()
    assert answer["choices"][0]["logprobs"]["content"] == logprobs
    assert front.sent["include"] == ["message.output_text.logprobs"]


DIED = {"code": "server_error", "message": "engine died"}


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ([], 502, "ended before"),
        ([{"type": "error", **DIED}], 502, "engine died"),
        ([{"type": "error", "error": DIED}], 502, "engine died"),
        ([{"type": "response.failed", "response": response(error=DIED)}], 502, "engine died"),
        ([{"type": "response.failed", "response": response()}], 502, "failed"),
        (
            [{"type": "error", "code": "context_length_exceeded", "message": "Too long."}],
            400,
            "context length",
        ),
    ],
)
def test_a_broken_stream_never_succeeds(front, ending, status, words):
    front.answers(stream=[*streamed(response(said("Hel")))[:-2], *ending])
    answer = front.post("/v1/responses", **ASK)
    assert answer.status_code == status and words in answer.json()["error"]["message"]
    assert words in front.events("/v1/responses", **ASK)[-1]["response"]["error"]["message"]


def test_counting(front):
    answer = front.post("/v1/messages/count_tokens", model="m", system="A", messages=HI)
    assert answer.json()["input_tokens"] == 42
    assert front.sent == {"model": "m", "instructions": "A", "input": [{"type": "message", **HI[0]}]}


def test_reading_undoes_encoding():
    """For any events, the stream and the plain answer are read as the same items."""
    shell = response_template(wire.CreateResponse(), "resp_1", "m", 0)

    def folded(events, assembler):
        for each in events:
            assembler.feed(each)
        assembler.close()
        return assembler.answer

    def content(output):
        """Messages may be split between their parts."""
        items = [each for item in essence(output) for each in flat(item)]
        empty = (
            {"type": "reasoning"},
            {"type": "output_text", "text": ""},
            {"type": "refusal", "refusal": ""},
        )
        return [each for each in items if each not in empty]

    def flat(item):
        if "role" not in item:
            return [item]
        parts = item.get("content", [])
        return [{"type": "output_text", "text": parts}] if isinstance(parts, str) else parts

    for seed in range(300):
        frames, encoder = [], ResponsesEncoder(shell)
        encoder.begin(frames.append, Usage())
        answer = folded(random_events(random.Random(seed)), Assembler(listener=encoder))
        outcome = Outcome(
            "completed" if answer.finish.reason == "stop" else "incomplete", [answer], answer.usage, None, 1
        )
        body = encoder.body(outcome)
        plain, stream = (reader(Turn(protocol="responses"), Dialect()) for _ in range(2))
        plain.whole(body)
        for frame in [*frames, encoder.end(outcome)]:
            stream.feed(frame.partition(b"data: ")[2].strip())
        for each in (plain, stream):
            each.end()
            again = folded(each.events, Assembler())
            output = json.loads(encoder.body(Outcome("completed", [again])))["output"]
            assert content(output) == content(json.loads(body)["output"]), seed
            assert (again.usage, again.finish.reason) == (answer.usage, answer.finish.reason), seed
