"""The report for a terminal."""

import math
from collections.abc import Iterator
from itertools import pairwise

from gateway.observe.logs import escape_controls
from gateway.observe.recorder.measures import BUCKETS, Distribution, Vocabulary
from gateway.observe.recorder.summary import DEFINITIONS, EndpointSummary, RecordSummary

_BAR = 20
_GLYPHS = " ▁▂▃▄▅▆▇█"


def render_text(summary: RecordSummary) -> str:
    lines = [f"Request distribution ({summary.total_requests} requests)", "─" * 46]
    lines += [f"  Note: {note}" for note in summary.notes]
    if summary.per_endpoint:
        lines += ["  Definitions", *(f"    {term}: {meaning}" for term, meaning in DEFINITIONS.items())]
    for name, endpoint in summary.per_endpoint.items():
        lines += ["", f"  {name}  n={endpoint.count}"]
        lines += [line and f"    {line}" for line in _endpoint(endpoint)]
    return "".join(escape_controls(line, one_line=True) + "\n" for line in lines)


def thousands(value: float) -> str:
    return f"{value:.0f}" if value < 1000 else f"{value / 1000:.0f}K"


def _endpoint(endpoint: EndpointSummary) -> Iterator[str]:
    lengths = {"ISL": endpoint.isl, "Requested OSL": endpoint.requested_osl}
    for label, stats in lengths.items():
        if stats is None:
            yield f"{label:<13}  n/a"
        else:
            yield (
                f"{label:<13}  mean {stats.mean:7.1f}   min {stats.min:5.0f}   max {stats.max:5.0f}"
                f"   p50 {stats.p50:5.0f}   p99 {stats.p99:5.0f}"
            )
    if endpoint.requested_osl:
        yield f"{'':<13}  {endpoint.requested_osl_count:,} of {endpoint.count:,} requests set an output cap"
    for label, stats in lengths.items():
        if stats:
            yield from ("", *_histogram(label, stats))
    if endpoint.vocab_distribution:
        yield from ("", *_vocabulary(endpoint.vocab_distribution))
    if tallies := list(_tallies(endpoint)):
        yield from ("", *tallies)


def _histogram(label: str, stats: Distribution) -> Iterator[str]:
    counts = stats.histogram.counts
    edges = [f"{edge:.0f}" for edge in stats.histogram.bin_edges]
    tallest = max(counts)
    edge_width, count_width = max(map(len, edges)), max(3, len(str(tallest)))
    yield f"{label} histogram ({len(counts)} bins, n={sum(counts)}, {stats.unique_values} unique)"
    for number, ((low, high), count) in enumerate(zip(pairwise(edges), counts, strict=True), 1):
        bar = ("█" * round(_BAR * count / tallest)).ljust(_BAR, "░")
        remark = " outliers" if stats.histogram.ends_in_outliers and number == len(counts) else ""
        yield f"  {low:>{edge_width}}- {high:>{edge_width}}  {count:>{count_width}} {bar}{remark}"


def _vocabulary(vocab: Vocabulary) -> Iterator[str]:
    yield (
        f"Vocab  used {vocab.unique_ids}/{vocab.vocab_size} ({vocab.coverage_pct:.1f}%)"
        f"  top-10 cover {vocab.top_10_concentration_pct:.0f}%"
        f"  entropy {vocab.entropy_bits:.1f}/{vocab.max_entropy_bits:.1f} bits"
    )
    yield "  top decoded tokens: " + ", ".join(f"{top.quoted} {top.count}" for top in vocab.top_tokens[:5])
    yield ""
    yield f"vocab shape  ({BUCKETS} buckets over id 0..{vocab.vocab_size - 1}, log-y)"
    stats = vocab.shape_80_stats
    yield (
        f"  bucket tokens mean {stats.mean:7.1f}   p50 {stats.p50:5.0f}   p90 {stats.p90:5.0f}"
        f"   p95 {stats.p95:5.0f}   p99 {stats.p99:5.0f}"
    )
    tallest = math.log1p(stats.max)
    yield "".join(_GLYPHS[math.ceil(8 * (math.log1p(count) / tallest))] for count in vocab.shape_80)
    *ticks, last = (thousands(vocab.vocab_size * quarter // 4) for quarter in range(5))
    yield "".join(tick.ljust(BUCKETS // 4) for tick in ticks)[: -len(last)] + last


def _tallies(endpoint: EndpointSummary) -> Iterator[str]:
    if floor := endpoint.min_tokens:
        yield f"min_tokens  mean {floor.mean:7.1f}   p50 {floor.p50:5.0f}   n={endpoint.min_tokens_count}"
    if endpoint.ignore_eos_count:
        yield f"ignore_eos=true: {endpoint.ignore_eos_count}"
    if efforts := endpoint.reasoning_effort_counts:
        yield "reasoning_effort: " + ", ".join(f"{effort} {count}" for effort, count in efforts.items())
