"""The simulators' load in the metrics of vLLM, SGLang and NVIDIA's DCGM exporter."""

from collections import deque
from collections.abc import Iterable, Mapping
from random import Random
from time import monotonic
from uuid import NAMESPACE_OID, uuid5

from msgspec import Struct
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from gateway.config.simulator import SimulatorOptions

CACHE_TOKENS_PER_SEQUENCE = 4096  # the cache holds this many for each place in the batch
PROMPT_TOKEN_COST = 0.1  # to a GPU, against a generated token
NOISE = 0.02
IDLE_POWER = 0.1  # of the greatest

# Each server's names for the families in `observe.metrics.SIMULATED`, and for those worked out here.
_VLLM = {
    "running": "num_requests_running",
    "waiting": "num_requests_waiting",
    "cache_usage": "kv_cache_usage_perc",
    "input_tokens": "prompt_tokens",
    "output_tokens": "generation_tokens",
    "answers": "request_success",
    "first_token_seconds": "time_to_first_token_seconds",
    "between_tokens_seconds": "request_time_per_output_token_seconds",
    "answer_seconds": "e2e_request_latency_seconds",
}
_SGLANG = _VLLM | {
    "running": "num_running_reqs",
    "waiting": "num_queue_reqs",
    "held_tokens": "num_used_tokens",
    "cache_usage": "token_usage",
    "throughput": "gen_throughput",
    "answers": "num_requests",
    "between_tokens_seconds": "inter_token_latency_seconds",
}


class GPUModel(Struct, frozen=True):
    name: str
    memory_mib: int
    watts: int
    clock_mhz: int


_GPUS = {
    "rtx6000": GPUModel("NVIDIA RTX 6000 Ada Generation", 48 * 1024, 300, 2505),
    "a100": GPUModel("NVIDIA A100-SXM4-40GB", 40 * 1024, 400, 1410),
    "h100": GPUModel("NVIDIA H100 PCIe", 80 * 1024, 350, 1755),
    "h100-sxm": GPUModel("NVIDIA H100 80GB HBM3", 80 * 1024, 700, 1980),
    "h200": GPUModel("NVIDIA H200", 141 * 1024, 700, 1980),
    "b200": GPUModel("NVIDIA B200", 180 * 1024, 1000, 1965),
    "gb200": GPUModel("NVIDIA GB200", 186 * 1024, 1200, 2062),
}


class _Totals(Struct):
    at: float
    input_tokens: float = 0
    output_tokens: float = 0


class SimulatedServer:
    """Rates are taken between scrapes, so that nothing is spent while nobody looks."""

    def __init__(self, model: str, options: SimulatorOptions, started_at: float) -> None:
        self._model = model
        self._options = options
        self._gpu = _GPUS[options.dcgm_gpu_name]
        self._noise = Random(options.random_seed if options.dcgm_seed is None else options.dcgm_seed)
        self._earlier = deque([_Totals(started_at)])
        self._peak = float(options.dcgm_min_throughput)
        self._families: dict[str, Metric] = {}
        self._load = self._cache_usage = self._joules = 0.0

    def sample(self, families: Mapping[str, Metric]) -> None:
        options, earlier = self._options, self._earlier
        now = _Totals(monotonic(), _value(families, "input_tokens"), _value(families, "output_tokens"))
        while len(earlier) > 1 and earlier[1].at <= now.at - options.dcgm_window_sec:
            earlier.popleft()
        then = earlier[0]
        seconds = max(now.at - then.at, options.dcgm_window_sec)
        throughput = (now.output_tokens - then.output_tokens) / seconds
        work = throughput + PROMPT_TOKEN_COST * (now.input_tokens - then.input_tokens) / seconds
        self._peak = max(self._peak, work)
        self._load = work / self._peak if options.dcgm_auto_load else options.dcgm_initial_load
        self._joules += self._watts(self._load) * (now.at - earlier[-1].at)
        earlier.append(now)
        capacity = options.scheduler_max_batch_size * CACHE_TOKENS_PER_SEQUENCE
        self._cache_usage = min(_value(families, "held_tokens") / capacity, 1)
        self._families = {
            **families,
            "throughput": GaugeMetricFamily("throughput", "Output tokens a second.", throughput),
            "cache_usage": GaugeMetricFamily("cache_usage", "The cache's share in use.", self._cache_usage),
        }

    def vllm(self) -> bytes:
        return self._renamed("vllm:", _VLLM)

    def sglang(self) -> bytes:
        return self._renamed("sglang:", _SGLANG)

    def dcgm(self, node: int) -> bytes:
        host, families = self._options.dcgm_hostname, {}
        for index in range(self._options.dcgm_num_gpus):
            labels = {
                "gpu": str(index),
                "UUID": f"GPU-{uuid5(NAMESPACE_OID, f'{host} {node} {index}')}",
                "pci_bus_id": f"00000000:{0x10 * node + index:02X}:00.0",
                "device": f"nvidia{index}",
                "modelName": self._gpu.name,
                "Hostname": host,
            }
            for name, (meaning, value) in self._readings().items():
                if name not in families:
                    kind = CounterMetricFamily if "TOTAL_ENERGY" in name else GaugeMetricFamily
                    families[name] = kind(f"DCGM_FI_{name}", meaning)
                families[name].add_sample(f"DCGM_FI_{name}", labels, round(value, 3))
        # The library gives a counter's type line a suffix, which DCGM's counters do not have.
        return _rendered(families.values()).replace(b"CONSUMPTION_total", b"CONSUMPTION")

    def _readings(self) -> dict[str, tuple[str, float]]:
        gpu, load = self._gpu, min(self._load * self._noise.uniform(1 - NOISE, 1 + NOISE), 1)
        used = round(gpu.memory_mib * (0.5 + 0.4 * self._cache_usage))  # the weights, and the cache
        return {
            "DEV_GPU_UTIL": ("GPU utilization, in percent.", round(100 * load)),
            "PROF_SM_ACTIVE": ("The share of cycles in which a multiprocessor has work.", 0.9 * load),
            "DEV_MEM_COPY_UTIL": ("Memory utilization, in percent.", round(70 * load)),
            "DEV_POWER_USAGE": ("Power draw, in watts.", self._watts(load)),
            "DEV_POWER_MGMT_LIMIT": ("The power limit, in watts.", gpu.watts),
            "DEV_TOTAL_ENERGY_CONSUMPTION": ("Energy since the start, in mJ.", round(1000 * self._joules)),
            "DEV_GPU_TEMP": ("GPU temperature, in °C.", round(35 + 40 * load)),
            "DEV_MEMORY_TEMP": ("Memory temperature, in °C.", round(40 + 40 * load)),
            "DEV_SM_CLOCK": (
                "The multiprocessors' clock, in MHz.",
                round(gpu.clock_mhz * (0.3 + 0.7 * load)),
            ),
            "DEV_FB_USED": ("Memory in use, in MiB.", used),
            "DEV_FB_FREE": ("Free memory, in MiB.", gpu.memory_mib - used),
            "DEV_FB_TOTAL": ("All memory, in MiB.", gpu.memory_mib),
            "DEV_XID_ERRORS": ("The last XID error. A simulated GPU has none.", 0),
            "DEV_POWER_VIOLATION": ("Time throttled for power, in ns. A simulated GPU never is.", 0),
        }

    def _watts(self, load: float) -> float:
        return self._gpu.watts * (IDLE_POWER + (1 - IDLE_POWER) * load)

    def _renamed(self, prefix: str, names: dict[str, str]) -> bytes:
        families = []
        for ours, theirs in names.items():
            if source := self._families.get(ours):
                families.append(family := Metric(prefix + theirs, source.documentation, source.type))
                for sample in source.samples:
                    name = family.name + sample.name.removeprefix(source.name)
                    family.add_sample(name, {"model_name": self._model, **sample.labels}, sample.value)
        return _rendered(families)


class _Collected(Struct):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _rendered(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Collected(families))


def _value(families: Mapping[str, Metric], name: str) -> float:
    return sum(sample.value for sample in families[name].samples) if name in families else 0
