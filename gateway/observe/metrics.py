"""Prometheus metrics. Every label's values come from the operator or from our own tables."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from http import HTTPMethod
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    generate_latest,
    multiprocess,
    values,
)

from gateway.core.backend import Load
from gateway.core.observer import Observer, RequestInfo, RunInfo
from gateway.fields.table import SECTIONS
from gateway.runtime.registry import ModelRegistry

PUBLISH_SECONDS = 1

_SIMULATED_PREFIX = "simulated_server_"
_METHODS = frozenset({*HTTPMethod.__members__, "WEBSOCKET"})
_WAITS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0)
_GAPS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.25, 0.5, 1.0, 2.5)


class Family(Struct, frozen=True):
    type: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    merge: Literal["livesum", "livemin"] = "livesum"  # a gauge's, over processes


FAMILIES = {
    "requests": Family("counter", "Requests that have ended.", ("method", "route", "status")),
    "request_duration_seconds": Family("histogram", "Time to the last byte.", ("route",), _WAITS),
    "open_streams": Family("gauge", "Event streams and WebSockets that are open."),
    "runs": Family("counter", "Runs that have ended.", ("model", "protocol", "status")),
    "active_runs": Family("gauge", "Runs under way.", ("model",)),
    "time_to_first_token_seconds": Family("histogram", "Time to a run's first output.", ("model",), _WAITS),
    "time_between_tokens_seconds": Family("histogram", "A run's mean time per token.", ("model",), _GAPS),
    "input_tokens": Family("counter", "Input tokens, cached ones included.", ("model", "kind")),
    "cached_tokens": Family("counter", "Input tokens read from a cache.", ("model", "kind")),
    "output_tokens": Family("counter", "Output tokens, reasoning included.", ("model", "kind")),
    "ignored_fields": Family("counter", "Request fields that were openly ignored.", ("model", "field")),
    "upstream_healthy": Family("gauge", "1 if the server is in use.", ("model", "upstream"), merge="livemin"),
    "upstream_in_flight": Family("gauge", "Requests open to the server.", ("model", "upstream")),
    "store_healthy": Family("gauge", "1 if the store answers within two seconds.", merge="livemin"),
    "recoveries": Family("counter", "Runs taken over from a dead replica.", ("outcome",)),
}

# Kept only where there is a simulator, and served in other servers' names by `observe/simulated.py`.
SIMULATED = {
    "waiting": Family("gauge", "Answers that wait for their first token."),
    "running": Family("gauge", "Answers under way."),
    "held_tokens": Family("gauge", "Tokens of the answers under way, and of their prompts."),
    "input_tokens": Family("counter", "Prompt tokens read."),
    "output_tokens": Family("counter", "Tokens generated."),
    "answers": Family("counter", "Requests answered."),
    "first_token_seconds": Family("histogram", "Time to an answer's first output.", (), _WAITS),
    "between_tokens_seconds": Family("histogram", "An answer's mean time per token.", (), _GAPS),
    "answer_seconds": Family("histogram", "Time to an answer's end.", (), _WAITS),
}


class Metrics(Observer):
    """With a folder, the processes that share it report their totals together."""

    def __init__(self, models: ModelRegistry, folder: str | None = None) -> None:
        self._models = models
        self._folder = folder
        self._registry = CollectorRegistry()
        if folder:
            _share_values_in(folder)
        self._families = {
            name: _metric(f"gateway_{name}", each, self._registry) for name, each in FAMILIES.items()
        }
        self.started_at = time.monotonic()
        self._series: Callable[..., Any] = cache(self._find_series)
        self._publisher: asyncio.Task[None] | None = None
        self._upstreams: dict[tuple[str, str], tuple[bool, int]] = {}
        for outcome in ("resumed", "ended"):
            self._series("recoveries", outcome)

    def request_started(self, info: RequestInfo) -> None:
        if info.method == "WEBSOCKET":
            self.stream_started(info)

    def stream_started(self, info: RequestInfo) -> None:
        if "counted" not in info.notes:
            info.notes["counted"] = True
            self._series("open_streams").inc()

    def request_ended(self, info: RequestInfo) -> None:
        if "counted" in info.notes:
            self._series("open_streams").dec()
        method = info.method if info.method in _METHODS else "other"
        self._series("requests", method, info.route, info.status).inc()
        self._series("request_duration_seconds", info.route).observe(time.monotonic() - info.started)

    def run_started(self, run: RunInfo) -> None:
        self._series("active_runs", run.backend).inc()

    def run_ended(self, run: RunInfo) -> None:
        series, model, outcome, usage = self._series, run.backend, run.outcome, run.outcome.usage
        series("active_runs", model).dec()
        series("runs", model, run.work.protocol, outcome.status).inc()
        series("input_tokens", model, run.kind).inc(max(0, usage.input_tokens))
        series("output_tokens", model, run.kind).inc(max(0, usage.output_tokens))
        if usage.cached_tokens > 0:
            series("cached_tokens", model, run.kind).inc(usage.cached_tokens)
        for field in run.answer.named("ignored"):
            series("ignored_fields", model, field if field in _known_fields() else "other").inc()
        if not (run.first_event and run.last_event):
            return
        series("time_to_first_token_seconds", model).observe(run.first_event - run.started)
        gaps = (usage.output_tokens or run.deltas) / len(outcome.answers) - 1
        # An answer that came whole shows no pace.
        gap = (run.last_event - run.first_event) / gaps if run.deltas > 1 and gaps > 0 else None
        if gap is not None:
            series("time_between_tokens_seconds", model).observe(gap)
        if run.kind == "simulator" and outcome.status in ("completed", "incomplete"):
            simulated = self._simulated
            simulated["answers"].inc()
            simulated["first_token_seconds"].observe(run.first_event - run.started)
            simulated["answer_seconds"].observe(run.last_event - run.started)
            if gap is not None:
                simulated["between_tokens_seconds"].observe(gap)

    def recovered(self, resumed: bool) -> None:
        self._series("recoveries", "resumed" if resumed else "ended").inc()

    def store_checked(self, is_reachable: bool) -> None:
        self._series("store_healthy").set(is_reachable)

    async def start(self) -> None:
        if self._folder:
            self._publisher = asyncio.create_task(self._publish_forever())

    async def close(self) -> None:
        if self._publisher:
            self._publisher.cancel()

    def render(self) -> bytes:
        self._publish_health()
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """What `prometheus_client` asks of a collector."""
        return self._collected("gateway_")

    def simulated(self) -> dict[str, Metric]:
        """The families of `SIMULATED`."""
        self._publish_load()
        return {
            each.name.removeprefix(_SIMULATED_PREFIX): each for each in self._collected(_SIMULATED_PREFIX)
        }

    @cached_property
    def _simulated(self) -> dict[str, Any]:
        return {
            name: _metric(_SIMULATED_PREFIX + name, each, self._registry) for name, each in SIMULATED.items()
        }

    def _publish_load(self) -> None:
        if loads := [load for backend in self._models.backends() if (load := backend.take_load())]:
            for name in Load.__struct_fields__:
                series, total = self._simulated[name], sum(getattr(load, name) for load in loads)
                (series.inc if SIMULATED[name].type == "counter" else series.set)(total)

    def _collected(self, prefix: str) -> Iterator[Metric]:
        for metric in _read_folder(self._folder) if self._folder else self._registry.collect():
            if metric.name.startswith(prefix):  # the folder also has the app's own
                metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
                yield metric

    def _find_series(self, name: str, *labels: object) -> Any:
        return self._families[name].labels(*labels) if labels else self._families[name]

    def _publish_health(self) -> None:
        # A series cannot be taken out of the shared folder, so a server that a reload removed is shown idle.
        self._upstreams = dict.fromkeys(self._upstreams, (True, 0))
        for entry in self._models.entries.values():
            for label, healthy, in_flight in entry.backend.health():
                self._upstreams[entry.name, label] = (healthy, in_flight)
        for labels, (healthy, in_flight) in self._upstreams.items():
            self._series("upstream_healthy", *labels).set(healthy)
            self._series("upstream_in_flight", *labels).set(in_flight)

    async def _publish_forever(self) -> None:
        """For the scrapes that other workers answer."""
        while True:
            self._publish_health()
            self._publish_load()
            await asyncio.sleep(PUBLISH_SECONDS)


def _metric(name: str, family: Family, registry: CollectorRegistry) -> Counter | Gauge | Histogram:
    common = (name, family.help, family.labels)
    if family.type == "counter":
        return Counter(*common, registry=registry)
    if family.type == "gauge":
        return Gauge(*common, registry=registry, multiprocess_mode=family.merge)
    return Histogram(*common, registry=registry, buckets=family.buckets)


@cache
def _share_values_in(folder: str) -> None:
    """The library reads its variable when it is imported, which the app may have done already."""
    Path(folder).mkdir(0o700, parents=True, exist_ok=True)
    multiprocess.mark_process_dead(os.getpid(), folder)  # type: ignore[no-untyped-call]  # pids are reused
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


def _read_folder(folder: str) -> Iterable[Metric]:
    for file in Path(folder).glob("gauge_live*.db"):
        pid = int(file.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except OSError:
            file.unlink(missing_ok=True)  # a dead process's gauges go, and its counts stay
    metrics: Iterable[Metric] = multiprocess.MultiProcessCollector(None, folder).collect()  # type: ignore[no-untyped-call]
    return metrics


@cache
def _known_fields() -> frozenset[str]:
    rows = [row for section in SECTIONS.values() for row in section]
    spellings = {spelling for row in rows for spellings in row.wire.values() for spelling in spellings}
    return frozenset({*spellings, *(row.name for row in rows), "tools.web_search"})
