"""The report's numbers, against NumPy's."""

import json

import msgspec
import numpy as np
import pytest

from gateway.core.turn import Turn
from gateway.observe.recorder.measures import histogram
from gateway.observe.recorder.recorder import Recorder
from gateway.observe.recorder.summary import summary_of
from gateway.tokens import BUILTIN


def expected_quantiles(values):
    return {
        "min": values.min(),
        "max": values.max(),
        "mean": values.mean(),
        "stdev": values.std(ddof=1) if len(values) > 1 else 0,
        **{f"p{p}": np.percentile(values, p) for p in (50, 90, 95, 99)},
    }


@pytest.mark.parametrize("seed", range(40))
def test_length_statistics(tmp_path, seed):
    random = np.random.default_rng(seed)
    values = random.lognormal(random.uniform(1, 9), random.choice([0, 0.1, 2]), [1, 2, 7, 500][seed % 4])
    values = values.astype(int)
    path = tmp_path / "requests.jsonl"
    rows = [{"endpoint": "/e", "isl": v, "requested_osl": v, "min_tokens": v} for v in values.tolist()]
    path.write_text("\n".join(map(json.dumps, rows)))

    found = msgspec.to_builtins(summary_of(str(path)).per_endpoint["/e"])

    assert found["requested_osl"] == found["isl"]
    assert found["isl"].pop("unique_values") == len(np.unique(values))
    bins = found["isl"].pop("histogram")
    assert found["min_tokens"] == found["isl"] == pytest.approx(expected_quantiles(values))
    if bins.get("ends_in_outliers"):
        assert bins["bin_edges"].pop() == values.max()
        usual = values[values <= bins["bin_edges"][-1]]
        assert 0 < bins["counts"].pop() == len(values) - len(usual) <= max(len(values) // 20, 1)
        values = usual
    span = np.ptp(values)
    count = int(np.clip(np.ceil(span / 100), 10, 50)) if span else 1
    assert bins["bin_edges"] == pytest.approx(np.linspace(values.min(), values.max(), count + 1))
    assert bins["counts"] == np.histogram(values, bins["bin_edges"])[0].tolist()


def test_one_huge_prompt_leaves_the_others_their_bins():
    usual = dict.fromkeys(range(100, 200), 1)
    with_huge = histogram(usual | {1_000_000: 1})
    assert with_huge.counts == [*histogram(usual).counts, 1] == [10] * 10 + [1]
    assert with_huge.bin_edges == [*histogram(usual).bin_edges, 1_000_000]


def test_a_second_group_of_lengths_is_not_taken_for_outliers():
    assert histogram({10: 80, 1_000_000: 20}).counts == [80] + [0] * 48 + [20]


@pytest.mark.parametrize("seed", range(3))
async def test_vocabulary_statistics(tmp_path, seed):
    size = BUILTIN.vocab_size
    ids = np.random.default_rng(seed).zipf(1.3, 5000) % size * 7919 % size
    path = str(tmp_path / "requests.jsonl")
    recorder = Recorder(path, "builtin")
    await recorder.start()
    for prompt in np.split(ids, 50):
        await recorder.asked("cmpl-1", [Turn(protocol="completions", prompt=prompt.tolist())])
    await recorder.close()

    found = summary_of(path).per_endpoint["/v1/completions"].vocab_distribution

    unique, counts = np.unique(ids, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:10]
    shares = counts / counts.sum()
    shape = np.histogram(ids, 80, (0, size))[0]
    assert found.frequencies == dict(zip(unique, counts, strict=True))
    assert (found.vocab_size, found.unique_ids, found.total_tokens) == (size, len(unique), 5000)
    assert [(t.id, t.count) for t in found.top_tokens] == list(zip(unique[top], counts[top], strict=True))
    assert found.coverage_pct == np.round(100 * len(unique) / size, 4)
    assert found.top_10_concentration_pct == np.round(100 * shares[top].sum(), 4)
    assert found.entropy_bits == np.round(-(shares * np.log2(shares)).sum(), 4)
    assert found.max_entropy_bits == np.round(np.log2(size), 4)
    assert found.shape_80 == shape.tolist()
    assert msgspec.to_builtins(found.shape_80_stats) == pytest.approx(expected_quantiles(shape))
