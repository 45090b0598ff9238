"""A turn as a Chat request, and the upstream's answer as events."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from gateway.core.events import BREAK, Event
from gateway.core.items import Citation, Logprob, Message, Picture, Reasoning, Refusal, Text
from gateway.core.turn import Format, Turn
from gateway.models import chat as wire
from gateway.protocols.chat.calls import Body, CallReader, Fragment
from gateway.protocols.chat.history import messages_for
from gateway.protocols.chat.signatures import DETAILS, EXTRA_CONTENT, SignedFields, came_in, joined_details
from gateway.protocols.chat.tools import choice_to_wire, tool_to_wire
from gateway.protocols.choice_reader import (
    ChoiceReader,
    Ending,
    Score,
    UpstreamChunk,
    logprobs_from_wire,
    settings,
)
from gateway.protocols.choices import PROTOCOL
from gateway.protocols.client import Dialect, Request, cannot_be_carried, make_request
from gateway.protocols.fitting import fitted
from gateway.protocols.signatures import vendor_of
from gateway.protocols.tool_names import ToolNameMap

_INLINE_IMAGE = re.compile(r"data:image/(\w+);base64,")


def request(turn: Turn, dialect: Dialect) -> Request:
    turn = fitted(turn, dialect, PROTOCOL)
    tool_names = ToolNameMap(turn, PROTOCOL)
    body = settings(turn, dialect)
    body["messages"] = messages_for(turn, dialect, tool_names)
    body[dialect.cap_field] = turn.max_output_tokens
    if turn.tools:
        choice, has_custom = turn.tool_choice, dialect.custom_tools
        tools, chosen = tool_names.flattened(choice)
        body["tools"] = [tool_to_wire(tool, has_custom) for tool in tools]
        body["tool_choice"] = choice and choice_to_wire(choice, chosen, has_custom)
        body["parallel_tool_calls"] = turn.parallel_tool_calls
    if turn.format:
        body["response_format"] = _format(turn.format)
    if turn.logprobs is not None:
        # llama.cpp takes no alternatives to mean no logprobs. The reader drops the spare one.
        body |= {"logprobs": True, "top_logprobs": max(turn.logprobs, 1)}
    if effort := turn.reasoning_effort:
        body["reasoning_effort"] = dialect.efforts.get(effort, effort)
    return make_request("/chat/completions", body, turn, dialect)


def _format(format: Format) -> wire.Format:
    if format.schema is None:
        return wire.JsonObjectFormat()
    wanted = wire.JsonSchema(
        name=format.name or "answer",
        description=format.description,
        schema=format.schema,
        strict=format.strict,
    )
    return wire.JsonSchemaFormat(json_schema=wanted)


class _ContentPiece(Struct):
    """Mistral's content is a list of these."""

    type: str = "text"
    text: str = ""
    thinking: "str | list[_ContentPiece]" = ""


class _Source(Struct):
    url: str
    title: str | None = None
    start_index: int | None = None
    end_index: int | None = None


class _Delta(Struct, gc=False):
    content: str | list[_ContentPiece] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Body | None = None
    annotations: list[dict[str, Any]] | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None
    images: list[Any] | None = None
    audio: Any = None


class _ChatScores(Struct, gc=False):
    content: list[Score] | None = None


class _ChatChoice(Ending, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    logprobs: _ChatScores | None = None


# Nearly every chunk holds some words and nothing else. These three structs fit only such a chunk.
class _Words(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: Literal[""] | None = None
    tool_calls: tuple[()] | None = None
    function_call: None = None
    annotations: tuple[()] | None = None
    reasoning_details: tuple[()] | None = None
    extra_content: None = None
    images: None = None
    audio: None = None


class _WordsChoice(Struct, gc=False):
    delta: _Words
    finish_reason: Literal[""] | None = None


class _WordsChunk(Struct, gc=False):
    choices: tuple[_WordsChoice]
    usage: None = None
    error: None = None
    x_groq: None = None


# The same for a Chat client, which is to get any other field too.
class _OnlyWords(_Words, gc=False, forbid_unknown_fields=True):
    role: str | None = None


class _OnlyWordsChoice(_WordsChoice, gc=False, forbid_unknown_fields=True):
    delta: _OnlyWords
    index: int | None = None
    logprobs: None = None
    stop_reason: None = None
    matched_stop: None = None
    token_ids: None = None


class _OnlyWordsChunk(_WordsChunk, gc=False, forbid_unknown_fields=True):
    choices: tuple[_OnlyWordsChoice]
    id: Raw = Raw()
    object: Raw = Raw()
    created: Raw = Raw()
    model: Raw = Raw()
    system_fingerprint: Raw = Raw()
    service_tier: Raw = Raw()
    obfuscation: Raw = Raw()


_decode_words = msgspec.json.Decoder(_WordsChunk).decode
_decode_only_words = msgspec.json.Decoder(_OnlyWordsChunk).decode
_decode_chunk = msgspec.json.Decoder(UpstreamChunk[_ChatChoice]).decode


class ChatReader(ChoiceReader[_ChatChoice]):
    def __init__(self, turn: Turn, dialect: Dialect) -> None:
        super().__init__(turn, _decode_chunk, as_sent=turn.protocol == PROTOCOL)
        self._dialect = dialect
        self._decode_words = _decode_only_words if self.as_sent else _decode_words
        self._calls: CallReader | None = None
        self._scores: list[Logprob] = []  # of tokens whose text is yet to come, such as half a character
        self._simple = turn.logprobs is None  # text can go straight out
        self._has_thought = self._has_answered = False
        self._reasoning_field: str | None = None  # if only its signature can tell where it is to go back
        self._details: list[dict[str, Any]] = []
        self._extra_content: Any = None

    def feed(self, data: bytes) -> None:
        if not self._simple:
            return self._read_slowly(data)
        try:
            delta = self._decode_words(data).choices[0].delta
        except msgspec.DecodeError:
            return self._read_slowly(data)
        self.began = True
        if thought := delta.reasoning_content or delta.reasoning:
            self.events.append(
                Reasoning(thought) if self._has_thought else self._first_thought(thought, delta)
            )
        if delta.content:
            self._has_answered = True
            self.events.append(delta.content)

    def _read_slowly(self, data: bytes) -> None:
        self.read(data)
        waits = self._calls or self._details or (self.waiting and self.is_relayed)
        self._simple = self.turn.logprobs is None and not waits

    def take(self, choice: _ChatChoice) -> None:
        delta = choice.delta or choice.message
        if delta is None:
            return
        text, thought = delta.content or "", delta.reasoning_content or delta.reasoning
        if isinstance(text, list):
            thought = thought or "".join([_joined(piece.thinking) for piece in text])
            if other := next((p.type for p in text if p.type not in ("text", "thinking", "reference")), None):
                raise cannot_be_carried(other)
            text = _joined(text)
        if self.turn.prefill and choice.delta is None and isinstance(start := self.turn.input[-1], Message):
            text = text.removeprefix(start.text)  # llama.cpp repeats it, in a plain answer only
        if self.turn.logprobs is not None and choice.logprobs and choice.logprobs.content:
            self._scores += logprobs_from_wire(choice.logprobs.content, self.turn.logprobs)
        if thought:
            self._say(
                Reasoning(thought) if self._has_thought else self._first_thought(thought, delta), thought
            )
        self._details += delta.reasoning_details or ()
        self._extra_content = delta.extra_content or self._extra_content
        if self._details and not self._has_answered and (text or delta.tool_calls):
            self._sign()
        self._has_answered = self._has_answered or bool(text or delta.tool_calls)
        if text:
            self._say(Text(text, self._scores) if self._scores else text, text)
        for annotation in delta.annotations or ():
            self._add_annotation(annotation)
        if delta.refusal:
            self._say(Refusal(delta.refusal), delta.refusal)
        if (delta.images or delta.audio) and not self.as_sent:
            self._add_media(delta)
        fragments = delta.tool_calls or (
            [Fragment(function=delta.function_call)] if delta.function_call else []
        )
        for position, fragment in enumerate(fragments):
            if choice.delta is None:  # in a whole answer each is a call, whatever its index says
                fragment.index = position
            if self._calls is None:
                self._calls = CallReader(ToolNameMap(self.turn, PROTOCOL), self.events, self._vendor)
            self.withheld += self._calls.add(fragment, self.call_fields[position] if self.call_fields else {})
        if text or thought or fragments:
            self._scores = []

    def flush(self) -> None:
        if calls := self._calls:
            cap = self.turn.max_output_tokens
            # vLLM says `tool_calls` even of a call that the cap cut short.
            if cap and self.usage and self.usage.output_tokens >= cap and calls.is_broken:
                self.finish.reason = "length"
            calls.end(cut=self.finish.reason != "stop")
        self._calls = None
        # After a cut, another item would close the last one as if it were whole.
        if (self._details or self._extra_content) and self.finish.reason == "stop":
            self._sign()
        super().flush()

    @property
    def _vendor(self) -> str:
        return vendor_of(self._dialect, PROTOCOL)

    def _first_thought(self, text: str, delta: _Delta | _Words) -> Reasoning:
        """It notes the field that it came in, since some servers take it back in no other."""
        self._has_thought = True
        if self.as_sent:
            return Reasoning(text, native=came_in(delta.reasoning_content, delta.reasoning))
        if delta.reasoning_content or not delta.reasoning or self._dialect.vendor:
            return Reasoning(text)
        self._reasoning_field = "reasoning"
        return Reasoning(text, SignedFields(reasoning_field="reasoning").signature(self._vendor))

    def _sign(self) -> None:
        fields = {DETAILS: joined_details(self._details), EXTRA_CONTENT: self._extra_content}
        signed = SignedFields({k: v for k, v in fields.items() if v}, reasoning_field=self._reasoning_field)
        self._details, self._extra_content = [], None
        self.events += (Reasoning(signature=signed.signature(self._vendor)), BREAK)

    def _add_annotation(self, annotation: dict[str, Any]) -> None:
        citation = Citation()
        if source := msgspec.convert(annotation.get("url_citation"), _Source | None):
            citation = Citation(source.url, source.title or "", source.start_index, source.end_index)
        if self.as_sent and not (source and annotation["url_citation"].keys() <= {*source.__struct_fields__}):
            citation.native = {PROTOCOL: annotation}
        if source or citation.native:
            self._say(citation, citation.url or "")

    def _add_media(self, delta: _Delta) -> None:
        if delta.audio:
            raise cannot_be_carried("audio")
        for image in delta.images or ():
            match image:
                case {"image_url": {"url": str(url)}} if inline := _INLINE_IMAGE.match(url):
                    self._say(Picture(url[inline.end() :], inline[1]), url)
                case _:
                    raise cannot_be_carried("images")

    def _say(self, event: Event, text: str) -> None:
        if self._calls:
            self.withheld += 1
            self._calls.say(event, text)
        else:
            self.events.append(event)


def _joined(pieces: str | list[_ContentPiece]) -> str:
    return pieces if isinstance(pieces, str) else "".join([piece.text for piece in pieces])


reader = ChatReader
