import pytest

from tests.agents import make_app
from tests.background import start_stream
from tests.support import SERVERS


@pytest.mark.parametrize("kind", SERVERS)
def test_body_of_undeclared_size_is_cut_off(serve, kind):
    server = serve(make_app(max_body_bytes=100_000, server=kind))
    assert server.http.post("/responses", content=(b" " * 50_000 for _ in range(100))).status_code == 413
    assert server.post("/responses", model="echo", input="x").status_code == 200


def test_slow_body(serve):
    server = serve(make_app(body_timeout=0.1))
    with server.connect() as connection:
        connection.sendall(b"POST /responses HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{")
        assert connection.recv(1000).startswith(b"HTTP/1.1 408")


def test_items(serve):
    answer = serve(make_app(max_items=2)).post(
        "/responses", model="echo", input=[{"role": "user", "content": "x"}] * 3
    )
    assert (answer.status_code, answer.json()["error"]["message"]) == (
        400,
        "The request has 3 items, and the limit is 2.",
    )


@pytest.mark.parametrize("delta", ["x" * 100, ""])
@pytest.mark.parametrize("stream", [False, True])
def test_endless_output(serve, delta, stream):
    app = make_app(max_output_chars=50_000)

    @app.agent("endless")
    async def endless(ctx):
        while True:
            yield delta

    answer = serve(app).post("/responses", model="endless", input="x", stream=stream)
    assert "limit of 50000 characters" in answer.text


def test_duration(serve):
    failed = serve(make_app(max_run_seconds=0.1)).post("/responses", model="slow", input="1000").json()
    assert "limit of 0.1 seconds" in failed["error"]["message"]


def test_concurrent_runs(serve):
    server = serve(make_app(max_runs=1))
    id, _ = start_stream(server, input="1000")
    refused = server.post("/responses", model="echo", input="x")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    server.http.post(f"/responses/{id}/cancel")
    assert server.post("/responses", model="echo", input="x").status_code == 200


def test_logprobs_count_as_output_and_a_client_that_asks_too_much_is_told(serve):
    app = make_app(max_output_chars=50_000)
    app.simulator("fake", fast=True)
    server, body = serve(app), {"model": "fake", "prompt": "x", "max_tokens": 1000, "ignore_eos": True}
    assert server.post("/completions", **body).status_code == 200
    refused = server.post("/completions", logprobs=20, **body)
    assert refused.status_code == 400 and "fewer tokens" in refused.text
