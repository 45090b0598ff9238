"""A run as a chat completion, and as its chunks."""

from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.encoder import Listener
from gateway.core.errors import GatewayError
from gateway.core.items import (
    Citation,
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
from gateway.core.paths import overlaid
from gateway.core.signatures import tagged_signature
from gateway.core.turn import Turn
from gateway.core.vendor_fields import VendorFields
from gateway.models import chat as wire
from gateway.protocols.chat.carried_runs import fields_for_runs, run_line
from gateway.protocols.chat.parts import logprobs_to_wire
from gateway.protocols.chat.signatures import CAME_IN, DETAILS, add_signed, as_detail, signed_fields
from gateway.protocols.chat.tools import call_to_wire
from gateway.protocols.choices import (
    PROTOCOL,
    ChoiceListener,
    ChoicesEncoder,
    around_text,
    as_markdown,
    finish_reason,
    separator,
    with_choice_fields,
)
from gateway.protocols.tool_names import flat_name
from gateway.protocols.wire import data_frame, encode, one_line, with_native

_USUAL_FIELD: tuple[str, ...] = ("reasoning_content",)


class ChatEncoder(ChoicesEncoder):
    def __init__(self, id: str, turn: Turn) -> None:
        super().__init__(id, turn)
        self.legacy = bool(turn.wire.functions)
        self._only_json = turn.format is not None
        self._scored = turn.logprobs is not None

    def listener(self, index: int) -> Listener:
        return _ChatFrames(self, index)

    def chunk(self, choices: list[Any]) -> Any:
        return wire.ChatCompletionChunk(id=self.id, created=self.created, model=self.model, choices=choices)

    def whole(self, answers: list[Answer]) -> Any:
        choices = [
            with_choice_fields(self.choice(index, answer), {}, _fields_to_send_back(answer))
            for index, answer in enumerate(answers)
        ]
        return wire.ChatCompletion(id=self.id, created=self.created, model=self.model, choices=choices)

    def choice(self, index: int, answer: Answer) -> wire.Choice:
        content = refusal = thought = ""
        calls: list[ToolCall] = []
        annotations: list[wire.Annotation] = []
        logprobs: list[Logprob] = []
        thought_fields = _USUAL_FIELD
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
                calls.append(_signed_call(item, answer.items[number - 1] if number else None))
            elif isinstance(item, Reasoning):
                thought += item.text
                thought_fields = tuple(item.native_to(CAME_IN)) or thought_fields
            elif isinstance(item, Picture):
                content += self.picture(item)
            else:
                thought += _note(item)
        message = wire.ResponseMessage(
            content=content or (None if calls or refusal else ""),
            refusal=refusal or None,
            annotations=annotations or None,
        )
        for field in thought_fields:
            setattr(message, field, thought or None)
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


class _ChatFrames(ChoiceListener):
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
        self._thought_fields = _USUAL_FIELD
        self._send(wire.Delta(role="assistant"))

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        if logprobs or self.waiting is not None:
            self._emit(self._frame(wire.Delta(content=delta), self._encoder.scores(logprobs)))
        else:
            self._emit(self._text % one_line(encode(delta)))

    def refusal(self, delta: str) -> None:
        if delta:
            self._send(wire.Delta(refusal=delta))

    def reasoning(self, delta: str) -> None:
        if self.waiting is not None or len(self._thought_fields) > 1:
            return self._send(self._thought_delta(delta))
        if not self._thought:
            self._thought = around_text(
                self._frame(self._thought_delta("")), self._thought_fields[0].encode()
            )
        self._emit(self._thought % one_line(encode(delta)))

    def item_opened(self, item: Item) -> None:
        super().item_opened(item)
        if isinstance(item, ToolCall):
            self._call_index += 1
            self._custom = item.kind == "custom"
            self._send_call(_signed_call(item, self.closed[-1] if self.closed else None), "")
        elif isinstance(item, Reasoning) and (fields := tuple(item.native_to(CAME_IN))):
            self._thought_fields, self._thought = fields, b""
        elif isinstance(item, Picture):
            self.text(self._encoder.picture(item), None)
        elif not isinstance(item, (Message, Reasoning)):
            self.reasoning(_note(item))

    def arguments(self, delta: str) -> None:
        self._send_call(None, delta)

    def progress(self, text: str) -> None:
        chunk = self._encoder.chunk([wire.ChunkChoice(index=self._index, delta=wire.Delta())])
        self._emit(data_frame(msgspec.to_builtins(chunk) | {"x_gateway_progress": text}))

    def finished(self, answer: Answer) -> None:
        whole = self._encoder.choice(self._index, answer)
        # Annotations come at once: OpenAI's stream helper cannot add to a list whose members lack an index.
        if whole.message.annotations or whole.message.content == "":
            self._send(wire.Delta(content="", annotations=whole.message.annotations))
        if fields := _fields_to_send_back(answer):
            self.vendor_fields(VendorFields(message=fields))
            self._send(wire.Delta())
        last = wire.ChunkChoice(index=self._index, delta=wire.Delta(), finish_reason=whole.finish_reason)
        self._emit(self.last_frame(self._encoder.chunk([last]), answer, self._encoder.tells_usage))

    def _thought_delta(self, text: str) -> wire.Delta:
        return replace(wire.Delta(), **dict.fromkeys(self._thought_fields, text))

    def _send_call(self, opened: ToolCall | None, text: str) -> None:
        id, name = (opened.call_id, flat_name(opened)) if opened else (None, None)
        if self._encoder.legacy:
            return self._send(wire.Delta(function_call=wire.FunctionCallDelta(name=name, arguments=text)))
        call = wire.ToolCallDelta(index=self._call_index, id=id)
        if self._custom:
            call.type, call.custom = id and "custom", wire.CustomCallDelta(name=name, input=text)
        else:
            call.type, call.function = id and "function", wire.FunctionCallDelta(name=name, arguments=text)
        self._send(wire.Delta(tool_calls=[with_native(PROTOCOL, call, opened) if opened else call]))

    def _send(self, delta: wire.Delta) -> None:
        self._emit(self._frame(delta))

    def _frame(self, delta: wire.Delta, logprobs: wire.Logprobs | None = None) -> bytes:
        choice = wire.ChunkChoice(index=self._index, delta=delta, logprobs=logprobs)
        return self.frame(self._encoder.chunk([choice]))


def _signed_call(call: ToolCall, before: Item | None) -> ToolCall:
    signed = signed_fields(before) if isinstance(before, Reasoning) else None
    if not (signed and signed.on_call):
        return call
    return replace(call, native={PROTOCOL: call.native_to(PROTOCOL) | signed.fields})


def _fields_to_send_back(answer: Answer) -> dict[str, Any]:
    """The message's tool runs and signatures."""
    fields = fields_for_runs(answer.items)
    for item in answer.items:
        if type(item) is Reasoning and (signature := tagged_signature(item.signature)):
            if signature.protocol != PROTOCOL:
                add_signed(fields, as_detail(item, len(fields.get(DETAILS, ()))))
            elif (signed := signed_fields(item)) and not signed.on_call:
                add_signed(fields, signed.fields)
    return fields


def _annotations(part: Text, offset: int) -> list[Any]:
    annotations = (_annotation(citation, offset) for citation in part.citations or ())
    return [annotation for annotation in annotations if annotation]


def _annotation(citation: Citation, offset: int) -> Any:
    """Empty for one that only another protocol knows."""
    if citation.url is None:
        return citation.native_to(PROTOCOL)
    source = wire.UrlCitation(
        url=citation.url,
        title=citation.title,
        start_index=offset + (citation.start or 0),
        end_index=offset + (citation.end or 0),
    )
    return overlaid(citation.native_to(PROTOCOL), msgspec.to_builtins(wire.Annotation(url_citation=source)))


def _note(item: Item) -> str:
    """Work that is already done is told among the reasoning, where no client takes it for a call to run."""
    match item:
        case ToolRun():
            return run_line(item)
        case ToolResult():
            return f"\n[{item.call_id} {'failed' if item.is_error else 'returned'}: {item.text}]\n"
        case Opaque():
            fields = next(iter((item.native or {}).values()), {})
            return f"\n[{fields.get('type', 'item')}]\n"
    raise _inexpressible(f"a {type(item).__name__} item")


def _inexpressible(what: str) -> GatewayError:
    message = f"The answer has {what}, which Chat Completions cannot carry. Use the Responses API."
    return GatewayError(message, code="unsupported_output")
