import asyncio
import time

import pytest
from prometheus_client import REGISTRY
from websockets.sync.client import connect

from gateway import Gateway, GatewayError, Usage
from gateway.observe.metrics import FAMILIES
from tests.metrics import samples, total
from tests.support import ROOT, eventually, free_port


def test_requests_runs_and_tokens(app, serve):
    @app.agent("helper")
    async def helper(ctx):
        if await ctx.input_text() == "fail":
            raise GatewayError("no", status=502)
        yield "hi"
        yield Usage(7, 3, cached_tokens=2)

    server = serve(app)
    for text in ("a", "b"):
        id = server.post("/v1/responses", model="helper", input=text).json()["id"]
        server.http.get(f"/responses/{id}")
    server.post("/responses", model="helper", input="fail")
    server.post("/responses", model="nobody", input="a")
    assert total(server, "requests_total", route="/responses/{id}", status="200") == 2
    assert total(server, "requests_total", route="/responses", status="404") == 1
    assert total(server, "request_duration_seconds_bucket", route="/responses", le="+Inf") == 4
    assert total(server, "runs_total", model="helper", protocol="responses", status="completed") == 2
    assert total(server, "runs_total", status="failed") == 1
    assert [total(server, f"{k}_tokens_total") for k in ("cached", "output")] == [4, 6]
    assert total(server, "input_tokens_total", kind="agent") >= 14
    assert total(server, "time_between_tokens_seconds_count") == 0  # each answer came whole


def test_token_times_are_those_of_the_model(app, serve):
    app.simulator("fake", ttft_ms=60, itl_ms=12)
    server = serve(app)
    began = time.monotonic()
    events = server.events("/responses", model="fake", input="a", max_output_tokens=16)
    took, gaps = time.monotonic() - began, events[-1]["response"]["usage"]["output_tokens"] - 1
    first, between = (total(server, f"time_{n}_seconds_sum") for n in ("to_first_token", "between_tokens"))
    assert first >= 0.055 and between > 0
    assert 0.055 + 0.012 * gaps <= first + between * gaps <= took
    assert total(server, "time_to_first_token_seconds_bucket", le="0.05") == 0


def test_gauges_follow_a_stream_whose_client_leaves(app, serve):
    @app.agent("slow")
    async def slow(ctx):
        yield "a"
        await asyncio.sleep(60)

    server = serve(app)
    with server.http.stream("POST", "/responses", json={"model": "slow", "input": "a", "stream": True}):
        assert (total(server, "open_streams"), total(server, "active_runs")) == (1, 1)
    eventually(lambda: total(server, "open_streams") == total(server, "active_runs") == 0)
    assert total(server, "runs_total", status="cancelled") == 1


def test_a_websocket_is_an_open_stream(app, serve):
    server = serve(app)
    with connect(f"ws{server.url[4:]}/responses", proxy=None):
        assert total(server, "open_streams") == 1
    eventually(lambda: total(server, "open_streams") == 0)


def test_clients_cannot_multiply_series(app, serve):
    app.simulator("*", fast=True)
    server = serve(app)

    def series_after(numbers):
        for n in numbers:
            server.http.request(f"ODD{n}", f"/nowhere/{n}")
            server.http.get(f"/responses/resp_{n}")
            fields = {"service_tier": "flex", f"marker_{n}": 1}
            answer = server.post("/responses", model=f"model-{n}", input="a", **fields)
            assert f"marker_{n}" in answer.headers["x-gateway-ignored"]
        server.http.get("/metrics")
        return [line.rpartition(" ")[0] for line in server.http.get("/metrics").text.splitlines()]

    assert series_after([0]) == series_after(range(1, 5))
    assert total(server, "ignored_fields_total", field="service_tier") == 5
    assert total(server, "ignored_fields_total", field="other") == 5
    assert total(server, "requests_total", method="other", route="unknown") == 5


def test_gateways_in_one_process_keep_apart(serve):
    one, two = serve(Gateway(store="memory")), serve(Gateway(store="memory"))
    one.http.get("/health")
    assert [total(each, "requests_total", route="/health") for each in (one, two)] == [1, 0]
    assert not [family for family in REGISTRY.collect() if family.name.startswith("gateway")]


def test_upstream_health(app, serve):
    behind = Gateway(store="memory")
    behind.simulator("*", fast=True)
    alive, dead = serve(behind).url, f"http://127.0.0.1:{free_port()}"
    app.upstream("smol", [f"{dead}/v1", f"{alive}/v1"])
    server = serve(app)

    def one_is_down():
        assert server.post("/responses", model="smol", input="a").json()["status"] == "completed"
        return total(server, "upstream_healthy", model="smol") == 1

    eventually(one_is_down)
    [down] = [s for s in samples(server.http.get("/metrics").text, "upstream_healthy") if not s.value]
    assert down.labels == {"model": "smol", "upstream": "smol/1"}
    assert total(server, "upstream_in_flight") == 0


def test_processes_add_up_and_a_dead_ones_gauges_go(spawn, tmp_path):
    one, two = (spawn(ROOT / "tests/agents.py", "--metrics-dir", tmp_path / "metrics") for _ in range(2))
    for server in (one, two):
        server.post("/responses", model="echo", input="x")
        server.post("/responses", model="slow", input="1000", background=True)
    eventually(lambda: (total(one, "active_runs"), total(one, "runs_total")) == (2, 2))
    two.kill()
    assert (total(one, "active_runs"), total(one, "runs_total")) == (1, 2)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_manual_lists_each_metric(name):
    suffix = "_total" if FAMILIES[name].type == "counter" else ""
    row = f"| `gateway_{name}{suffix}` | {', '.join(FAMILIES[name].labels)} |".replace("|  |", "| |")
    assert row in (ROOT / "docs/operations.md").read_text()
