"""A turn with a raw prompt as a Completions request, and the upstream's answer as events."""

from itertools import zip_longest

import msgspec
from msgspec import Raw, Struct

from gateway.core.items import Logprob, Text
from gateway.core.turn import Turn
from gateway.protocols.choice_reader import (
    ChoiceReader,
    Ending,
    Score,
    UpstreamChunk,
    logprobs_from_wire,
    settings,
)
from gateway.protocols.client import Dialect, Request, make_request


def request(turn: Turn, dialect: Dialect) -> Request:
    body = settings(turn, dialect)
    body |= {"prompt": turn.prompt, "suffix": turn.suffix, "echo": turn.echo or None}
    body["max_tokens"] = turn.max_output_tokens
    if turn.logprobs is not None:
        body["logprobs"] = max(turn.logprobs, 1)  # as in Chat
    return make_request("/completions", body, turn, dialect)


class _CompletionScores(Struct):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None
    content: list[Score] | None = None  # llama.cpp answers in Chat's shape


class _CompletionChoice(Ending, gc=False):
    text: str | None = None
    logprobs: _CompletionScores | None = None


# Nearly every chunk holds some text and nothing else. These two structs fit only such a chunk.
class _TextChoice(Struct, gc=False, forbid_unknown_fields=True):
    text: str
    index: int | None = None
    finish_reason: None = None
    logprobs: None = None
    stop_reason: None = None
    matched_stop: None = None
    token_ids: None = None
    prompt_token_ids: None = None


class _TextChunk(Struct, gc=False, forbid_unknown_fields=True):
    choices: tuple[_TextChoice]
    usage: None = None
    id: Raw = Raw()
    object: Raw = Raw()
    created: Raw = Raw()
    model: Raw = Raw()
    system_fingerprint: Raw = Raw()


_decode_text = msgspec.json.Decoder(_TextChunk).decode
_decode_chunk = msgspec.json.Decoder(UpstreamChunk[_CompletionChoice]).decode


class CompletionsReader(ChoiceReader[_CompletionChoice]):
    def __init__(self, turn: Turn, dialect: Dialect) -> None:
        super().__init__(turn, _decode_chunk, as_sent=turn.protocol == "completions")

    def feed(self, data: bytes) -> None:
        try:
            text = _decode_text(data).choices[0].text
        except msgspec.DecodeError:
            return self.read(data)
        self.began = True
        if text:
            self.events.append(text)

    def take(self, choice: _CompletionChoice) -> None:
        wanted = self.turn.logprobs
        if choice.logprobs and wanted is not None and (logprobs := _logprobs(choice.logprobs, wanted)):
            self.events.append(Text(choice.text or "", logprobs))
        elif choice.text:
            self.events.append(choice.text)


def _logprobs(scores: _CompletionScores, alternatives: int) -> list[Logprob]:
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
