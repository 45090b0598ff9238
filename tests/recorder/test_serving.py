"""The recorder in a real server: each protocol's row, each kind of backend, workers, and the end."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient
from websockets.sync.client import connect

from gateway import Gateway
from gateway.observe.recorder.command import main
from gateway.observe.recorder.summary import summary_of
from tests.support import eventually

PROMPT = "one two red"
MESSAGES = [{"role": "user", "content": PROMPT}]
DEMANDS = {"min_tokens": 2, "ignore_eos": True}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "requests.jsonl"


@pytest.fixture
def app(path):
    app = Gateway(store="memory", drain=0, record_requests=str(path))
    app.simulator("fake", ttft_ms=0, itl_ms=0)

    @app.agent("echo")
    async def echo(ctx):
        return await ctx.input_text()

    @app.agent("relay")
    async def relay(ctx):
        async for part in ctx.generate("fake"):
            yield part

    return app


def rows(path, count):
    eventually(lambda: path.read_text().count("\n") == count)
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("endpoint", "body", "columns"),
    [
        (
            "/v1/responses",
            {"input": PROMPT, "max_output_tokens": 20, "reasoning": {"effort": "low"}, **DEMANDS},
            {"max_completion_tokens": 20, "requested_osl": 20, "reasoning_effort": "low", **DEMANDS},
        ),
        ("/v1/responses", {"input": MESSAGES, "reasoning_effort": "high"}, {"reasoning_effort": "high"}),
        ("/v1/responses", {"input": ["one", "two"]}, {}),
        (
            "/v1/chat/completions",
            {"messages": MESSAGES, "max_completion_tokens": 20, "reasoning_effort": "low", **DEMANDS},
            {"max_completion_tokens": 20, "requested_osl": 20, "reasoning_effort": "low", **DEMANDS},
        ),
        (
            "/v1/chat/completions",
            {"messages": MESSAGES, "max_tokens": 5, "n": 3},
            {"max_tokens": 5, "requested_osl": 5},
        ),
        ("/v1/completions", {"prompt": PROMPT}, {}),
        (
            "/v1/completions",
            {"prompt": [[1, 2], [3]], "max_tokens": 5},
            {"max_tokens": 5, "requested_osl": 5, "tokenization_mode": "prompt_token_ids"},
        ),
        ("/v1/messages", {"messages": MESSAGES, "max_tokens": 5}, {"max_tokens": 5, "requested_osl": 5}),
        ("/v1/embeddings", {"input": ["one two", "red"]}, {"stream": None, "ignore_eos": None}),
        ("/v1/images/generations", {"prompt": PROMPT}, {"ignore_eos": None}),
    ],
)
def test_each_protocols_row(app, serve, path, endpoint, body, columns):
    response = serve(app).post(endpoint.removeprefix("/v1"), model="fake", **body)
    assert response.status_code == 200, response.text
    answer = response.json()
    (row,) = rows(path, 1)
    assert row.pop("ts") > 0
    id = row.pop("request_id")
    if "id" in answer:
        assert id == answer["id"].replace("resp_", "resp-")
    assert answer["usage"].get("input_tokens", answer["usage"].get("prompt_tokens")) == 3
    unsent = ["requested_osl", "max_tokens", "max_completion_tokens", "min_tokens", "reasoning_effort"]
    assert row == {
        "endpoint": endpoint,
        "model": "fake",
        "isl": 3,
        **dict.fromkeys(unsent),
        "ignore_eos": False,
        "stream": False,
        "tokenization_mode": "tokenizer_call",
        **columns,
    }


@pytest.mark.parametrize("model", ["echo", "relay"])
def test_an_agents_request_is_one_row_with_the_fields_that_it_ignores(app, serve, path, model):
    serve(app).events("/v1/responses", model=model, input=PROMPT, reasoning={"effort": "low"})
    (row,) = rows(path, 1)
    assert (row["model"], row["isl"], row["stream"], row["reasoning_effort"]) == (model, 3, True, "low")


def test_a_request_to_an_upstream_is_recorded(app, serve, path):
    behind = Gateway(store="memory", drain=0)
    behind.simulator("far", ttft_ms=0, itl_ms=0)
    app.upstream("far", url=serve(behind).url + "/v1")
    serve(app).anthropic.messages.create(model="far", messages=MESSAGES, max_tokens=4)
    assert [(r["endpoint"], r["isl"], r["requested_osl"]) for r in rows(path, 1)] == [("/v1/messages", 3, 4)]


def test_stored_history_counts_for_a_model(app, serve, path):
    responses = serve(app).openai.responses
    first = responses.create(model="fake", input=PROMPT)
    second = responses.create(model="fake", input=PROMPT, previous_response_id=first.id)
    assert rows(path, 2)[1]["isl"] == second.usage.input_tokens > 6


def test_each_turn_on_a_websocket_has_a_row(app, serve, path):
    with connect(serve(app).url.replace("http", "ws") + "/v1/responses", proxy=None) as socket:
        for cap in (20, 30):
            ask = {"type": "response.create", "model": "fake", "input": PROMPT, "max_output_tokens": cap}
            socket.send(json.dumps(ask))
            while json.loads(socket.recv(10))["type"] not in ("response.completed", "response.incomplete"):
                pass
    assert [(row["isl"], row["requested_osl"]) for row in rows(path, 2)] == [(3, 20), (3, 30)]


def test_refusals_and_token_counts_have_no_row(app, serve, path):
    server = serve(app)
    assert server.post("/v1/responses", model="fake", input=5).status_code == 400
    assert server.post("/v1/responses/input_tokens", model="fake", input=PROMPT).status_code == 200
    server.post("/v1/responses", model="echo", input=PROMPT)
    assert rows(path, 1)[0]["model"] == "echo"


def test_a_test_client_with_a_loop_for_each_request(app, path):
    client = TestClient(app, "http://localhost", client=("127.0.0.1", 1))
    for _ in range(3):
        assert client.post("/v1/responses", json={"model": "fake", "input": PROMPT}).status_code == 200
    summary = summary_of(str(path))
    assert (summary.total_requests, summary.notes) == (3, [])


@pytest.mark.slow
def test_two_workers_share_the_file_and_one_summary_follows_injected_errors_included(spawn, path):
    server = spawn("--fast", "--workers", 2, "--error-rate", 50, "--record-requests", path)

    def ask(_):  # a new connection each time, so that both workers get some
        return server.post("/v1/responses", {"connection": "close"}, model="m", input=PROMPT, store=False)

    with ThreadPoolExecutor(8) as pool:
        assert {response.status_code for response in pool.map(ask, range(100))} == {200, 500}
    assert server.terminate() == 0
    assert len({row["request_id"] for row in rows(path, 100)}) == 100
    summary = json.loads(path.with_suffix(".jsonl.summary.json").read_text())
    assert summary["per_endpoint"]["/v1/responses"]["vocab_distribution"]["total_tokens"] == 300
    assert server.log.count("Request distribution (100 requests)") == 1


@pytest.mark.slow
def test_a_killed_server_leaves_every_finished_stream_to_report(spawn, path):
    server = spawn("--fast", "--record-requests", path)
    server.post("/v1/responses", model="m", input=PROMPT)
    eventually(path.with_suffix(".jsonl.tokens.json").exists)
    for _ in range(9):
        server.events("/v1/responses", model="m", input=PROMPT)
    server.kill()
    report = subprocess.check_output([sys.executable, "-m", "gateway", "report", path], encoding="utf-8")
    assert "Request distribution (10 requests)" in report
    assert '" two"' in report


def test_the_html_report_is_as_private_as_the_records(serve, tmp_path):
    app = Gateway(store="memory", record_requests=tmp_path / "rows.jsonl")
    app.simulator("m", fast=True)
    serve(app).post("/responses", model="m", input="secret")
    (page := tmp_path / "page.html").touch(0o644)
    assert main([str(tmp_path / "rows.jsonl"), "--html", str(page)]) == 0
    assert page.stat().st_mode & 0o777 == 0o600 and "<html" in page.read_text()
