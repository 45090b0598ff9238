"""The simulator's load in vLLM's, SGLang's and DCGM's metrics."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway import Gateway
from tests.support import eventually

LONG = {"model": "m", "prompt": "one two", "max_tokens": 50_000, "ignore_eos": True, "stream": True}


def samples(client, path):
    families = text_string_to_metric_families(client.get(path).raise_for_status().text)
    return [sample for family in families for sample in family.samples]


def values(client, path):
    return {sample.name: sample.value for sample in samples(client, path)}


def test_the_metrics_follow_the_load(app, serve):
    app.simulator("m", ttft_ms=0, itl_ms=5, dcgm_window_sec=0.1)
    app.simulator("slow", ttft_ms=60_000)
    http = serve(app).http
    idle = values(http, "/dcgm1/metrics")
    assert (idle["DCGM_FI_DEV_GPU_UTIL"], idle["DCGM_FI_DEV_POWER_USAGE"]) == (0, 70)
    with http.stream("POST", "/completions", json=LONG):
        busy = values(http, "/vllm/metrics")
        assert (busy["vllm:num_requests_running"], busy["vllm:prompt_tokens_total"]) == (1, 2)
        assert busy["vllm:kv_cache_usage_perc"] > 0
        eventually(lambda: values(http, "/dcgm2/metrics")["DCGM_FI_DEV_GPU_UTIL"] > 50)
        eventually(lambda: values(http, "/sglang/metrics")["sglang:gen_throughput"] > 50)
    eventually(lambda: values(http, "/dcgm1/metrics")["DCGM_FI_DEV_GPU_UTIL"] == 0)
    after = values(http, "/sglang/metrics")
    assert after["sglang:num_running_reqs"] == after["sglang:num_used_tokens"] == 0
    assert after["sglang:generation_tokens_total"] > busy["vllm:generation_tokens_total"]
    energy = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION_total"  # the parser adds the suffix
    assert values(http, "/dcgm1/metrics")[energy] > idle[energy]
    assert "simulated" not in http.get("/metrics").text


def test_the_gpu_flags(app, serve):
    gpus = {"dcgm_gpu_name": "a100", "dcgm_num_gpus": 3, "dcgm_hostname": 'a"b', "dcgm_seed": 1}
    app.simulator("m", dcgm_auto_load=False, dcgm_initial_load=0.5, **gpus)
    http = serve(app).http
    found = [each for n in (1, 2) for each in samples(http, f"/dcgm{n}/metrics") if "GPU_UTIL" in each.name]
    assert len({each.labels["UUID"] for each in found}) == 6
    assert {(each.labels["Hostname"], each.labels["modelName"][:11]) for each in found} == {
        ('a"b', "NVIDIA A100")
    }
    assert all(49 <= each.value <= 51 for each in found)


def test_only_a_simulator_serves_them_and_only_to_its_operator(serve):
    server = serve(Gateway(store="memory", drain=0, api_key="k"))
    for path in ("/vllm/metrics", "/sglang/metrics", "/dcgm1/metrics"):
        assert server.http.get(path).status_code == 401
        assert "Only a simulator" in server.with_key("k").http.get(path).text


@pytest.mark.slow
def test_workers_report_their_totals_together(spawn):
    server = spawn("--workers", 2, "--fast")
    with httpx.Client(base_url=server.url, headers={"connection": "close"}, trust_env=False) as http:
        for _ in range(20):
            http.post("/completions", json=LONG | {"max_tokens": 5, "stream": False})
        names = ("generation_tokens_total", "request_success_total", "e2e_request_latency_seconds_count")

        def totals():
            found = values(http, "/vllm/metrics")
            return tuple(found[f"vllm:{name}"] for name in names)

        eventually(lambda: {totals() for _ in range(10)} == {(100, 20, 20)})
