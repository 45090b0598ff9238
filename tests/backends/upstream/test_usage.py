"""Usage is the upstream's own, or is marked as an estimate."""

import pytest

from tests.backends.upstream.clients import Client
from tests.backends.upstream.scripted import DONE, HANG, chunk, frame, plain, saying, stream, usage
from tests.support import iter_events

TEXT = "one two three four"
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
