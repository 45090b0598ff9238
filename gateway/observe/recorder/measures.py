"""The report's arithmetic, on counts of values. Field names are those of AIPerf's summary."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from msgspec import Struct, structs

from gateway.observe.recorder.counts import EndpointCounts, Frequencies, commonest

BUCKETS = 80
MIN_BINS, MAX_BINS, BIN_WIDTH = 10, 50, 100
OUTLIER_SHARE = 20  # at most one value in this many, or else just one, is set apart
OUTLIER_REACH = 4  # if it would leave the others less than a quarter of the axis


class Quantiles(Struct):
    min: float
    max: float
    mean: float
    stdev: float
    p50: float
    p90: float
    p95: float
    p99: float


class Histogram(Struct, omit_defaults=True):
    bin_edges: list[float]
    counts: list[int]
    ends_in_outliers: bool = False  # then its last bin is wider than the others


class Distribution(Quantiles):
    unique_values: int
    histogram: Histogram


class TopToken(Struct):
    id: int
    text: str
    count: int

    @property
    def quoted(self) -> str:
        """In quotes, so that spaces show."""
        return self.text if self.text == _label(self.id, None) else f'"{self.text}"'


class Vocabulary(Struct):
    vocab_size: int
    vocab_size_source: str
    unique_ids: int
    coverage_pct: float
    total_tokens: int
    top_10_concentration_pct: float
    entropy_bits: float
    max_entropy_bits: float
    top_tokens: list[TopToken]
    shape_80: list[int]
    shape_80_stats: Quantiles
    frequencies: Frequencies


def quantiles(counts: Mapping[int, int]) -> Quantiles:
    values = sorted(counts)
    ends = list(accumulate(counts[value] for value in values))
    n = ends[-1]

    def percentile(p: int) -> float:
        rank, hundredths = divmod(p * (n - 1), 100)
        low = values[bisect_right(ends, rank)]
        high = values[bisect_right(ends, min(rank + 1, n - 1))]
        return (low * (100 - hundredths) + high * hundredths) / 100

    # Whole numbers until the last division, so nothing cancels.
    total = sum(value * count for value, count in counts.items())
    squares = sum(value * value * count for value, count in counts.items())
    stdev = math.sqrt((n * squares - total * total) / (n * (n - 1))) if n > 1 else 0.0
    return Quantiles(
        float(values[0]), float(values[-1]), total / n, stdev, *map(percentile, (50, 90, 95, 99))
    )


def histogram(counts: Mapping[int, int]) -> Histogram:
    """Equal bins, and one more for the few values that would squeeze all others into the first of them."""
    fence = _outlier_fence(counts)
    usual = _equal_bins({value: count for value, count in counts.items() if value <= fence})
    if not (outliers := sum(counts.values()) - sum(usual.counts)):
        return usual
    return Histogram([*usual.bin_edges, float(max(counts))], [*usual.counts, outliers], ends_in_outliers=True)


def _outlier_fence(counts: Mapping[int, int]) -> int:
    values = sorted(counts)
    ends = list(accumulate(counts[value] for value in values))
    if (n := ends[-1]) < 5:  # too few to say what is usual
        return values[-1]
    low, high = values[0], values[bisect_right(ends, n - 1 - max(n // OUTLIER_SHARE, 1))]
    return max(low + OUTLIER_REACH * (high - low), 2 * high)


def _equal_bins(counts: Mapping[int, int]) -> Histogram:
    low = min(counts)
    span = max(counts) - low
    if not span:
        return Histogram([float(low)] * 2, [counts[low]])
    bins = min(max(MIN_BINS, math.ceil(span / BIN_WIDTH)), MAX_BINS)
    heights = [0] * bins
    for value, count in counts.items():
        heights[min((value - low) * bins // span, bins - 1)] += count
    return Histogram([low + span * i / bins for i in range(bins + 1)], heights)


def distribution(counts: Mapping[int, int]) -> Distribution:
    return Distribution(
        **structs.asdict(quantiles(counts)), unique_values=len(counts), histogram=histogram(counts)
    )


def vocabulary(counts: EndpointCounts, vocab_size: int) -> Vocabulary:
    frequencies = counts.frequencies
    total = sum(frequencies.values())
    size = max(vocab_size, max(frequencies) + 1)  # a client may send another tokenizer's ids
    shape = [0] * BUCKETS
    for id, count in frequencies.items():
        shape[BUCKETS * id // size] += count
    top = [TopToken(id, _label(id, counts.texts.get(id)), frequencies[id]) for id in commonest(frequencies)]
    return Vocabulary(
        vocab_size=size,
        vocab_size_source="tokenizer" if size == vocab_size else "observed",
        unique_ids=len(frequencies),
        coverage_pct=round(100 * len(frequencies) / size, 4),
        total_tokens=total,
        top_10_concentration_pct=round(100 * sum(token.count for token in top) / total, 4),
        entropy_bits=round(math.fsum(n / total * math.log2(total / n) for n in frequencies.values()), 4),
        max_entropy_bits=round(math.log2(size), 4),
        top_tokens=top,
        shape_80=shape,
        shape_80_stats=quantiles(Counter(shape)),
        frequencies=frequencies,
    )


def _label(id: int, text: str | None) -> str:
    """A token that holds part of a character decodes to U+FFFD, which would not tell it from others."""
    return text if text and text.isprintable() and "\ufffd" not in text else f"<id={id}>"
