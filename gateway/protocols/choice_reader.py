"""What the readers of Chat and Completions answers share. Their structs hold only what is read, for speed."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from gateway.core.events import Event, Finish, FinishReason, Usage
from gateway.core.items import Logprob
from gateway.core.turn import Turn
from gateway.protocols.choices import PROTOCOL, SAMPLING
from gateway.protocols.client import END, Dialect, Reader, upstream_error
from gateway.protocols.upstream_errors import upstream_fault
from gateway.protocols.wire import without_nulls

# JSON has no minus infinity, so servers write null. This is OpenAI's number for it.
UNLIKELY = -9999.0

_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
}
_SAMPLING = (*SAMPLING, "top_k")
_FAILURES = ("abort", "error", "insufficient_system_resource")
_CORE_DETAILS = ("cached_tokens", "cache_write_tokens", "reasoning_tokens")


class Counts(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: dict[str, Any] | None = None
    completion_tokens_details: dict[str, Any] | None = None
    reasoning_tokens: int | None = None  # SGLang's place for it


class Score(Struct, gc=False):
    token: str = ""
    logprob: float | None = None
    bytes: list[int] | None = None
    top_logprobs: list["Score"] | None = None


class Ending(Struct, gc=False):
    """The part of a choice that says why it ended."""

    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM
    matched_stop: Any = None  # SGLang


C = TypeVar("C", bound=Ending)


class Chunk(Struct, Generic[C], gc=False):
    """Or a whole answer."""

    choices: list[C] | None = None
    usage: Counts | None = None
    error: Any = None
    message: Any = None  # of an error that is not wrapped in `error`


class Labelled(Chunk[C], gc=False):
    system_fingerprint: str | None = None
    service_tier: str | None = None


def settings(turn: Turn, dialect: Dialect) -> dict[str, Any]:
    """The request fields that both protocols have. Those that are None are not to be sent."""
    body: dict[str, Any] = {"model": turn.model}
    for name in _SAMPLING:
        if (value := getattr(turn, name)) is not None:
            body[name] = value
    if turn.n > 1:
        body["n"] = turn.n
    if turn.stop:
        body["stop"] = turn.stop
    if turn.stream:
        body["stream"] = True
        body["stream_options"] = {"include_usage": True} if dialect.stream_usage else None
    return body


def logprobs_from_wire(scores: list[Score], alternatives: int) -> list[Logprob]:
    """Some servers send more alternatives than were asked for."""
    return [
        Logprob(
            score.token,
            UNLIKELY if score.logprob is None else score.logprob,
            score.bytes,
            logprobs_from_wire(score.top_logprobs[:alternatives], 0) if score.top_logprobs else [],
        )
        for score in scores
    ]


class ChoiceReader(Reader[Event], Generic[C]):
    """A subclass's `feed` takes plain text by itself, and gives every other chunk to `read`."""

    def __init__(self, turn: Turn, decode: Callable[[bytes], Labelled[C]]) -> None:
        super().__init__()
        self.turn = turn
        self.usage: Usage | None = None
        self.finish = Finish()
        self.began = False
        self._decode = decode

    @abstractmethod
    def take(self, choice: C) -> None:
        """Add the choice's content."""

    def read(self, data: bytes) -> None:
        if data.strip() == END:
            self.closed = True
            self.finished = self.began
            return
        chunk = self._decode(data)
        if chunk.error or (chunk.message and not chunk.choices):
            raise upstream_error(data)
        if chunk.usage:  # a server that sends it with every chunk sends running totals
            self.usage = _usage_from_wire(chunk.usage)
        for choice in chunk.choices or ():
            self.began = True
            self.take(choice)
            if choice.finish_reason:
                self._end(choice, chunk)

    def whole(self, body: bytes) -> None:
        self.read(body)
        self.finished = self.began

    def flush(self) -> None:
        if self.usage:
            self.events.append(self.usage)
        self.events.append(self.finish)

    def _end(self, choice: Ending, chunk: Labelled[C]) -> None:
        if choice.finish_reason in _FAILURES:
            message = f"The upstream gave up on the answer ({choice.finish_reason})."
            raise upstream_fault(message)
        self.finished = True
        finish = self.finish
        if finish.reason == "stop":  # some servers say `stop` again in the chunk with the usage
            finish.reason = _REASONS.get(choice.finish_reason or "", "stop")
        if (matched := choice.stop_reason or choice.matched_stop) in self.turn.stop:
            finish.stop_sequence = matched
        if chunk.system_fingerprint is not None or chunk.service_tier is not None:
            labels = {"system_fingerprint": chunk.system_fingerprint, "service_tier": chunk.service_tier}
            finish.native = {PROTOCOL: without_nulls(labels)}


def _usage_from_wire(counts: Counts) -> Usage:
    known = {"reasoning_tokens": counts.reasoning_tokens or 0}
    others: dict[str, dict[str, Any]] = {}
    for group in ("prompt_tokens_details", "completion_tokens_details"):
        for name, count in (getattr(counts, group) or {}).items():
            if type(count) is int:
                (known if name in _CORE_DETAILS else others.setdefault(group, {}))[name] = count
    native = {PROTOCOL: others} if others else None
    return Usage(counts.prompt_tokens or 0, counts.completion_tokens or 0, **known, native=native)
