"""A run as a Message, and as Messages events."""

from typing import Any

import msgspec

from gateway.core.encoder import Emit, Encoder, Listener
from gateway.core.errors import GatewayError, unavailable
from gateway.core.events import Usage
from gateway.core.items import (
    Carrier,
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
    ToolRun,
)
from gateway.core.outcome import Answer, Outcome
from gateway.core.turn import Turn
from gateway.models import messages as wire
from gateway.protocols.errors import anthropic_error
from gateway.protocols.messages.blocks import (
    EVENT_FIELDS,
    MESSAGE_FIELDS,
    PROTOCOL,
    citation_to_wire,
    json_object,
    run_to_blocks,
    thinking_block,
)
from gateway.protocols.messages.carried_runs import RunCarrier
from gateway.protocols.messages.request import BETA_HEADER
from gateway.protocols.messages.usage import usage_to_wire
from gateway.protocols.wire import data_frame, encode, event_frame, one_line, with_native

_MESSAGE_STOP = event_frame(wire.MessageStop())
_NO_STOP = msgspec.to_builtins(wire.Stop())
_TEXT_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"text_delta","text":%b}}\n\n'
)


class MessagesEncoder(Encoder, Listener):
    """Clients run a `tool_use` block once it stops, and the SDKs make an `input` of half a JSON text.

    So a call is sent when it is whole. Only a client that asks for eager input sees it earlier.
    """

    keep_alive = event_frame(wire.Ping())

    def __init__(self, id: str, turn: Turn) -> None:
        self._id = id
        self._turn = turn
        self._index = -1
        self._open = False
        self._opened = Carrier()  # the part or item whose block starts with its first delta
        self._runs = RunCarrier(in_thinking=turn.thinking not in (None, "disabled"))
        self._emit: Emit = lambda frame: None

    def begin(self, emit: Emit, usage: Usage) -> None:
        self._emit = emit
        message = wire.Message(id=self._id, model=self._turn.model, usage=usage_to_wire(usage))
        emit(event_frame(wire.MessageStart(message=with_native(MESSAGE_FIELDS, message, usage))))

    def listener(self, index: int) -> Listener:
        return self

    def end(self, outcome: Outcome) -> bytes:
        if error := _failure(outcome):
            return b"event: error\ndata: %b\n\n" % one_line(encode(anthropic_error(error)[1]))
        answer = outcome.answers[0]
        stop: Any = _NO_STOP | _stop(answer)
        delta = wire.MessageDelta(
            context_management=stop.pop("context_management", None),
            delta=stop,
            usage=usage_to_wire(outcome.usage, wire.DeltaUsage),
        )
        frame = data_frame(with_native(EVENT_FIELDS, delta, answer.finish))
        return b"event: message_delta\n" + frame + _MESSAGE_STOP

    def body(self, outcome: Outcome) -> bytes:
        if error := _failure(outcome):
            raise error
        answer = outcome.answers[0]
        _check_calls(answer)
        content = [self._runs.with_held_runs(block) for item in answer.items for block in self._blocks(item)]
        content += self._runs.last_blocks()
        usage = usage_to_wire(outcome.usage)
        message = wire.Message(id=self._id, model=self._turn.model, content=content, usage=usage)
        native = answer.finish.native_to
        return encode(
            msgspec.to_builtins(message) | native(MESSAGE_FIELDS) | native(EVENT_FIELDS) | _stop(answer)
        )

    def part_opened(self, part: Text | Refusal) -> None:
        self._opened = part

    def item_opened(self, item: Item) -> None:
        self._opened = item
        if isinstance(item, ToolCall) and self._is_eager(item):
            self._start(_tool_use(item, {}))
        elif isinstance(item, Picture):
            raise _no_pictures()

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        if delta:
            if not self._open:
                self._start(with_native(PROTOCOL, wire.TextBlock(text=""), self._opened))
            self._emit(_TEXT_DELTA % (self._index, one_line(encode(delta))))

    def refusal(self, delta: str) -> None:
        self.text(delta, None)

    def citation(self, citation: Citation) -> None:
        if cited := citation_to_wire(citation):
            if not self._open:
                self._start(wire.TextBlock(text=""))
            self._delta(wire.CitationsDelta(citation=cited))

    def reasoning(self, delta: str) -> None:
        if not self._open:
            self._start(with_native(PROTOCOL, wire.ThinkingBlock(thinking=""), self._opened))
        self._delta(wire.ThinkingDelta(thinking=delta))

    def arguments(self, delta: str) -> None:
        if self._open:
            self._delta(wire.InputJsonDelta(partial_json=delta))

    def progress(self, text: str) -> None:
        self._emit(b"event: ping\n" + data_frame({"type": "ping", "x_gateway_progress": text}))

    def part_closed(self, part: Text | Refusal) -> None:
        if self._open:
            self._close()

    def item_closed(self, item: Item) -> None:
        if isinstance(item, Message):
            return
        if self._open:
            if isinstance(item, Reasoning):
                self._delta(
                    wire.SignatureDelta(signature=msgspec.to_builtins(thinking_block(item))["signature"])
                )
            elif isinstance(item, ToolCall) and _input(item) is None:
                self._open = False  # a block that never stops is never run
                return
            return self._close()
        for block in self._blocks(item):
            self._send_whole(msgspec.to_builtins(block))

    def finished(self, answer: Answer) -> None:
        _check_calls(answer)
        for block in self._runs.last_blocks():
            self._send_whole(block)

    def _blocks(self, item: Item) -> list[Any]:
        match item:
            case Message():
                blocks = [
                    (_text_block(part), part) for part in item.content if isinstance(part, Text | Refusal)
                ]
                return [
                    with_native(PROTOCOL, block, part)
                    for block, part in blocks
                    if block.text or block.citations
                ]
            case Reasoning() if item.text or item.signature:
                return [with_native(PROTOCOL, thinking_block(item), item)]
            case ToolCall() if (arguments := _input(item)) is not None:
                return [_tool_use(item, arguments)]
            case ToolRun():  # without the beta, a client may not know its blocks
                return run_to_blocks(item) if self._has_beta("mcp-client") else self._runs.take(item)
            case Opaque() if native := item.native_to(PROTOCOL):
                return [native]
            case Picture():
                raise _no_pictures()
        return []

    def _send_whole(self, block: dict[str, Any]) -> None:
        """In the deltas from which clients build a block of its type."""
        if "input" in block:
            self._start(block | {"input": {}})
            self._delta(wire.InputJsonDelta(partial_json=encode(block["input"]).decode()))
        elif block.get("type") == "thinking":
            self._start(wire.ThinkingBlock(thinking=""))
            self._delta(wire.SignatureDelta(signature=block["signature"]))
        elif block.get("type") == "compaction":
            contents = {name: block.get(name) for name in ("content", "encrypted_content")}
            self._start(block | dict.fromkeys(contents))
            self._delta(wire.CompactionDelta(**contents))
        else:
            self._start(block)
        self._close()

    def _has_beta(self, name: str) -> bool:
        return any(beta.startswith(name) for beta in self._turn.other.get(BETA_HEADER, ()))

    def _is_eager(self, call: ToolCall) -> bool:
        tool = next((tool for tool in self._turn.tools if tool.name == call.name), None)
        asked = tool and tool.native_to(PROTOCOL).get("eager_input_streaming")
        return self._has_beta("fine-grained-tool-streaming") if asked is None else bool(asked)

    def _start(self, block: Any) -> None:
        self._index += 1
        self._open = True
        block = self._runs.with_held_runs(block)
        self._emit(event_frame(wire.ContentBlockStart(index=self._index, content_block=block)))

    def _delta(self, delta: wire.Delta) -> None:
        self._emit(event_frame(wire.ContentBlockDelta(index=self._index, delta=delta)))

    def _close(self) -> None:
        self._open = False
        self._emit(event_frame(wire.ContentBlockStop(index=self._index)))


def _failure(outcome: Outcome) -> GatewayError | None:
    if outcome.error or outcome.status in ("completed", "incomplete"):
        return outcome.error
    return unavailable("The server stopped before the answer was complete. Try again.")


def _check_calls(answer: Answer) -> None:
    if answer.finish.reason != "stop":
        return
    for item in answer.items:
        if isinstance(item, ToolCall) and _input(item) is None:
            message = f"The call of '{item.name[:256]}' has arguments that are not a whole JSON object."
            raise GatewayError(message, status=502, code="invalid_tool_arguments")


def _no_pictures() -> GatewayError:
    return GatewayError("The answer has an image, which Messages cannot carry. Ask through /responses.")


def _input(call: ToolCall) -> dict[str, Any] | None:
    """None for a call that must not be run."""
    return json_object(call.arguments) if call.status == "completed" else None


def _tool_use(call: ToolCall, arguments: dict[str, Any]) -> Any:
    return with_native(PROTOCOL, wire.ToolUseBlock(id=call.call_id, name=call.name, input=arguments), call)


def _text_block(part: Text | Refusal) -> wire.TextBlock:
    citations = part.citations if isinstance(part, Text) else None
    cited = [each for citation in citations or () if (each := citation_to_wire(citation))]
    return wire.TextBlock(text=part.text, citations=cited or None)


def _stop(answer: Answer) -> dict[str, Any]:
    """The fields that say how it ended. A Messages upstream's own words win."""
    finish = answer.finish
    stop: dict[str, Any] = {"stop_reason": "end_turn"}
    if finish.reason == "length":
        stop["stop_reason"] = "max_tokens"
    elif answer.calls_tools:
        stop["stop_reason"] = "tool_use"
    elif finish.reason == "content_filter" or any(
        type(part) is Refusal for item in answer.items if type(item) is Message for part in item.content
    ):
        stop["stop_reason"] = "refusal"
    elif finish.stop_sequence is not None:
        stop = {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_sequence}
    return stop | finish.native_to(PROTOCOL)
