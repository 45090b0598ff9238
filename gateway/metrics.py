"""Prometheus metrics. Every label's values come from the operator or from our own tables."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from http import HTTPMethod
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from gateway.core.observer import Observer, Report, Visit
from gateway.fields.table import SECTIONS
from gateway.runtime.models import Models
from gateway.tally import Name, Tally

if TYPE_CHECKING:
    from prometheus_client import Metric

PUBLISH_SECONDS = 1

_METHODS = frozenset({*HTTPMethod.__members__, "WEBSOCKET"})
_WAITS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0)
_GAPS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.25, 0.5, 1.0, 2.5)


class Family(Struct, frozen=True):
    type: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()  # a histogram's row is a count for each, one for the rest, and the sum
    merge: Callable[[tuple[float, ...]], float] = sum  # over processes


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
    "upstream_healthy": Family("gauge", "1 if the server is in use.", ("model", "upstream"), merge=min),
    "upstream_in_flight": Family("gauge", "Requests open to the server.", ("model", "upstream")),
    "recoveries": Family("counter", "Runs taken over from a dead replica.", ("outcome",)),
}


class _Places(dict[Name, int]):
    """Where each series is in the tally, by its family's name and its labels' values."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    def __missing__(self, name: Name) -> int:
        bounds = FAMILIES[name[0]].bounds
        place = self[name] = self._tally.place(name, len(bounds) + 2 if bounds else 1)
        return place


class Metrics(Observer):
    def __init__(self, models: Models, folder: str | None = None) -> None:
        self._models = models
        self._is_shared = bool(folder)
        self._tally = Tally(folder)
        self._numbers = self._tally.numbers
        self._at = _Places(self._tally)
        self._publisher: asyncio.Task[None] | None = None
        for name, start, _ in self._tally.rows.values():  # those of a process that has died
            if FAMILIES[name[0]].type == "gauge":
                self._numbers[start] = 0
        self._streams = self._at["open_streams",]
        self._recoveries = {True: self._at["recoveries", "resumed"], False: self._at["recoveries", "ended"]}

    def visit_started(self, visit: Visit) -> None:
        if visit.method == "WEBSOCKET":
            self.stream_started(visit)

    def stream_started(self, visit: Visit) -> None:
        if "counted" not in visit.notes:
            visit.notes["counted"] = True
            self._numbers[self._streams] += 1

    def visit_ended(self, visit: Visit) -> None:
        if "counted" in visit.notes:
            self._numbers[self._streams] -= 1
        method = visit.method if visit.method in _METHODS else "other"
        self._numbers[self._at["requests", method, visit.route, str(visit.status)]] += 1
        self._observe(("request_duration_seconds", visit.route), _WAITS, time.monotonic() - visit.started)

    def run_started(self, report: Report) -> None:
        self._numbers[self._at["active_runs", report.backend]] += 1

    def run_ended(self, report: Report) -> None:
        numbers, at, model, outcome = self._numbers, self._at, report.backend, report.outcome
        assert outcome
        usage = outcome.usage
        numbers[at["active_runs", model]] -= 1
        numbers[at["runs", model, report.turn.protocol, outcome.status]] += 1
        numbers[at["input_tokens", model, report.kind]] += usage.input_tokens
        numbers[at["output_tokens", model, report.kind]] += usage.output_tokens
        if usage.cached_tokens:
            numbers[at["cached_tokens", model, report.kind]] += usage.cached_tokens
        for field in report.ignored:
            numbers[at["ignored_fields", model, field if field in _known_fields() else "other"]] += 1
        if report.first_event and report.last_event:
            self._observe(("time_to_first_token_seconds", model), _WAITS, report.first_event - report.started)
            gaps = (usage.output_tokens or report.deltas) / len(outcome.answers) - 1
            if report.deltas > 1 and gaps > 0:  # an answer that came whole shows no pace
                pace = (report.last_event - report.first_event) / gaps
                self._observe(("time_between_tokens_seconds", model), _GAPS, pace)

    def recovered(self, resumed: bool) -> None:
        self._numbers[self._recoveries[resumed]] += 1

    async def start(self) -> None:
        if self._is_shared and self._publish_health():
            self._publisher = asyncio.create_task(self._publish_forever())

    async def close(self) -> None:
        if self._publisher:
            self._publisher.cancel()
        self._tally.close()

    def render(self) -> bytes:
        from prometheus_client import generate_latest

        self._publish_health()
        return generate_latest(self)

    def collect(self) -> Iterator["Metric"]:
        """What `prometheus_client` asks of a collector."""
        from prometheus_client import Metric

        series: dict[str, dict[Name, list[list[float]]]] = {name: {} for name in FAMILIES}
        for key, numbers, alive in self._tally.read():
            if alive or FAMILIES[key[0]].type != "gauge":
                series[key[0]].setdefault(key[1:], []).append(numbers)
        for name, family in FAMILIES.items():
            metric = Metric(f"gateway_{name}", family.help, family.type)
            for values, rows in sorted(series[name].items()):
                labels = dict(zip(family.labels, values, strict=True))
                merged = [family.merge(column) for column in zip(*rows, strict=True)]
                for suffix, more, value in _samples(family, merged):
                    metric.add_sample(metric.name + suffix, labels | more, value)
            yield metric

    def _observe(self, name: Name, bounds: tuple[float, ...], value: float) -> None:
        start = self._at[name]
        self._numbers[start + bisect_left(bounds, value)] += 1
        self._numbers[start + len(bounds) + 1] += value

    def _publish_health(self) -> bool:
        """Whether there is any to publish."""
        found = False
        for served in self._models.served.values():
            for label, healthy, in_flight in getattr(served.backend, "health", list)():
                self._numbers[self._at["upstream_healthy", served.name, label]] = float(healthy)
                self._numbers[self._at["upstream_in_flight", served.name, label]] = in_flight
                found = True
        return found

    async def _publish_forever(self) -> None:
        """For the scrapes that other workers answer."""
        while True:
            await asyncio.sleep(PUBLISH_SECONDS)
            self._publish_health()


def _samples(family: Family, numbers: list[float]) -> Iterator[tuple[str, dict[str, str], float]]:
    if family.type != "histogram":
        yield "_total" if family.type == "counter" else "", {}, numbers[0]
        return
    *counts, total = numbers
    for bound, count in zip([*map(str, family.bounds), "+Inf"], accumulate(counts), strict=True):
        yield "_bucket", {"le": bound}, count
    yield "_count", {}, sum(counts)
    yield "_sum", {}, total


@cache
def _known_fields() -> frozenset[str]:
    rows = [row for section in SECTIONS.values() for row in section]
    spellings = {spelling for row in rows for spellings in row.wire.values() for spelling in spellings}
    return frozenset({*spellings, *(row.name for row in rows), "tools.web_search"})
