"""A turn as a Chat request, and the upstream's answer as events."""

from typing import Literal

import msgspec
from msgspec import Struct

from gateway.core.events import Event
from gateway.core.items import Citation, Logprob, Message, Reasoning, Refusal, Text
from gateway.core.turn import Format, Turn
from gateway.models import chat as wire
from gateway.protocols.chat.calls import Body, CallReader, Fragment
from gateway.protocols.chat.history import messages_for
from gateway.protocols.chat.tools import choice_to_wire, tool_to_wire
from gateway.protocols.choice_reader import (
    ChoiceReader,
    Ending,
    Labelled,
    Score,
    logprobs_from_wire,
    settings,
)
from gateway.protocols.choices import PROTOCOL
from gateway.protocols.client import Dialect, Request, make_request
from gateway.protocols.tool_names import ToolNameMap


def request(turn: Turn, dialect: Dialect) -> Request:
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


class _Piece(Struct):
    """Mistral's content is a list of these."""

    text: str = ""
    thinking: "str | list[_Piece]" = ""


class _Source(Struct):
    url: str
    title: str | None = None
    start_index: int | None = None
    end_index: int | None = None


class _Annotation(Struct):
    url_citation: _Source | None = None


class _Delta(Struct, gc=False):
    content: str | list[_Piece] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Body | None = None
    annotations: list[_Annotation] | None = None


class _Scores(Struct, gc=False):
    content: list[Score] | None = None


class _Choice(Ending, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    logprobs: _Scores | None = None


# Nearly every chunk holds some words and nothing else. These three structs fit only such a chunk.
class _Words(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: Literal[""] | None = None
    tool_calls: tuple[()] | None = None
    function_call: None = None
    annotations: tuple[()] | None = None


class _WordsChoice(Struct, gc=False):
    delta: _Words
    finish_reason: Literal[""] | None = None


class _WordsChunk(Struct, gc=False):
    choices: tuple[_WordsChoice]
    usage: None = None
    error: None = None


_decode_words = msgspec.json.Decoder(_WordsChunk).decode
_decode_labelled = msgspec.json.Decoder(Labelled[_Choice]).decode


class ChatReader(ChoiceReader[_Choice]):
    def __init__(self, turn: Turn, dialect: Dialect) -> None:
        super().__init__(turn, _decode_labelled)
        self._calls: CallReader | None = None
        self._scores: list[Logprob] = []  # of tokens whose text is yet to come, such as half a character
        self._simple = turn.logprobs is None  # text can go straight out

    def feed(self, data: bytes) -> None:
        if not self._simple:
            return self.read(data)
        try:
            delta = _decode_words(data).choices[0].delta
        except msgspec.DecodeError:
            return self.read(data)
        self.began = True
        if thought := delta.reasoning_content or delta.reasoning:
            self.events.append(Reasoning(thought))
        if delta.content:
            self.events.append(delta.content)

    def take(self, choice: _Choice) -> None:
        delta = choice.delta or choice.message
        if delta is None:
            return
        text, thought = delta.content or "", delta.reasoning_content or delta.reasoning
        if isinstance(text, list):
            thought = thought or "".join([_joined(piece.thinking) for piece in text])
            text = _joined(text)
        if self.turn.prefill and choice.delta is None and isinstance(start := self.turn.input[-1], Message):
            text = text.removeprefix(start.text)  # llama.cpp repeats it, in a plain answer only
        if self.turn.logprobs is not None and choice.logprobs and choice.logprobs.content:
            self._scores += logprobs_from_wire(choice.logprobs.content, self.turn.logprobs)
        if thought:
            self._say(Reasoning(thought), thought)
        if text:
            self._say(Text(text, self._scores) if self._scores else text, text)
        for annotation in delta.annotations or ():
            if source := annotation.url_citation:
                self._say(
                    Citation(source.url, source.title or "", source.start_index, source.end_index), source.url
                )
        if delta.refusal:
            self._say(Refusal(delta.refusal), delta.refusal)
        fragments = delta.tool_calls or (
            [Fragment(function=delta.function_call)] if delta.function_call else []
        )
        for position, fragment in enumerate(fragments):
            if choice.delta is None:  # in a whole answer each is a call, whatever its index says
                fragment.index = position
            if self._calls is None:
                self._calls, self._simple = CallReader(ToolNameMap(self.turn, PROTOCOL), self.events), False
            self.withheld += self._calls.add(fragment)
        if text or thought or fragments:
            self._scores = []

    def flush(self) -> None:
        if calls := self._calls:
            cap = self.turn.max_output_tokens
            # vLLM says `tool_calls` even of a call that the cap cut short.
            if cap and self.usage and self.usage.output_tokens >= cap and calls.is_broken:
                self.finish.reason = "length"
            calls.end(cut=self.finish.reason != "stop")
        super().flush()

    def _say(self, event: Event, text: str) -> None:
        if self._calls:
            self.withheld += 1
            self._calls.say(event, text)
        else:
            self.events.append(event)


def _joined(pieces: str | list[_Piece]) -> str:
    return pieces if isinstance(pieces, str) else "".join([piece.text for piece in pieces])


reader = ChatReader
