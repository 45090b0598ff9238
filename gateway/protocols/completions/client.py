"""A turn with a raw prompt as a Completions request, and the upstream's answer as events."""

from itertools import zip_longest

import msgspec
from msgspec import Struct

from gateway.core.items import Logprob, Text
from gateway.core.turn import Turn
from gateway.protocols.choice_reader import (
    ChoiceReader,
    Chunk,
    Ending,
    Labelled,
    Score,
    logprobs_from_wire,
    settings,
)
from gateway.protocols.client import END, Dialect, Request, make_request


def request(turn: Turn, dialect: Dialect) -> Request:
    body = settings(turn, dialect)
    body |= {"prompt": turn.prompt, "suffix": turn.suffix, "echo": turn.echo or None}
    body["max_tokens"] = turn.max_output_tokens
    if turn.logprobs is not None:
        body["logprobs"] = max(turn.logprobs, 1)  # as in Chat
    return make_request("/completions", body, turn, dialect)


class _Scores(Struct):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None
    content: list[Score] | None = None  # llama.cpp answers in Chat's shape


class _Choice(Ending, gc=False):
    text: str | None = None
    logprobs: _Scores | None = None


_decode_chunk = msgspec.json.Decoder(Chunk[_Choice]).decode
_decode_labelled = msgspec.json.Decoder(Labelled[_Choice]).decode


class CompletionsReader(ChoiceReader[_Choice]):
    def __init__(self, turn: Turn, dialect: Dialect) -> None:
        super().__init__(turn, _decode_labelled)

    def feed(self, data: bytes) -> None:
        if self.turn.logprobs is None and END not in data[:8]:
            chunk = _decode_chunk(data)
            choices = chunk.choices
            if choices and len(choices) == 1 and not (chunk.usage or chunk.error or choices[0].finish_reason):
                self.began = True
                return self.take(choices[0])
        self.read(data)

    def take(self, choice: _Choice) -> None:
        wanted = self.turn.logprobs
        if choice.logprobs and wanted is not None and (logprobs := _logprobs(choice.logprobs, wanted)):
            self.events.append(Text(choice.text or "", logprobs))
        elif choice.text:
            self.events.append(choice.text)


def _logprobs(scores: _Scores, alternatives: int) -> list[Logprob]:
    if scores.content:
        return logprobs_from_wire(scores.content, alternatives)
    rows = zip(scores.tokens or (), scores.token_logprobs or (), strict=False)
    return [
        Logprob(row[0], row[1], top=[Logprob(*pair) for pair in _likeliest(top or {}, alternatives)])
        for row, top in zip_longest(rows, scores.top_logprobs or ())
        if row
    ]


def _likeliest(top: dict[str, float], count: int) -> list[tuple[str, float]]:
    return sorted(top.items(), key=lambda pair: -pair[1])[:count]


reader = CompletionsReader
