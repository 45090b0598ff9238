"""Kinds of failure that translating servers are known for, each from the SDK to the upstream's socket."""

import json
import time

import pytest

from tests.backends.upstream.clients import (
    ERRORS,
    PATHS,
    PROTOCOLS,
    Client,
    Failed,
    body_for,
    result_for,
    tool_for,
)
from tests.backends.upstream.scripted import (
    DONE,
    DROP,
    HANG,
    Reply,
    anthropic_saying,
    anthropic_stream,
    call,
    chunk,
    failing,
    frame,
    plain,
    responses_saying,
    saying,
    stream,
    usage,
)
from tests.support import eventually

HI = {"role": "user", "content": "hi"}
CALLED = {"chat": "tool_calls", "responses": "completed", "messages": "tool_use"}
STOPPED = {"chat": "stop", "responses": "completed", "messages": "end_turn"}
PNG = {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}
SAYING = {"generic": saying, "anthropic": anthropic_saying, "responses": responses_saying}


def calling(*calls, finish="tool_calls"):
    return stream(*(chunk(tool_calls=[each]) for each in calls), chunk(finish), usage(), DONE)


def function_call(id):
    return {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}


def roles(upstream):
    return [message["role"] for message in upstream.sent["messages"]]


def answered(client, upstream, seen, model="generic", reply=None):
    """Send the first call's result, as an application would."""
    upstream.will(reply or saying())
    client.ask(model, [HI, *seen.replay, result_for(client.protocol, seen.calls[0][0], "7")], ["f"])
    return upstream.sent["messages"]


def test_calls_without_an_index(client, upstream):
    upstream.will(calling(call('{"x":1}', "f", id="a"), call('{"x":2}', "g", id="b")))
    assert client.ask(tools="fg").calls == [("a", "f", {"x": 1}), ("b", "g", {"x": 2})]


def test_one_index_two_ids(client, upstream):
    upstream.will(calling(call('{"x":1}', "f", id="a", index=0), call('{"x":2}', "f", id="b", index=0)))
    assert client.ask(tools="f").calls == [("a", "f", {"x": 1}), ("b", "f", {"x": 2})]


def test_a_call_without_an_id(client, upstream):
    upstream.will(calling(call('{"x":1}', "f", index=0)))
    seen = client.ask(tools="f")
    [(id, _, _)] = seen.calls
    assert id and id != client.ask(tools="f").calls[0][0]
    _, made, result = answered(client, upstream, seen)
    assert made["tool_calls"][0]["id"] == result["tool_call_id"] == id


def test_the_made_id_is_the_stored_one(gateway, upstream):
    upstream.will(calling(call("{}", "f", index=0)), saying())
    client = Client(gateway, "responses", True)
    seen = client.ask(tools="f")
    client.ask(history=[result_for("responses", seen.calls[0][0], "7")], previous_response_id=seen.raw.id)
    assert upstream.sent["messages"][1]["tool_calls"][0]["id"] == seen.calls[0][0]


INTERLEAVED = calling(
    call("", "f", id="a", index=0),
    call("", "g", id="b", index=1),
    *(call(piece, index=index % 2) for index, piece in enumerate(['{"x":', '{"y":', "1}", "2}"])),
)


def test_interleaved_calls(client, upstream):
    upstream.will(INTERLEAVED)
    assert client.ask(tools="fg").calls == [("a", "f", {"x": 1}), ("b", "g", {"y": 2})]


def test_messages_blocks_do_not_overlap(gateway, upstream):
    upstream.will(INTERLEAVED)
    events = gateway.events("/v1/messages", **body_for("messages", "generic", tools="fg"))
    indexes = [event["index"] for event in events if "index" in event]
    assert indexes == sorted(indexes) and set(indexes) == {0, 1}


def test_text_and_call_in_one_delta(client, upstream):
    both = chunk(content="Looking.", tool_calls=[call('{"x":1}', "f", id="a", index=0)])
    upstream.will(stream(both, chunk("tool_calls"), DONE))
    seen = client.ask(tools="f")
    assert (seen.text, seen.calls) == ("Looking.", [("a", "f", {"x": 1})])


@pytest.mark.parametrize("arguments", ["", None])
def test_empty_arguments(client, upstream, arguments):
    upstream.will(calling(call(arguments, "f", id="a", index=0)))
    seen = client.ask(tools="f")
    assert seen.calls == [("a", "f", {})]
    assert answered(client, upstream, seen)[1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_calls_that_end_in_stop(client, upstream):
    upstream.will(calling(call("{}", "f", id="a", index=0), finish="stop"))
    assert client.ask(tools="f").ending == CALLED[client.protocol]


def test_parallel_calls_stay_in_one_message(gateway, upstream):
    results = [result_for("responses", id, id) for id in "ab"]
    Client(gateway, "responses", False).ask(history=[HI, function_call("a"), function_call("b"), *results])
    assert roles(upstream) == ["user", "assistant", "tool", "tool"]
    assert [each["id"] for each in upstream.sent["messages"][1]["tool_calls"]] == ["a", "b"]


@pytest.mark.parametrize(("role", "at"), [("assistant", 1), ("user", 3)])
def test_something_between_a_call_and_its_result(gateway, upstream, role, at):
    history = [HI, function_call("a"), {"role": role, "content": "wait"}, result_for("responses", "a", "7")]
    Client(gateway, "responses", False).ask(history=history)
    assert roles(upstream) == ["user", "assistant", "tool", "user"][: max(3, at + 1)]
    assert upstream.sent["messages"][at]["content"] == "wait"


def tool_turn(**result):
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
    return [HI, used, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", **result}]}]


def test_an_image_in_a_tool_result(gateway, upstream):
    client = Client(gateway, "messages", False)
    history = tool_turn(content=[{"type": "text", "text": "shot"}, {"type": "image", "source": PNG}])
    client.ask(history=history)
    *_, result, shown = upstream.sent["messages"]
    assert "shot" in result["content"] and shown["role"] == "user"
    assert {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}} in shown[
        "content"
    ]
    assert client.post("blind", history).status_code == 400
    assert len(upstream.requests) == 1


def test_a_failed_tool_looks_failed(gateway, upstream):
    client = Client(gateway, "messages", False)
    upstream.will(saying(), anthropic_saying())
    client.ask(history=tool_turn(content="7", is_error=True))
    text = upstream.sent["messages"][-1]["content"]
    assert "7" in text and "error" in text.lower()
    client.ask("anthropic", tool_turn(content="7", is_error=True))
    assert upstream.sent["messages"][-1]["content"][0]["is_error"] is True


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize(("model", "role"), [("generic", "system"), ("openai", "developer")])
def test_the_developer_role(gateway, upstream, protocol, model, role):
    Client(gateway, protocol, False).ask(model, [{"role": "developer", "content": "Answer in Dutch"}, HI])
    assert upstream.sent["messages"] == [{"role": role, "content": "Answer in Dutch"}, HI]


def test_several_system_messages(gateway, upstream):
    history = [{"role": "developer", "content": "B"}, HI, {"role": "system", "content": "LATE"}]
    Client(gateway, "responses", False).ask(history=history, instructions="A")
    first, *rest = upstream.sent["messages"]
    assert first == {"role": "system", "content": "A\n\nB"}
    assert {message["role"] for message in rest} == {"user"} and "LATE" in json.dumps(rest)


def test_both_names_of_reasoning(client, upstream):
    for names in (["reasoning"], ["reasoning_content"], ["reasoning", "reasoning_content"]):
        upstream.will(stream(chunk(**dict.fromkeys(names, "hm")), chunk("stop", content="ok"), DONE))
        seen = client.ask()
        assert (seen.reasoning, seen.text) == ("hm", "ok")


@pytest.mark.parametrize(("model", "name"), [("ollama", "reasoning"), ("sglang", "reasoning_content")])
def test_reasoning_is_replayed(client, upstream, model, name):
    upstream.will(stream(chunk(reasoning="hm"), *calling(call("{}", "f", id="a", index=0)).steps))
    made = answered(client, upstream, client.ask(model, tools="f"), model)[1]
    assert made[name] == "hm" and made["tool_calls"]
    assert len({"reasoning", "reasoning_content"} & set(made)) == 1


@pytest.mark.parametrize("protocol", ["messages", "responses"])
@pytest.mark.parametrize("streams", [True, False])
def test_a_signature_without_text(gateway, upstream, protocol, streams):
    client = Client(gateway, protocol, streams)
    redacted = {"type": "redacted_thinking", "data": "r1"}
    thinking = [{"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "s1"}]
    used = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    upstream.will(anthropic_stream(thinking, [redacted], [used], stop="tool_use"))
    sent = answered(client, upstream, client.ask("anthropic", tools="f"), "anthropic", anthropic_saying())
    assert sent[1]["content"] == [{"type": "thinking", "thinking": "", "signature": "s1"}, redacted, used]


def test_a_cut_answer_is_not_completed(client, upstream):
    upstream.will(stream(chunk(content="Once"), chunk("length"), DONE))
    seen = client.ask(**{"max_output_tokens" if client.protocol == "responses" else "max_tokens": 16})
    endings = {"chat": "length", "responses": "incomplete", "messages": "max_tokens"}
    assert (seen.text, seen.ending) == ("Once", endings[client.protocol])
    if client.protocol == "responses":
        assert seen.raw.incomplete_details.reason == "max_output_tokens"
    assert upstream.sent["max_tokens"] == 16


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(
    ("model", "said", "sequence"),
    [
        ("vllm", {"stop_reason": "##"}, "##"),
        ("sglang", {"matched_stop": "##"}, "##"),
        ("sglang", {"matched_stop": 2}, None),
    ],
)
def test_the_stop_sequence_is_reported(gateway, upstream, streams, model, said, sequence):
    upstream.will(stream(chunk(content="a"), chunk("stop", said), DONE))
    seen = Client(gateway, "messages", streams).ask(model, stop_sequences=["##"])
    assert (seen.ending, seen.raw.stop_sequence) == ("stop_sequence" if sequence else "end_turn", sequence)
    assert upstream.sent["stop"] == ["##"]


def test_also_where_the_server_would_not_say(gateway, upstream):
    upstream.will(stream(chunk(content="a#"), chunk(content="#b"), HANG))
    seen = Client(gateway, "messages", False).ask("ollama", stop_sequences=["##"])
    assert (seen.text, seen.raw.stop_sequence) == ("a", "##")
    assert "stop" not in upstream.sent and upstream.sent["stream"]


def test_cached_tokens(client, upstream):
    from_chat = stream(
        chunk("stop", content="a"), usage(50, prompt_tokens_details={"cached_tokens": 30}), DONE
    )
    from_messages = anthropic_saying(cache_read_input_tokens=30, cache_creation_input_tokens=15)
    for model, reply in (("generic", from_chat), ("anthropic", from_messages)):
        upstream.will(reply)
        seen = client.ask(model)
        used = seen.raw.usage
        details = getattr(used, "prompt_tokens_details", None) or getattr(used, "input_tokens_details", None)
        cached = used.cache_read_input_tokens if client.protocol == "messages" else details.cached_tokens
        assert (seen.tokens, cached) == ((50, 2), 30)


def bytewise(data):
    return stream(*(step for index in range(len(data)) for step in (data[index : index + 1], 0)))


def test_a_split_character(client, upstream):
    upstream.will(bytewise(chunk("stop", content="é漢🙂") + DONE))
    assert client.ask().text == "é漢🙂"


def test_legal_sse_variants(client, upstream):
    data = b": ping\n\n:\n\n".join(saying("Hello").steps).replace(b"data: ", b"data:").replace(b"\n", b"\r\n")
    upstream.will(stream(*(step for piece in data.split(b"\n")[:-1] for step in (piece, 0.001, b"\n"))))
    seen = client.ask()
    assert (seen.text, seen.tokens) == ("Hello", (5, 2))


def test_unicode_line_separators(client, upstream):
    text = "a\u2028b\u2029c\u0085d"
    upstream.will(saying(text))
    assert client.ask().text == text
    if client.streams:
        assert set("\u2028\u2029\u0085").isdisjoint(client.post().text)


@pytest.mark.parametrize("end", [[], [DROP], [b": ping\n\n", 0.01] * 3000], ids=["end", "drop", "comments"])
def test_no_done(client, upstream, end, monkeypatch):
    monkeypatch.setattr("gateway.backends.upstream.call.USAGE_SECONDS", 0.05)
    upstream.will(stream(chunk(content="ok"), chunk("stop"), *end))
    seen = client.ask()
    assert (seen.text, seen.ending) == ("ok", STOPPED[client.protocol])


def assert_fails(client, words, model="generic"):
    with pytest.raises((*ERRORS, Failed), match=words) as caught:
        client.ask(model)
    if not client.streams:
        assert caught.value.status_code == 502


@pytest.mark.parametrize("end", [[], [DROP], [b'data: {"choi']], ids=["end", "drop", "mid-event"])
def test_a_dead_stream_is_a_failure(client, upstream, end):
    upstream.will(stream(chunk(content="Hel"), *end))
    assert_fails(client, "ended before it was finished")


@pytest.mark.parametrize("model", ["anthropic", "responses"])
def test_from_other_protocols(client, upstream, model):
    upstream.will(stream(*SAYING[model]().steps[:4]))
    assert_fails(client, "ended before it was finished", model)


def test_empty_choices(client, upstream):
    upstream.will(
        stream(frame({"choices": []}), chunk(content="ok"), chunk("stop"), 0.01, usage(11, 3), DONE)
    )
    seen = client.ask()
    assert (seen.text, seen.tokens) == ("ok", (11, 3))


@pytest.mark.parametrize(
    "error",
    [
        frame({"error": {"message": "engine died"}}),
        b'event: error\ndata: {"message":"engine died"}\n\n',
        b'error: {"message":"engine died"}\n\n',
    ],
    ids=["data", "event", "field"],
)
def test_an_error_inside_a_200(client, upstream, error):
    upstream.will(stream(chunk(content="Hel") + error + DONE))
    assert_fails(client, "engine died")


def test_the_stored_response_is_failed(gateway, upstream):
    upstream.will(stream(chunk(content="Hel") + frame({"error": {"message": "engine died"}}) + DONE))
    events = gateway.events("/v1/responses", model="generic", input="hi")
    stored = gateway.openai.responses.retrieve(events[0]["response"]["id"])
    assert (events[-1]["type"], stored.status, stored.output_text) == ("response.failed", "failed", "Hel")


def silent_until(ping, gateway, upstream, protocol, before, after):
    """A stream's text, where the upstream sends the steps `after` only once the client has heard the ping."""
    gate, release = upstream.gate()
    upstream.will(stream(*before, gate, *after))
    text = ""
    with gateway.http.stream(
        "POST", PATHS[protocol], json=body_for(protocol, "generic", stream=True)
    ) as response:
        for piece in response.iter_text():
            if ping in (text := text + piece):
                release()
    return text


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_silence_between_tokens(gateway, upstream, protocol):
    start, end = chunk(content="a"), [chunk("stop", content="b"), DONE]
    ping = "event: ping" if protocol == "messages" else "\n:"
    assert ping in silent_until(ping, gateway, upstream, protocol, [start], end)
    upstream.will(stream(start, 0.25, *end))
    assert Client(gateway, protocol, True).ask().text == "ab"


def test_silence_before_the_first_token(gateway, upstream, monkeypatch):
    monkeypatch.setattr("gateway.runtime.run.FIRST_EVENT_SECONDS", 0.05)
    text = silent_until("event: ping", gateway, upstream, "messages", [], saying().steps)
    assert text.index("message_start") < text.index("event: ping") < text.index("message_stop")


def leave_after_one_delta(gateway, upstream, path, body):
    with gateway.open_request(f"POST {path}", {**body, "stream": True}) as connection:
        heard = b""
        while b"Hel" not in heard:
            heard += connection.recv(65536) or pytest.fail(heard.decode())
    assert eventually(lambda: upstream.requests[-1].closed_at)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_client_leaves_mid_stream(gateway, upstream, protocol):
    upstream.will(stream(chunk(content="Hel"), HANG))
    leave_after_one_delta(gateway, upstream, PATHS[protocol], body_for(protocol, "generic"))


def test_on_completions(gateway, upstream):
    upstream.will(stream(frame({"choices": [{"index": 0, "text": "Hel"}]}), HANG))
    leave_after_one_delta(gateway, upstream, "/v1/completions", {"model": "generic", "prompt": "hi"})


@pytest.mark.slow
def test_a_thousand_times(gateway, upstream):
    upstream.will(stream(chunk(content="Hel"), HANG))
    for _ in range(1000):
        leave_after_one_delta(gateway, upstream, PATHS["chat"], body_for("chat", "generic"))
    upstream.will(saying())
    assert Client(gateway, "chat", True).ask().text == "ok"


@pytest.mark.parametrize("status", [None, 200], ids=["before headers", "after headers"])
def test_the_client_leaves_before_any_output(client, upstream, status):
    upstream.will(Reply([HANG], status))
    body = body_for(client.protocol, "blind", stream=client.streams)
    with client.server.open_request(f"POST {PATHS[client.protocol]}", body):
        eventually(lambda: upstream.requests)
    assert eventually(lambda: upstream.requests[0].closed_at)
    client.server.http.get("/health")
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"model": "generic", "input": "hi"}),
        ("/v1/images/generations", {"model": "generic", "prompt": "hi"}),
        ("/v1/responses/input_tokens", {"model": "vllm", "input": "hi"}),
    ],
)
def test_on_the_other_endpoints(gateway, upstream, path, body):
    upstream.will(Reply([HANG], None))
    with gateway.open_request(f"POST {path}", body):
        eventually(lambda: upstream.requests)
    assert eventually(lambda: upstream.requests[0].closed_at)


def test_a_long_retry_after_goes_to_the_client(client, upstream):
    upstream.will(failing(429, retry_after="7"))
    response = client.post("blind")
    assert (response.status_code, response.headers["retry-after"], len(upstream.requests)) == (429, "7", 1)


def test_a_short_one_is_waited_for(gateway, upstream):
    upstream.will(failing(429, retry_after="0.3"), saying())
    started = time.monotonic()
    assert Client(gateway, "chat", True).ask("blind").text == "ok"
    assert upstream.requests[1].at - started >= 0.3


def test_no_retry_after_output(gateway, upstream):
    upstream.will(stream(chunk(content="Hel"), DROP), saying())
    assert_fails(Client(gateway, "chat", True), "ended before", "blind")
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("model", SAYING)
def test_strict_and_its_schema_arrive(gateway, upstream, protocol, model):
    schema = {"type": "object", "properties": {"x": {"const": 1}}, "additionalProperties": False}
    schema["required"] = ["x"]
    upstream.will(SAYING[model]())
    Client(gateway, protocol, False).ask(model, tools=[tool_for(protocol, "f", schema, strict=True)])
    [tool] = upstream.sent["tools"]
    tool = tool.get("function", tool)
    assert (tool["strict"], tool.get("parameters") or tool["input_schema"]) == (True, schema)


@pytest.mark.parametrize("streams", [True, False])
def test_custom_and_namespaced_tools_are_bridged(gateway, upstream, streams):
    def call_both(request):
        patch, inner = (tool["function"] for tool in request.body["tools"])
        arguments = json.dumps(dict.fromkeys(patch["parameters"]["properties"], "*** a\nb"))
        return calling(call(arguments, patch["name"], id="a"), call("{}", inner["name"], id="b"))

    upstream.will(call_both)
    space = {"type": "namespace", "name": "ns", "description": "", "tools": [tool_for("responses", "f")]}
    seen = Client(gateway, "responses", streams).ask(tools=[{"type": "custom", "name": "patch"}, space])
    custom, inner = seen.raw.output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", "*** a\nb")
    assert (inner.namespace, inner.name) == ("ns", "f")


LONG = "word " * 9000
TRIMMED = {
    "choices": [{"index": 0, "message": {"content": "ok"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 4096, "completion_tokens": 1},
}


def test_a_known_window_refuses_before_the_call(client, upstream):
    response = client.post("small", LONG)
    assert (response.status_code, upstream.requests) == (400, [])
    assert (
        "prompt is too long" if client.protocol == "messages" else "context_length_exceeded"
    ) in response.text


@pytest.mark.parametrize("model", ["generic", "ollama"])
def test_usage_gives_the_trimming_away(client, upstream, model):
    upstream.will(plain(TRIMMED))
    with pytest.raises((*ERRORS, Failed), match="4096") as caught:
        client.ask(model, LONG)
    assert client.streams or caught.value.status_code == 400
    assert client.ask(model, "word " * 4000).text == "ok"


def test_unless_the_client_asks_for_truncation(gateway, upstream):
    upstream.will(plain(TRIMMED))
    assert Client(gateway, "responses", False).ask("small", LONG, truncation="auto").text == "ok"


def test_ollama_drops_whole_messages(client, upstream):
    little = {**TRIMMED, "usage": {"prompt_tokens": 2, "completion_tokens": 1}}
    upstream.will(plain(little), plain({**little, "system_fingerprint": "fp_ollama"}))
    history = [{"role": "user", "content": LONG}, {"role": "assistant", "content": "ok"}, HI]
    assert client.ask(history=history).text == "ok"  # such a count may be a stand-in
    with pytest.raises((*ERRORS, Failed), match="read only 2 of"):
        client.ask(history=history)


def test_thinking_that_a_template_drops_is_not_trimming(gateway, upstream):
    upstream.will(plain(TRIMMED))
    history = [HI, {"role": "assistant", "content": f"<think>{LONG}</think>ok"}, HI]
    assert Client(gateway, "chat", False).ask(history=history).text == "ok"
