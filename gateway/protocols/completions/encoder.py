"""A run as a text completion, and as its chunks."""

from itertools import accumulate
from typing import Any

from gateway.core.encoder import Listener
from gateway.core.errors import GatewayError
from gateway.core.items import Item, Logprob, Message, Picture, Refusal, Text, ToolCall
from gateway.core.outcome import Answer
from gateway.core.turn import Turn
from gateway.models import completions as wire
from gateway.protocols.choices import (
    ChoiceListener,
    ChoicesEncoder,
    around_text,
    as_markdown,
    finish_reason,
    separator,
)
from gateway.protocols.wire import data_frame, encode, one_line


class CompletionsEncoder(ChoicesEncoder):
    def __init__(self, id: str, turns: list[Turn]) -> None:
        super().__init__(id, turns[0])
        self._turns = turns
        self.scored = turns[0].logprobs is not None

    def listener(self, index: int) -> Listener:
        return _CompletionFrames(self, index)

    def chunk(self, choices: list[Any]) -> Any:
        return wire.Completion(id=self.id, created=self.created, model=self.model, choices=choices)

    def whole(self, answers: list[Answer]) -> Any:
        return self.chunk([self._choice(index, answer) for index, answer in enumerate(answers)])

    def first_offset(self, index: int) -> int:
        """Offsets count from the start of the prompt, echoed or not."""
        turn = self._turns[index // self._turns[0].n]
        return len(turn.prompt) if isinstance(turn.prompt, str) and not turn.echo else 0

    def _choice(self, index: int, answer: Answer) -> wire.Choice:
        text, logprobs = completion_of(answer)
        choice = wire.Choice(index=index, text=text, finish_reason=finish_reason(answer))
        if logprobs and self.scored:
            choice.logprobs = _logprobs_to_wire(logprobs, self.first_offset(index))
        return choice


class TextListener(ChoiceListener):
    """Hears all of a choice that can be shown as text."""

    def refusal(self, delta: str) -> None:
        self.text(delta, None)

    def item_opened(self, item: Item) -> None:
        super().item_opened(item)
        if text := _text_for(item):
            self.text(text, None)


class _CompletionFrames(TextListener):
    """One choice's frames."""

    def __init__(self, encoder: CompletionsEncoder, index: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._emit = encoder.emit
        self._index = index
        self._offset = encoder.first_offset(index)
        self._text = around_text(data_frame(self._chunk("")), b"text")

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        if logprobs and self._encoder.scored:
            self._emit(self.frame(self._chunk(delta, logprobs=_logprobs_to_wire(logprobs, self._offset))))
            self._offset += sum(len(p.token) for p in logprobs)
        elif self.waiting is not None:
            self._emit(self.frame(self._chunk(delta)))
        else:
            self._emit(self._text % one_line(encode(delta)))

    def finished(self, answer: Answer) -> None:
        last = self._chunk("", finish_reason=finish_reason(answer))
        self._emit(self.last_frame(last, answer, self._encoder.tells_usage))

    def _chunk(self, text: str, **fields: Any) -> Any:
        return self._encoder.chunk([wire.Choice(index=self._index, text=text, **fields)])


def completion_of(answer: Answer) -> tuple[str, list[Logprob]]:
    texts: list[str] = []
    logprobs: list[Logprob] = []
    for number, item in enumerate(answer.items):
        if isinstance(item, Message):
            texts.append(separator(answer.items, number))
        for part in item.content if isinstance(item, Message) else [Text(_text_for(item))]:
            if isinstance(part, (Text, Refusal)):
                texts.append(part.text)
            if isinstance(part, Text):
                logprobs += part.logprobs or ()
    return "".join(texts), logprobs


def _text_for(item: Item) -> str:
    """A completion is only the answer's text, without the reasoning and the tool runs that led to it."""
    if isinstance(item, ToolCall):
        message = "The answer has a tool call, which plain text cannot carry. Use Chat Completions."
        raise GatewayError(message, code="unsupported_output")
    return as_markdown(item) if isinstance(item, Picture) else ""


def _logprobs_to_wire(logprobs: list[Logprob], offset: int) -> wire.Logprobs:
    return wire.Logprobs(
        tokens=[p.token for p in logprobs],
        token_logprobs=[p.logprob for p in logprobs],
        top_logprobs=[
            None if p.logprob is None else {t.token: t.logprob or 0.0 for t in (*p.top, p)} for p in logprobs
        ],
        text_offset=list(accumulate([len(p.token) for p in logprobs[:-1]], initial=offset)),
    )
