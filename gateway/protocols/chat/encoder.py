"""A run as a chat completion, and as its chunks."""

from typing import Any

import msgspec

from gateway.core.encoder import Listener
from gateway.core.errors import GatewayError
from gateway.core.items import (
    Item,
    Logprob,
    Message,
    Opaque,
    Picture,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolRun,
)
from gateway.core.outcome import Answer
from gateway.core.turn import Turn
from gateway.models import chat as wire
from gateway.protocols.chat.parts import logprobs_to_wire
from gateway.protocols.chat.tools import call_to_wire
from gateway.protocols.choices import (
    ChoiceListener,
    ChoicesEncoder,
    around_text,
    as_markdown,
    finish_reason,
    labelled,
    separator,
)
from gateway.protocols.tool_names import flat_name
from gateway.protocols.wire import data_frame, encode, one_line


class ChatEncoder(ChoicesEncoder):
    def __init__(self, id: str, turn: Turn) -> None:
        super().__init__(id, turn)
        self.legacy = bool(turn.wire.functions)
        self._only_json = turn.format is not None
        self._scored = turn.logprobs is not None

    def listener(self, index: int) -> Listener:
        return _Chunks(self, index)

    def chunk(self, choices: list[Any]) -> Any:
        return wire.ChatCompletionChunk(id=self.id, created=self.created, model=self.model, choices=choices)

    def whole(self, answers: list[Answer]) -> Any:
        choices = [self.choice(index, answer) for index, answer in enumerate(answers)]
        return wire.ChatCompletion(id=self.id, created=self.created, model=self.model, choices=choices)

    def choice(self, index: int, answer: Answer) -> wire.Choice:
        content = refusal = thought = ""
        calls: list[ToolCall] = []
        annotations: list[wire.Annotation] = []
        logprobs: list[Logprob] = []
        for number, item in enumerate(answer.items):
            if isinstance(item, Message):
                content += separator(answer.items, number)
                for part in item.content:
                    if isinstance(part, Text):
                        if part.citations:
                            annotations += _annotations(part, len(content))
                        logprobs += part.logprobs or ()
                        content += part.text
                    elif isinstance(part, Refusal):
                        refusal += part.text
            elif isinstance(item, ToolCall):
                calls.append(item)
            elif isinstance(item, Reasoning):
                thought += item.text
            elif isinstance(item, Picture):
                content += self.picture(item)
            else:
                thought += _note(item)
        message = wire.ResponseMessage(
            content=content or (None if calls or refusal else ""),
            refusal=refusal or None,
            reasoning_content=thought or None,
            annotations=annotations or None,
        )
        if calls and self.legacy:
            message.function_call = wire.FunctionCall(name=flat_name(calls[0]), arguments=calls[0].arguments)
        elif calls:
            message.tool_calls = [call_to_wire(call) for call in calls]
        reason = finish_reason(answer, "function_call" if self.legacy else "tool_calls")
        return wire.Choice(index=index, message=message, finish_reason=reason, logprobs=self.scores(logprobs))

    def scores(self, logprobs: list[Logprob] | None) -> wire.Logprobs | None:
        return logprobs_to_wire(logprobs) if self._scored else None

    def picture(self, picture: Picture) -> str:
        if self._only_json:
            raise _inexpressible("an image beside the JSON that 'response_format' asks for")
        return as_markdown(picture)


class _Chunks(ChoiceListener):
    """One choice's frames."""

    def __init__(self, encoder: ChatEncoder, index: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._emit = encoder.emit
        self._index = index
        self._call_index = -1
        self._custom = False  # the open call's kind
        self._text = around_text(self._frame(wire.Delta(content="")), b"content")
        self._thought = b""
        self._send(wire.Delta(role="assistant"))

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        if logprobs:
            self._emit(self._frame(wire.Delta(content=delta), self._encoder.scores(logprobs)))
        else:
            self._emit(self._text % one_line(encode(delta)))

    def refusal(self, delta: str) -> None:
        if delta:
            self._send(wire.Delta(refusal=delta))

    def reasoning(self, delta: str) -> None:
        if not self._thought:
            self._thought = around_text(self._frame(wire.Delta(reasoning_content="")), b"reasoning_content")
        self._emit(self._thought % one_line(encode(delta)))

    def item_opened(self, item: Item) -> None:
        super().item_opened(item)
        if isinstance(item, ToolCall):
            self._call_index += 1
            self._custom = item.kind == "custom"
            self._send_call(item.call_id, flat_name(item), "")
        elif isinstance(item, Picture):
            self.text(self._encoder.picture(item), None)
        elif not isinstance(item, (Message, Reasoning)):
            self.reasoning(_note(item))

    def arguments(self, delta: str) -> None:
        self._send_call(None, None, delta)

    def progress(self, text: str) -> None:
        chunk = self._encoder.chunk([wire.ChunkChoice(index=self._index, delta=wire.Delta())])
        self._emit(data_frame(msgspec.to_builtins(chunk) | {"x_gateway_progress": text}))

    def finished(self, answer: Answer) -> None:
        whole = self._encoder.choice(self._index, answer)
        # Annotations come at once: OpenAI's stream helper cannot add to a list whose members lack an index.
        if whole.message.annotations or whole.message.content == "":
            self._send(wire.Delta(content="", annotations=whole.message.annotations))
        last = wire.ChunkChoice(index=self._index, delta=wire.Delta(), finish_reason=whole.finish_reason)
        self._emit(data_frame(labelled(self._encoder.chunk([last]), answer)))

    def _send_call(self, id: str | None, name: str | None, text: str) -> None:
        if self._encoder.legacy:
            return self._send(wire.Delta(function_call=wire.FunctionCallDelta(name=name, arguments=text)))
        call = wire.ToolCallDelta(index=self._call_index, id=id)
        if self._custom:
            call.type, call.custom = id and "custom", wire.CustomCallDelta(name=name, input=text)
        else:
            call.type, call.function = id and "function", wire.FunctionCallDelta(name=name, arguments=text)
        self._send(wire.Delta(tool_calls=[call]))

    def _send(self, delta: wire.Delta) -> None:
        self._emit(self._frame(delta))

    def _frame(self, delta: wire.Delta, logprobs: wire.Logprobs | None = None) -> bytes:
        choice = wire.ChunkChoice(index=self._index, delta=delta, logprobs=logprobs)
        return data_frame(self._encoder.chunk([choice]))


def _annotations(part: Text, offset: int) -> list[wire.Annotation]:
    return [
        wire.Annotation(
            url_citation=wire.UrlCitation(
                url=citation.url,
                title=citation.title,
                start_index=offset + (citation.start or 0),
                end_index=offset + (citation.end or 0),
            )
        )
        for citation in part.citations or ()
        if citation.url is not None
    ]


def _note(item: Item) -> str:
    """Work that is already done is told among the reasoning, where no client takes it for a call to run."""
    match item:
        case ToolRun():
            outcome = "failed" if item.is_error else "returned"
            return f"\n[{item.name}({item.arguments}) {outcome}: {item.output}]\n"
        case ToolResult():
            return f"\n[{item.call_id} {'failed' if item.is_error else 'returned'}: {item.text}]\n"
        case Opaque():
            fields = next(iter((item.native or {}).values()), {})
            return f"\n[{fields.get('type', 'item')}]\n"
    raise _inexpressible(f"a {type(item).__name__} item")


def _inexpressible(what: str) -> GatewayError:
    message = f"The answer has {what}, which Chat Completions cannot carry. Use the Responses API."
    return GatewayError(message, code="unsupported_output")
