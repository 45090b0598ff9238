"""A Messages upstream's answer as core events."""

from typing import Any

import msgspec
from msgspec import Struct, field

from gateway.core.events import Arguments, Event, Finish, FinishReason, Usage
from gateway.core.items import REDACTED, Native, Opaque, Reasoning, Text, merged
from gateway.core.turn import Turn
from gateway.protocols.client import AGENT, Dialect, cannot_be_carried, upstream_error
from gateway.protocols.indexed_reader import IndexedReader, unreadable
from gateway.protocols.messages.blocks import (
    EVENT_FIELDS,
    MESSAGE_FIELDS,
    PROTOCOL,
    UNSIGNED,
    citation_from_wire,
    json_object,
)
from gateway.protocols.messages.usage import usage_from_wire
from gateway.protocols.signatures import for_client
from gateway.protocols.tool_names import ToolNameMap, raw_input
from gateway.protocols.upstream_errors import upstream_fault
from gateway.protocols.wire import encode

Json = dict[str, Any]

_REASONS: dict[str | None, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
# These follow from the core's finish and items, so they stay true when an enforcer changes those.
_DERIVED = (None, "end_turn", "stop_sequence", "tool_use", "max_tokens", "refusal")
# The answer is not over. Anthropic's own clients know to ask for the rest.
_PAUSES = ("pause_turn", "compaction", "server_timeout")


# Looser than the wire structs, which refuse the types and fields that a vendor adds over time.
class _Stop(Struct):
    stop_reason: str | None = None
    stop_sequence: str | None = None
    stop_details: Json | None = None
    container: Json | None = None


class _BlockFields(_Stop):
    """A delta, or the part of a block that the core has words for."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    partial_json: str = ""
    caller: Json | None = None
    citation: Json | None = None
    citations: list[Json] | None = None
    content: Any = None
    encrypted_content: Any = None


class _Message(_Stop):
    content: list[Json] | None = None
    usage: Json | None = None
    context_management: Json | None = None
    error: Any = None


class _MessagesEvent(Struct):
    type: str = ""
    index: int = 0
    delta: _BlockFields = field(default_factory=_BlockFields)
    content_block: Json | None = None
    message: _Message | str | None = None
    usage: Json | None = None
    context_management: Json | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_MessagesEvent).decode
_decode_message = msgspec.json.Decoder(_Message).decode

_MESSAGE_KEYS = frozenset({"id", "type", "role", "model", *_Message.__struct_fields__})
_EVENT_KEYS = frozenset(_MessagesEvent.__struct_fields__)
_BLOCK_KEYS = frozenset(_BlockFields.__struct_fields__)


class MessagesReader(IndexedReader):
    def __init__(self, turn: Turn, dialect: Dialect) -> None:
        super().__init__()
        self._turn = turn
        self._dialect = dialect
        self._as_sent = turn.protocol == PROTOCOL  # so the client gets the fields that we do not know
        self._vendor_fields: Native = {}
        self._tool_names = ToolNameMap(turn, PROTOCOL)
        self._wrapped: dict[int, list[str]] = {}  # the arguments of open calls that stand for a custom tool's
        self._usage: Json = {}
        self._told: Usage | None = None
        self._finish = Finish()
        self._citations: dict[int, list[Json]] = {}
        self._vendors: dict[int, tuple[Json, list[str]]] = {}  # open blocks of Anthropic's own, with input

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = _decode_event(data)
        kind = event.type
        if kind == "content_block_delta":
            self.withheld += bool(event.delta.partial_json)  # some blocks are told only at their end
            self._delta(event.index, event.delta)
        elif kind == "content_block_start":
            self._start(event.index, event.content_block or {})
        elif kind == "content_block_stop":
            self._stop(event.index)
        elif kind == "message_start" and isinstance(event.message, _Message):
            if self._as_sent:
                self._keep(MESSAGE_FIELDS, msgspec.json.decode(data)["message"], _MESSAGE_KEYS)
            self._message(event.message)
        elif kind == "message_delta":
            if self._as_sent:
                fields = msgspec.json.decode(data)
                self._keep(EVENT_FIELDS, fields, _EVENT_KEYS)
                self._keep(PROTOCOL, fields.get("delta", {}), _MESSAGE_KEYS)
            self._ending(event.delta, event.usage, event.context_management)
        elif kind == "message_stop":
            self.finished = self.closed = True
        elif kind == "ping":
            self.pings += 1
        elif kind == "error" or event.error:
            raise upstream_error(data)

    def whole(self, body: bytes) -> None:
        message = _decode_message(body)
        if message.error:
            raise upstream_error(body)
        if message.content is None:
            raise unreadable("it is not a Message")
        if self._as_sent:
            self._keep(MESSAGE_FIELDS, msgspec.json.decode(body), _MESSAGE_KEYS)
        self._message(message)
        self.finished = True

    def flush(self) -> None:
        for index in [*self._citations, *self._wrapped]:
            self._stop(index)
        super().flush()
        total, told = usage_from_wire(self._usage), self._told or Usage()
        rest = {name: getattr(total, name) - getattr(told, name) for name in Usage.__match_args__}
        self._finish.native = merged(self._finish.native, self._vendor_fields) or None
        self.events += (Usage(**rest, native=total.native), self._finish)

    def _keep(self, place: str, fields: Json, known: frozenset[str]) -> None:
        if unknown := {name: value for name, value in fields.items() if name not in known}:
            self._vendor_fields[place] = self._vendor_fields.get(place, {}) | unknown

    def _signature(self, value: str) -> str:
        return for_client(value, self._turn, self._dialect, PROTOCOL)

    def _message(self, message: _Message) -> None:
        self._ending(message, message.usage, message.context_management)
        for index, block in enumerate(message.content or ()):
            self._start(-1 - index, block)
            self._stop(-1 - index)

    def _ending(self, stop: _Stop, usage: Json | None, context_management: Json | None) -> None:
        self._usage |= {name: value for name, value in (usage or {}).items() if value is not None}
        reason = stop.stop_reason
        is_known = reason in _DERIVED or reason in _REASONS or reason in _PAUSES
        # Its output is not to be used, and a client that does not know the reason would run its calls.
        if reason == "schema_enforcement_failed" or not (is_known or self._as_sent):
            raise upstream_fault(f"The upstream gave up on the answer ({str(reason)[:100]}).")
        fields = {
            "stop_reason": None if reason in _DERIVED else reason,
            "stop_details": stop.stop_details,
            "container": stop.container,
            "context_management": context_management,
        }
        native = self._finish.native_to(PROTOCOL) | {name: value for name, value in fields.items() if value}
        if reason:
            self.finished = True
            sequence = stop.stop_sequence if reason == "stop_sequence" else None
            is_cut = reason in _PAUSES and not self._as_sent
            self._finish = Finish(_REASONS.get(reason, "length" if is_cut else "stop"), sequence)
        self._finish.native = {PROTOCOL: native} if native else None

    def _add(self, index: int, event: Event) -> None:
        if self._told is None:
            # The input's count goes first, but not sooner: until an event, the request can be retried.
            self._told = usage_from_wire(self._usage)
            if opening := self._vendor_fields.get(MESSAGE_FIELDS):  # `message_start` is made from this event
                self._told.native = merged(self._told.native, {MESSAGE_FIELDS: opening})
            self.events.append(self._told)
        self.add(index, event)

    def _start(self, index: int, fields: Json) -> None:
        kind = fields.get("type")
        if kind not in ("text", "thinking", "redacted_thinking", "tool_use"):
            # Another client can do without the record of work that the vendor did on the way.
            is_work = str(kind).endswith(("_tool_use", "_tool_result", "compaction"))
            if not (is_work or self._turn.protocol in (PROTOCOL, AGENT)):
                raise cannot_be_carried(kind)
            self._vendors[index] = fields, []
            return
        block = msgspec.convert(fields, _BlockFields)
        unknown = {k: v for k, v in fields.items() if k not in _BLOCK_KEYS and v is not None}
        native = {PROTOCOL: unknown} if unknown and self._as_sent else None
        if kind == "tool_use":
            call = self._tool_names.restored(block.name, block.id)
            if call.kind == "custom":
                self._wrapped[index] = []
            call.native = native
            if block.caller and block.caller.get("type") != "direct":
                call.native = merged(native, {PROTOCOL: {"caller": block.caller}})
            self._add(index, call)
            if block.input:
                self._delta(index, _BlockFields(partial_json=encode(block.input).decode()))
        elif kind == "redacted_thinking":
            self._add(index, Reasoning(signature=self._signature(REDACTED + block.data), native=native))
        else:
            if native:
                self._add(index, Text("", native=native) if kind == "text" else Reasoning(native=native))
            self._delta(index, block)

    def _delta(self, index: int, delta: _BlockFields) -> None:
        if delta.text:
            self._add(index, delta.text)
        elif index in self._vendors:
            block, pieces = self._vendors[index]
            pieces.append(delta.partial_json)
            if delta.type == "compaction_delta":
                block |= {"content": delta.content, "encrypted_content": delta.encrypted_content}
        elif index in self._wrapped:
            self._wrapped[index].append(delta.partial_json)
        elif delta.partial_json:
            self._add(index, Arguments(delta.partial_json))
        elif (signature := delta.signature if delta.signature != UNSIGNED else None) or delta.thinking:
            self._add(index, Reasoning(delta.thinking, self._signature(signature) if signature else None))
        if delta.citation or delta.citations:
            # They come before their text, and the core measures a citation's span as it arrives.
            cited = [delta.citation] if delta.citation else delta.citations or []
            self._citations.setdefault(index, []).extend(cited)

    def _stop(self, index: int) -> None:
        for citation in self._citations.pop(index, ()):
            self._add(index, citation_from_wire(citation))
        if index in self._wrapped:
            self._add(index, Arguments(raw_input("".join(self._wrapped.pop(index)))))
        if index in self._vendors:
            block, pieces = self._vendors.pop(index)
            if text := "".join(pieces):
                block["input"] = json_object(text) or {}
            self._add(index, Opaque(native={PROTOCOL: block}))
        self.stop(index)
