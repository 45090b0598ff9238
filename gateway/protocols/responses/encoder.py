"""A run as a Response, and as Responses events."""

from collections.abc import Callable
from typing import Any

import msgspec

from gateway.core.assembler import Assembler
from gateway.core.encoder import Emit, Encoder, Listener
from gateway.core.errors import RATE_LIMITED, SERVER_ERROR, GatewayError
from gateway.core.events import Arguments, Usage
from gateway.core.items import Citation, Item, Logprob, Reasoning, Refusal, Text, ToolCall
from gateway.core.outcome import Answer, Outcome
from gateway.models import responses as wire
from gateway.protocols.errors import openai_error_type
from gateway.protocols.responses.items import (
    citation_from_wire,
    citation_to_wire,
    is_representable,
    item_from_wire,
    item_to_wire,
    logprobs_from_wire,
    logprobs_to_wire,
    part_to_wire,
    usage_to_wire,
)
from gateway.protocols.responses.tools import PROTOCOL
from gateway.protocols.wire import encode, event_frame

Template = dict[str, Any]

_REASONS = {"length": "max_output_tokens"}
_TERMINAL: dict[str, Any] = {"completed": wire.ResponseCompleted, "incomplete": wire.ResponseIncomplete}
_ADDED = b"event: response.output_item.added\n"
_DONE = b"event: response.output_item.done\n"


class _ProgressEvent(msgspec.Struct, tag="gateway:progress"):
    """Ours. Open Responses has a server prefix its own events so, and clients pass over them."""

    sequence_number: int
    text: str


def response(template: Template, outcome: Outcome) -> Any:
    answer, status = outcome.answers[0], outcome.status
    whole = template | {
        "status": status,
        "output": [_item(template, i) for i in answer.items if is_representable(i)],
    }
    if answer.finish.native:
        whole |= answer.finish.native_to(PROTOCOL)
    if outcome.ended_at is not None:
        whole["usage"] = usage_to_wire(outcome.usage)
    if status == "completed":
        whole["completed_at"] = int(outcome.ended_at or 0)
    elif status == "incomplete":
        whole["incomplete_details"] = {"reason": _REASONS.get(answer.finish.reason, answer.finish.reason)}
    elif error := outcome.error:
        whole["error"] = {"type": openai_error_type(error), "code": _code(error), "message": error.message}
    return whole


def _code(error: GatewayError) -> str:
    if error.status >= 500:  # the vendor has no finer code for these, and clients retry on this one
        return SERVER_ERROR
    return error.code or (RATE_LIMITED if error.status == 429 else "invalid_prompt")


def _item(template: Template, item: Item) -> Any:
    if "response_id" not in template:
        return item_to_wire(item)
    labels = {"response_id": template["id"], "agent_reference": template.get("agent_reference")}
    return msgspec.to_builtins(item_to_wire(item)) | labels


class ResponsesEncoder(Encoder, Listener):
    def __init__(self, template: Template, frame: Callable[[Any], bytes] = event_frame) -> None:
        """`frame` turns an event into bytes: by default, an SSE frame."""
        self._frame = frame
        self._template = template
        self._number = 0
        self._index = -1
        self._item: Item | None = None
        self._place: dict[str, Any] = {}  # the fields that say where the next body event belongs
        self._annotations = 0
        self._unclosed = b""  # recalled frames of an item that its run left open
        self._emit: Emit = lambda frame: None

    def recall(self, frames: bytes) -> None:
        # Text cannot pass for these markers: JSON holds no raw newline.
        self._number += frames.count(b"\n\n")
        self._index += frames.count(_ADDED)
        frames = self._unclosed + frames
        added = frames.rfind(_ADDED)
        self._unclosed = frames[added:] if added > frames.rfind(_DONE) else b""

    def begin(self, emit: Emit, usage: Usage) -> None:
        if self._unclosed:
            self._close_recalled(emit)
        self._emit = emit
        if self._number:
            return
        queued, running = ({**self._template, "status": status} for status in ("queued", "in_progress"))
        self._send(wire.ResponseCreated, response=queued if self._template["background"] else running)
        if self._template["background"]:
            self._send(wire.ResponseQueued, response=queued)
        self._send(wire.ResponseInProgress, response=running)

    def listener(self, index: int) -> Listener:
        return self

    def end(self, outcome: Outcome) -> bytes:
        event = _TERMINAL.get(outcome.status, wire.ResponseFailed)
        return self._frame(event(sequence_number=self._number, response=response(self._template, outcome)))

    def body(self, outcome: Outcome) -> bytes:
        return encode(response(self._template, outcome))

    def item_opened(self, item: Item) -> None:
        if is_representable(item):
            self._item = item
            self._index += 1
            self._place = {"item_id": item.id, "output_index": self._index}
            self._send(wire.OutputItemAdded, output_index=self._index, item=_item(self._template, item))

    def part_opened(self, part: Text | Refusal) -> None:
        self._place["content_index"] = self._place.get("content_index", -1) + 1
        self._annotations = 0
        self._send(wire.ContentPartAdded, **self._place, part=part_to_wire(part))

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        place = self._place
        event = wire.OutputTextDelta(
            sequence_number=self._number,
            item_id=place["item_id"],
            output_index=self._index,
            content_index=place["content_index"],
            delta=delta,
            logprobs=logprobs_to_wire(logprobs) if logprobs else [],
        )
        self._emit(self._frame(event))
        self._number += 1

    def refusal(self, delta: str) -> None:
        self._send(wire.RefusalDelta, **self._place, delta=delta)

    def citation(self, citation: Citation) -> None:
        if annotation := citation_to_wire(citation):
            number, self._annotations = self._annotations, self._annotations + 1
            self._send(
                wire.OutputTextAnnotationAdded, **self._place, annotation_index=number, annotation=annotation
            )

    def reasoning(self, delta: str) -> None:
        if "summary_index" not in self._place:
            self._place["summary_index"] = 0
            self._send(wire.ReasoningSummaryPartAdded, **self._place, part=wire.SummaryText(text=""))
        self._send(wire.ReasoningSummaryTextDelta, **self._place, delta=delta)

    def arguments(self, delta: str) -> None:
        assert isinstance(self._item, ToolCall)
        if self._item.kind == "function":
            self._send(wire.FunctionCallArgumentsDelta, **self._place, delta=delta)
        elif self._item.kind == "custom":
            self._send(wire.CustomToolCallInputDelta, **self._place, delta=delta)

    def progress(self, text: str) -> None:
        self._send(_ProgressEvent, text=text)

    def part_closed(self, part: Text | Refusal) -> None:
        whole = part_to_wire(part)
        if isinstance(part, Text):
            logprobs = logprobs_to_wire(part.logprobs)
            self._send(wire.OutputTextDone, **self._place, text=part.text, logprobs=logprobs)
        else:
            self._send(wire.RefusalDone, **self._place, refusal=part.text)
        self._send(wire.ContentPartDone, **self._place, part=whole)

    def item_closed(self, item: Item) -> None:
        if not is_representable(item):
            return
        if isinstance(item, Reasoning) and item.text:
            self._send(wire.ReasoningSummaryTextDone, **self._place, text=item.text)
            self._send(wire.ReasoningSummaryPartDone, **self._place, part=wire.SummaryText(text=item.text))
        elif isinstance(item, ToolCall) and item.status == "completed":
            if item.kind == "function":
                self._send(
                    wire.FunctionCallArgumentsDone, **self._place, name=item.name, arguments=item.arguments
                )
            elif item.kind == "custom":
                self._send(wire.CustomToolCallInputDone, **self._place, input=item.arguments)
        self._send(wire.OutputItemDone, output_index=self._index, item=_item(self._template, item))

    def _send(self, event: Any, **fields: Any) -> None:
        self._emit(self._frame(event(sequence_number=self._number, **fields)))
        self._number += 1

    def _close_recalled(self, emit: Emit) -> None:
        """Hear the open item again in silence, then close it aloud."""
        number, self._index = self._number, self._index - 1
        assembler = Assembler(listener=self)
        for frame in self._unclosed.split(b"\n\n")[:-1]:
            match event := msgspec.json.decode(frame.partition(b"\ndata: ")[2], type=wire.StreamEvent):
                case wire.OutputItemAdded():
                    item = item_from_wire(event.item)
                    assembler.feed(
                        msgspec.structs.replace(item, arguments="") if type(item) is ToolCall else item
                    )
                case wire.OutputTextDelta():
                    assembler.feed(Text(event.delta, logprobs_from_wire(event.logprobs)))
                case wire.OutputTextAnnotationAdded():
                    assembler.feed(citation_from_wire(event.annotation))
                case wire.RefusalDelta():
                    assembler.feed(Refusal(event.delta))
                case wire.ReasoningSummaryTextDelta():
                    assembler.feed(Reasoning(event.delta))
                case wire.FunctionCallArgumentsDelta() | wire.CustomToolCallInputDelta():
                    assembler.feed(Arguments(event.delta))
        self._number, self._emit, self._unclosed = number, emit, b""
        assembler.close("incomplete")


def as_stream(template: Template, outcome: Outcome) -> bytes:
    """An ended response, told as a stream: for a repeated request whose events were not logged."""
    frames: list[bytes] = []
    encoder = ResponsesEncoder(template)
    encoder.begin(frames.append, Usage())
    assembler = Assembler(listener=encoder)
    for item in outcome.answers[0].items:
        assembler.feed(item)
        assembler.close(item.status)
    return b"".join(frames) + encoder.end(outcome)


def queued(template: Template) -> bytes:
    return encode(response(template, Outcome("queued", [Answer()])))
