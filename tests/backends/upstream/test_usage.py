"""Usage is the upstream's own, or is marked as an estimate."""

import pytest

from gateway.backends.upstream.call import Call
from tests.backends.upstream.clients import Client, tool_for
from tests.backends.upstream.scripted import (
    DONE,
    DROP,
    HANG,
    anthropic_saying,
    chunk,
    failing,
    frame,
    plain,
    saying,
    stream,
    usage,
)
from tests.support import eventually, iter_events

TEXT = "one two three four"
STRICT = {"type": "object", "properties": {}, "additionalProperties": False}
UNCOUNTED = {
    "generic": stream(chunk(content=TEXT), chunk("stop"), DONE),
    "anthropic": plain({"content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn"}),
    "responses": plain({"output": [{"type": "message", "content": [{"text": TEXT}]}]}),
}


def usage_of(client, model, **more):
    """Input, output and the mark."""
    if client.protocol == "chat" and client.streams:
        more["stream_options"] = {"include_usage": True}
    answer = client.post(model, **more)
    events = iter_events(answer) if client.streams else [answer.json()]
    counts = [found for event in events if (found := event.get("response", event).get("usage"))][-1]
    names = ("prompt", "completion") if client.protocol == "chat" else ("input", "output")
    return *(counts[f"{name}_tokens"] for name in names), counts.get("estimated")


def test_the_upstreams_own_has_no_mark(client, upstream):
    assert usage_of(client, "generic") == (5, 2, None)


@pytest.mark.parametrize("model", UNCOUNTED)
def test_an_upstream_that_reports_none(client, upstream, model):
    upstream.will(UNCOUNTED[model])
    read, written, estimated = usage_of(client, model)
    assert read > 0 and 4 <= written <= 8 and estimated is True


@pytest.mark.parametrize(("protocol", "field"), [("chat", "stop"), ("messages", "stop_sequences")])
def test_a_cut_at_a_stop_sequence(gateway, upstream, protocol, field):
    upstream.will(stream(chunk(content=TEXT), HANG))
    read, written, estimated = usage_of(Client(gateway, protocol, True), "openai", **{field: ["three"]})
    assert read > 0 and written > 0 and estimated is True


def test_a_cut_in_a_plain_answer_keeps_the_upstreams_own(gateway, upstream):
    upstream.will(saying(TEXT))
    assert usage_of(Client(gateway, "chat", False), "generic", stop="three") == (5, 2, None)


def test_a_detail_that_is_no_count_is_left_out(client, upstream):
    counted = usage(prompt_tokens_details={"cached_tokens": True})
    upstream.will(stream(chunk(content=TEXT), chunk("stop"), counted, DONE))
    assert usage_of(client, "generic") == (5, 2, None)


def test_embeddings_and_images_without_usage(gateway, upstream):
    upstream.will(plain({"data": [{"embedding": [1.0]}, {"embedding": [1.0], "index": 1}]}))
    counts = gateway.post("/v1/embeddings", model="generic", input=[[1, 2], [3]]).json()["usage"]
    assert counts == {"prompt_tokens": 3, "total_tokens": 3, "estimated": True}
    upstream.will(plain({"data": [{"b64_json": "aGk="}]}))
    assert "usage" not in gateway.post("/v1/images/generations", model="generic", prompt="a cat").json()


@pytest.mark.parametrize("details", [7, "x", [1]])
def test_usage_that_cannot_be_read_is_the_upstreams_fault(gateway, upstream, details):
    response = {"output": [], "usage": {"input_tokens": 1, "input_tokens_details": details}}
    upstream.will(stream(frame({"type": "response.completed", "response": response})))
    assert Client(gateway, "chat", False).post("responses").status_code == 502


def test_so_is_a_vector_beyond_float32(gateway, upstream):
    upstream.will(plain({"data": [{"embedding": [1e39]}]}))
    assert (
        gateway.post("/v1/embeddings", model="generic", input="a", encoding_format="base64").status_code
        == 502
    )


def test_embeddings_and_images_are_in_the_metrics(gateway, upstream):
    def added(*series):
        return [now.get(name, 0) - before.get(name, 0) for name in series]

    def scrape():
        rows = [line.rpartition(" ") for line in gateway.http.get("/metrics").text.splitlines()]
        return {name: float(value) for name, _, value in rows if name.startswith("gateway_")}

    before = scrape()
    upstream.will(
        plain({"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 3}}),
        plain({"data": [{"b64_json": "aGk="}], "usage": {"input_tokens": 4, "output_tokens": 9}}),
        plain({"error": {"message": "no"}}, 400),
    )
    gateway.post("/v1/embeddings", model="vllm", input="hi", user="u")
    for _ in range(2):
        gateway.post("/v1/images/generations", model="vllm", prompt="a cat", stream=True)
    now = scrape()
    assert added(
        'gateway_input_tokens_total{kind="upstream",model="vllm"}',
        'gateway_output_tokens_total{kind="upstream",model="vllm"}',
        'gateway_ignored_fields_total{field="user",model="vllm"}',
        'gateway_runs_total{model="vllm",protocol="embeddings",status="completed"}',
        'gateway_runs_total{model="vllm",protocol="images",status="completed"}',
        'gateway_runs_total{model="vllm",protocol="images",status="failed"}',
        'gateway_active_runs{model="vllm"}',
    ) == [7, 9, 1, 1, 1, 1, 0]


def stored_usage(server, response_id):
    def ended():
        return server.http.get(f"/v1/responses/{response_id}").json().get("status") == "cancelled"

    eventually(ended)
    return server.openai.responses.retrieve(response_id).usage


@pytest.mark.parametrize("tools", [[], [tool_for("responses", "f", strict=True, schema=STRICT)]])
@pytest.mark.parametrize("steps", [[], [chunk(content=TEXT)]], ids=["before output", "after output"])
def test_what_was_consumed_counts_when_the_request_is_cancelled(gateway, upstream, steps, tools, monkeypatch):
    reads, feed = [], Call._feed  # no client can see output that is held
    monkeypatch.setattr(Call, "_feed", lambda call, read: reads.append(feed(call, read)))
    upstream.will(stream(*steps, HANG))
    response = gateway.openai.responses.create(
        model="generic", input="hi " * 50, tools=tools, background=True
    )
    eventually(lambda: reads if steps else upstream.requests)
    gateway.openai.responses.cancel(response.id)
    counts = stored_usage(gateway, response.id)
    assert counts.input_tokens >= 50 and bool(counts.output_tokens) == bool(steps) and counts.estimated


def test_a_client_that_leaves_keeps_the_input_that_anthropic_reported(gateway, upstream):
    upstream.will(stream(*anthropic_saying(TEXT, cache_read_input_tokens=30).steps[:3], HANG))
    with gateway.openai.responses.create(model="anthropic", input="hi", stream=True) as events:
        response_id = next(events).response.id
        next(event for event in events if event.type == "response.output_text.delta")
    counts = stored_usage(gateway, response_id)
    assert (counts.input_tokens, counts.input_tokens_details.cached_tokens) == (35, 30)
    assert 4 <= counts.output_tokens <= 8


def test_an_attempt_counts_if_it_broke_off_and_not_if_it_was_refused(app, serve, scripted):
    broken = stream(*anthropic_saying('{"a": 1, ').steps[:3], DROP)
    app.upstream("m", scripted(failing(503), broken, anthropic_saying("{}")).url, profile="anthropic")
    client = Client(serve(app), "chat", False)
    read, written, estimated = usage_of(client, "m", response_format={"type": "json_object"})
    assert read == 10 and written > 2 and estimated


def test_rejected_attempts_count_when_the_next_is_refused(app, serve, scripted):
    first, spare = scripted(saying("prose"), failing(500)), scripted(saying("{}"))
    app.upstream("m", first.url, fallbacks=[spare.url])
    client = Client(serve(app), "chat", False)
    assert usage_of(client, "m", response_format={"type": "json_object"}) == (10, 4, None)
