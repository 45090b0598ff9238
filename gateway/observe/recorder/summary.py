"""A record file's summary: what the JSON, the printed report and the page all show."""

from pathlib import Path

import msgspec

from gateway.observe.recorder.counts import EndpointCounts, counts_path, read_counts
from gateway.observe.recorder.measures import (
    Distribution,
    Quantiles,
    Vocabulary,
    distribution,
    quantiles,
    vocabulary,
)
from gateway.observe.recorder.reader import Totals, read_records

DEFINITIONS = {
    "ISL": "input sequence length: the tokens of a request's prompt.",
    "Requested OSL": "the output cap, of the requests that set one. It is not the tokens that they got.",
    "Vocab used": "distinct token ids seen, out of the tokenizer's vocabulary.",
    "Top-10 cover": "the share of all prompt tokens that the ten commonest ids make up.",
    "Entropy": "how evenly tokens spread over ids, out of the most that the vocabulary allows.",
    "Top decoded tokens": "the commonest ids as text. A token is often less than a word.",
    "Vocab shape": "prompt tokens in 80 equal ranges (buckets) of ids, on a log scale.",
    "Bucket tokens": "mean and percentiles of those 80 counts, empty buckets included.",
}


class EndpointSummary(msgspec.Struct):
    count: int
    streamed_count: int
    ignore_eos_count: int
    reasoning_effort_counts: dict[str, int] | None
    isl: Distribution | None
    requested_osl: Distribution | None
    min_tokens: Quantiles | None
    vocab_distribution: Vocabulary | None
    # The requests that set each. AIPerf's summary lacks these.
    requested_osl_count: int = 0
    min_tokens_count: int = 0


class RecordSummary(msgspec.Struct, omit_defaults=True):
    total_requests: int
    per_endpoint: dict[str, EndpointSummary]
    notes: list[str] = []  # what the figures leave out


def summary_path(records: str) -> Path:
    return Path(records + ".summary.json")


def summary_of(path: str) -> RecordSummary:
    tallies, notes = read_records(path)
    try:
        vocabularies = _vocabularies(path, tallies)
    except (OSError, ValueError) as error:
        vocabularies = {}
        notes.append(f"No vocabulary figures: {error}.")
    endpoints = {}
    for name, tally in sorted(tallies.items()):
        vocab = vocabularies.get(name)
        counted, sent = vocab.total_tokens if vocab else 0, _tokens(tally)
        if vocabularies and counted != sent:
            notes.append(f"{name}: vocabulary figures are of {counted:,} tokens, but the rows have {sent:,}.")
        if untokenized := tally.count - tally.isl.total():
            notes.append(f"{name}: {untokenized:,} of the rows have no ISL.")
        endpoints[name] = EndpointSummary(
            count=tally.count,
            streamed_count=tally.streamed,
            ignore_eos_count=tally.ignore_eos,
            reasoning_effort_counts=dict(sorted(tally.efforts.items())) or None,
            isl=distribution(tally.isl) if tally.isl else None,
            requested_osl=distribution(tally.requested_osl) if tally.requested_osl else None,
            min_tokens=quantiles(tally.min_tokens) if tally.min_tokens else None,
            vocab_distribution=vocab,
            requested_osl_count=tally.requested_osl.total(),
            min_tokens_count=tally.min_tokens.total(),
        )
    return RecordSummary(sum(tally.count for tally in tallies.values()), endpoints, notes)


def _tokens(tally: Totals) -> int:
    return sum(length * count for length, count in tally.isl.items())


def _vocabularies(path: str, tallies: dict[str, Totals]) -> dict[str, Vocabulary]:
    if counts := read_counts(path):
        return {
            name: vocabulary(endpoint, counts.vocab_size)
            for name, endpoint in counts.endpoints.items()
            if endpoint.frequencies
        }
    # AIPerf's mock keeps its counts only in its summary. That may be an earlier run's, so it must match.
    found = {}
    if summary_path(path).exists():
        earlier = msgspec.json.decode(summary_path(path).read_bytes(), type=RecordSummary)
        for name, endpoint in earlier.per_endpoint.items():
            vocab = endpoint.vocab_distribution
            if (
                vocab
                and vocab.frequencies
                and name in tallies
                and vocab.total_tokens == _tokens(tallies[name])
            ):
                texts = {token.id: token.text for token in vocab.top_tokens}
                found[name] = vocabulary(EndpointCounts(vocab.frequencies, texts), vocab.vocab_size)
    if not found and any(map(_tokens, tallies.values())):
        raise ValueError(f"{counts_path(path).name} is not beside the records")
    return found
