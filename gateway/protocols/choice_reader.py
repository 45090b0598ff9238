"""What the readers of Chat and Completions answers share. Their structs hold only what is read, for speed."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from msgspec import Struct, convert

from gateway.core.events import Event, Finish, FinishReason, Usage
from gateway.core.items import Logprob
from gateway.core.turn import Turn
from gateway.core.vendor_fields import VendorFields
from gateway.protocols.choices import CHOICE_FIELDS, LAST_FIELDS, MESSAGE_FIELDS, PROTOCOL, SAMPLING
from gateway.protocols.client import END, Dialect, Reader, upstream_error
from gateway.protocols.upstream_errors import upstream_fault
from gateway.protocols.vendor_fields import MAX_VENDOR_BYTES, vendor_fields_in
from gateway.protocols.wire import without_nulls

# JSON has no minus infinity, so servers write null. This is OpenAI's number for it.
UNLIKELY = -9999.0

# Servers have many words for the same few endings. Any other is a failure, such as `network_error`.
_WORDS: dict[FinishReason, str] = {
    "stop": """stop tool_calls tool_call function_call eos eos_token end end_turn stop_sequence tool_use
        complete completed normal null""",
    "length": """length max_tokens max_output_tokens model_length model_context_window_exceeded token_limit
        repetition""",
    "content_filter": """content_filter content_filtered refusal sensitive safety recitation blocklist
        prohibited_content spii image_safety guardrail_intervened""",
}
_REASONS = {word: reason for reason, words in _WORDS.items() for word in words.split()}
_SAMPLING = (*SAMPLING, "top_k")
_COUNTS = frozenset(
    {
        "prompt_tokens",
        "completion_tokens",
        "total_tokens",
        "prompt_tokens_details",
        "completion_tokens_details",
    }
)
_RUNNING_USAGE = "stream_options.continuous_usage_stats"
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


class _Groq(Struct):
    error: Any = None
    usage: dict[str, Any] | None = None


class UpstreamChunk(Struct, Generic[C], gc=False):
    """Or a whole answer."""

    choices: list[C] | None = None
    usage: dict[str, Any] | None = None
    x_groq: _Groq | None = None
    error: Any = None
    message: Any = None  # of an error that is not wrapped in `error`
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

    def __init__(self, turn: Turn, decode: Callable[[bytes], UpstreamChunk[C]], as_sent: bool) -> None:
        """`as_sent` says that the client speaks this protocol, and so gets the fields that we do not know."""
        super().__init__()
        self.turn = turn
        self.usage: Usage | None = None
        self.finish = Finish()
        self.began = False
        self.as_sent = as_sent
        self.waiting = VendorFields()  # for the next event, or else for the end
        self.call_fields: list[dict[str, Any]] = []  # the unknown ones of each call in the chunk being read
        self._last = VendorFields()  # of the chunks after the one that finishes
        self.is_relayed = as_sent and bool(getattr(turn.wire, "stream", False))  # chunk by chunk
        self._vendor_bytes = 0
        self._decode = decode

    @abstractmethod
    def take(self, choice: C) -> None:
        """Add the choice's content."""

    def read(self, data: bytes, is_whole: bool = False) -> None:
        if data.strip() == END:
            self.closed = True
            self.finished = self.began
            return
        chunk = self._decode(data)
        if chunk.error or (chunk.message and not chunk.choices):
            raise upstream_error(data)
        if chunk.x_groq and chunk.x_groq.error:
            raise upstream_error({"error": chunk.x_groq.error})
        # A server that sends it with every chunk sends running totals.
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            self.usage = _usage_from_wire(usage)
        if self.as_sent:
            self._keep_vendor_fields(data, chunk, is_whole)
        start = len(self.events)
        for choice in chunk.choices or ():
            self.began = True
            self.take(choice)
            if choice.finish_reason:
                self._end(choice, chunk)
        if self.is_relayed and self.waiting and not self.finished and len(self.events) > start:
            self.events.insert(start, self.waiting)
            self.waiting, self._vendor_bytes = VendorFields(), 0

    def _keep_vendor_fields(self, data: bytes, chunk: UpstreamChunk[C], is_whole: bool) -> None:
        fields, self.call_fields, size = vendor_fields_in(data, with_nulls=is_whole)
        if chunk.usage and chunk.choices and self.is_relayed and self.turn.extra.get(_RUNNING_USAGE):
            fields.answer["usage"] = chunk.usage
        (self._last if self.finished and not chunk.choices else self.waiting).add(fields)
        self._vendor_bytes += size
        if self._vendor_bytes > MAX_VENDOR_BYTES:
            raise upstream_fault(f"The upstream sent over {MAX_VENDOR_BYTES >> 20} MiB of its own fields.")

    def whole(self, body: bytes) -> None:
        self.read(body, is_whole=True)
        self.finished = self.began

    def flush(self) -> None:
        if self.usage:
            self.events.append(self.usage)
        if self.waiting or self._last:
            self.finish.native = {
                PROTOCOL: self.finish.native_to(PROTOCOL) | self.waiting.answer,
                CHOICE_FIELDS: self.waiting.choice,
                MESSAGE_FIELDS: self.waiting.message,
                LAST_FIELDS: self._last.answer,
            }
        self.events.append(self.finish)

    def _end(self, choice: Ending, chunk: UpstreamChunk[C]) -> None:
        word = choice.finish_reason or ""
        # Gemini adds its own reason: "content_filter: RECITATION".
        if (reason := _REASONS.get(word.partition(":")[0].lower())) is None:
            raise upstream_fault(f"The upstream gave up on the answer ({word[:100]}).")
        self.finished = True
        finish = self.finish
        if finish.reason == "stop":  # some servers say `stop` again in the chunk with the usage
            finish.reason = reason
        if (matched := choice.stop_reason or choice.matched_stop) in self.turn.stop:
            finish.stop_sequence = matched
        if chunk.system_fingerprint is not None or chunk.service_tier is not None:
            labels = {"system_fingerprint": chunk.system_fingerprint, "service_tier": chunk.service_tier}
            finish.native = {PROTOCOL: without_nulls(labels)}


def _usage_from_wire(fields: dict[str, Any]) -> Usage:
    counts = convert(fields, Counts)
    known = {"reasoning_tokens": counts.reasoning_tokens or 0}
    others = {name: value for name, value in fields.items() if name not in _COUNTS}
    for group in ("prompt_tokens_details", "completion_tokens_details"):
        for name, count in (getattr(counts, group) or {}).items():
            if type(count) is int:
                (known if name in _CORE_DETAILS else others.setdefault(group, {}))[name] = count
    if type(hits := fields.get("prompt_cache_hit_tokens")) is int:  # DeepSeek's place for it
        known.setdefault("cached_tokens", hits)
    native = {PROTOCOL: others} if others else None
    return Usage(counts.prompt_tokens or 0, counts.completion_tokens or 0, **known, native=native)
