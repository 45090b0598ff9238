"""The report as one HTML page, with no script and nothing to fetch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import pairwise

from gateway.observe.logs import escape_controls
from gateway.observe.recorder.measures import BUCKETS, Distribution, Quantiles, Vocabulary
from gateway.observe.recorder.summary import DEFINITIONS, EndpointSummary, RecordSummary
from gateway.observe.recorder.text import thousands


def render_page(summary: RecordSummary, name: str) -> str:
    style = files("gateway.observe.recorder").joinpath("page.css").read_text("utf-8")
    endpoints = list(enumerate(summary.per_endpoint.items()))
    links = "".join(
        f'<a href="#e{i}">{_text(route)} <b>{endpoint.count:,}</b></a>' for i, (route, endpoint) in endpoints
    )
    notes = "".join(f'<p class="note">{_text(note)}</p>' for note in summary.notes)
    sections = "\n".join(_section(f"e{i}", route, endpoint) for i, (route, endpoint) in endpoints)
    terms = "".join(f"<dt>{term}</dt><dd>{_text(meaning)}</dd>" for term, meaning in DEFINITIONS.items())
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Request distribution: {_text(name)}</title>
<style>{style}</style>
</head>
<body>
<header><h1>Request distribution</h1>
<p>{_requests(summary.total_requests)} in <code>{_text(name)}</code></p><nav>{links}</nav>{notes}</header>
<main>{sections}</main>
<footer><h2>Definitions</h2><dl>{terms}</dl></footer>
</body>
</html>
"""


def _text(words: str) -> str:
    return escape(escape_controls(words, one_line=True))


def _number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _requests(count: int) -> str:
    return "1 request" if count == 1 else f"{count:,} requests"


def _section(anchor: str, route: str, endpoint: EndpointSummary) -> str:
    facts = [_requests(endpoint.count), f"{endpoint.streamed_count:,} streamed"]
    if endpoint.requested_osl:
        facts.append(f"{endpoint.requested_osl_count:,} with an output cap")
    if endpoint.ignore_eos_count:
        facts.append(f"{endpoint.ignore_eos_count:,} with ignore_eos")
    if floor := endpoint.min_tokens:
        figures_of_floor = f"mean {_number(floor.mean)}, p50 {_number(floor.p50)}"
        facts.append(f"{endpoint.min_tokens_count:,} with min_tokens: {figures_of_floor}")
    if efforts := endpoint.reasoning_effort_counts:
        facts.append("reasoning effort: " + ", ".join(f"{name} {n:,}" for name, n in efforts.items()))
    figures = [
        _lengths("isl", "Input length (ISL)", endpoint.isl, endpoint.count),
        _lengths("osl", "Requested output length (OSL)", endpoint.requested_osl, endpoint.count),
    ]
    if vocab := endpoint.vocab_distribution:
        figures += [_top_tokens(vocab), _shape(vocab)]
    return (
        f'<section id="{anchor}"><h2>{_text(route)}</h2><p>{_text(" · ".join(facts))}</p>'
        f'<div class="figures">{"".join(figures)}</div></section>'
    )


def _figure(kind: str, title: str, unit: str, *parts: str) -> str:
    caption = f"<figcaption>{title} <small>{unit}</small></figcaption>"
    return f'<figure class="{kind}">{caption}{"".join(parts)}</figure>'


def _stats(values: Mapping[str, str]) -> str:
    cells = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in values.items())
    return f'<dl class="stats">{cells}</dl>'


def _quantiles(stats: Quantiles, *names: str) -> str:
    return _stats({name: _number(getattr(stats, name)) for name in names})


def _plot(bars: Iterable[tuple[float, str]], y_ticks: Iterable[tuple[float, str]], x: Sequence[str]) -> str:
    """Bars and grid lines are (height from 0 to 1, words). The labels in `x` are evenly spaced."""
    grid = "".join(f'<u style="bottom:{height:.1%}">{label}</u>' for height, label in y_ticks)
    columns = "".join(
        f'<span title="{words}">' + (f'<i style="height:{height:.1%}"></i>' if height else "") + "</span>"
        for height, words in bars
    )
    labels = "".join(f"<span>{label}</span>" for label in x)
    return f'<div class="plot">{grid}{columns}</div><div class="axis">{labels}</div>'


def _short(count: int) -> str:
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "K")):
        if count >= size:
            return f"{count / size:g}{suffix}"
    return str(count)


def _lengths(kind: str, title: str, stats: Distribution | None, requests: int) -> str:
    if stats is None:
        return _figure(kind, title, "", '<p class="none">No request has one.</p>')
    edges, counts = stats.histogram.bin_edges, stats.histogram.counts
    unit = "requests" if sum(counts) == requests else f"{sum(counts):,} of {requests:,} requests"
    outliers = ""
    if stats.histogram.ends_in_outliers:
        outliers = f"<p>Not drawn: {_requests(counts[-1])} of up to {_number(edges[-1])} tokens.</p>"
        edges, counts = edges[:-1], counts[:-1]
    tallest = max(counts)
    step = next(m * 10**e for e in range(20) for m in (1, 2, 5) if 4 * m * 10**e >= tallest)
    top = step * math.ceil(tallest / step)
    bars = [
        (count / top, f"{_number(low)} to {_number(high)} tokens: {_requests(count)}")
        for (low, high), count in zip(pairwise(edges), counts, strict=True)
    ]
    span = edges[-1] - stats.min
    ticks = [stats.min + span * i / 5 for i in range(6 if span else 1)]
    x = [_number(round(tick) if span >= 20 else tick) for tick in ticks]
    return _figure(
        kind,
        title,
        f"{unit} by tokens",
        _quantiles(stats, "mean", "stdev", "min", "p50", "p90", "p99", "max"),
        _plot(bars, [(n / top, _short(n)) for n in range(0, top + 1, step)], x),
        outliers,
    )


def _top_tokens(vocab: Vocabulary) -> str:
    rows = "".join(
        f'<tr><td><code title="id {token.id}">{_text(token.quoted)}</code></td>'
        f'<td><i style="width:{token.count / vocab.top_tokens[0].count:.1%}"></i></td>'
        f"<td>{token.count:,}</td></tr>"
        for token in vocab.top_tokens
    )
    headline = {
        "vocab used": f"{vocab.unique_ids:,} of {vocab.vocab_size:,} ({vocab.coverage_pct:.1f}%)",
        "top-10 cover": f"{vocab.top_10_concentration_pct:.1f}%",
        "entropy": f"{vocab.entropy_bits:.1f} of {vocab.max_entropy_bits:.1f} bits",
    }
    unit = f"of {vocab.total_tokens:,} prompt tokens"
    return _figure("vocab", "Top decoded tokens", unit, _stats(headline), f"<table>{rows}</table>")


def _shape(vocab: Vocabulary) -> str:
    decades = len(str(max(vocab.shape_80)))
    top = math.log1p(10**decades)
    starts = [math.ceil(vocab.vocab_size * bucket / BUCKETS) for bucket in range(BUCKETS + 1)]
    bars = [
        (math.log1p(count) / top, f"ids {start:,} to {end - 1:,}: {count:,} tokens")
        for (start, end), count in zip(pairwise(starts), vocab.shape_80, strict=True)
    ]
    y_ticks = [(math.log1p(n) / top, _short(n)) for n in (0, *(10**e for e in range(1, decades + 1)))]
    return _figure(
        "vocab",
        "Vocab shape",
        f"tokens in {BUCKETS} buckets of ids, log scale",
        _quantiles(vocab.shape_80_stats, "mean", "p50", "p90", "p95", "p99"),
        _plot(bars, y_ticks, [thousands(vocab.vocab_size * quarter // 4) for quarter in range(5)]),
    )
