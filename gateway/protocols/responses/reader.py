"""A Responses upstream's answer as core events."""

from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.events import Arguments, Finish, Usage
from gateway.core.items import (
    Citation,
    Item,
    Message,
    Opaque,
    Picture,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolRun,
    merged,
)
from gateway.core.turn import Turn
from gateway.models import responses as wire
from gateway.models.decode import InvalidRequest, convert
from gateway.protocols.client import AGENT, Dialect, cannot_be_carried, upstream_error
from gateway.protocols.indexed_reader import IndexedReader, unreadable
from gateway.protocols.responses.items import citation_from_wire, item_from_wire, logprobs_from_wire
from gateway.protocols.responses.tools import PROTOCOL
from gateway.protocols.signatures import for_client
from gateway.protocols.tool_names import ToolNameMap

Json = dict[str, Any]

_STREAMED = {"message": "content", "function_call": "arguments", "custom_tool_call": "input"}
_TRANSLATED = {*_STREAMED, "reasoning", "tool_search_call", "mcp_call", "compaction"}
# A client of another protocol can do without the record of work that the vendor did on the way.
_VENDORS_WORK = {
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "mcp_list_tools",
    "tool_search_output",
}
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_THOUGHTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_USAGE = {"input_tokens", "output_tokens", "total_tokens", "input_tokens_details", "output_tokens_details"}
# The gateway's own Response has these. The upstream's `service_tier` says what it did, not what was asked.
_RESPONSE_KEYS = frozenset({"object", "output_text", *wire.Response.__struct_encode_fields__}) - {
    "service_tier"
}
_MESSAGE_KEYS = frozenset({"type", *wire.Message.__struct_encode_fields__})


# Looser than the wire structs: servers leave out fields that OpenAI requires, and vendors add types.
class _Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _ResponsesEvent(Struct):
    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    content_index: int = 0
    summary_index: int = 0
    delta: Any = None
    logprobs: msgspec.Raw = msgspec.Raw(b"[]")
    item: Json | None = None
    annotation: Json | None = None
    response: _Response | None = None
    error: Any = None


class _Part(Struct):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    annotations: list[Json] | None = None
    logprobs: list[wire.Logprob] | None = None


class _StreamedItem(Struct):
    """What the deltas of one item have said, so that its `done` event adds only the rest."""

    opened: bool = False
    spoke: bool = False
    cited: bool = False
    done: bool = False
    arguments: list[str] = []
    thought: tuple[str, int] | None = None  # the kind and the number of the last part


_decode_event = msgspec.json.Decoder(_ResponsesEvent).decode
_decode_response = msgspec.json.Decoder(_Response).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_logprobs = msgspec.json.Decoder(list[wire.Logprob] | None).decode


class ResponsesReader(IndexedReader):
    def __init__(self, turn: Turn, dialect: Dialect) -> None:
        super().__init__()
        self._turn = turn
        self._dialect = dialect
        self._as_sent = turn.protocol == PROTOCOL  # so the client gets the fields that we do not know
        self._logprobs = turn.logprobs is not None
        self._cap = turn.max_output_tokens
        self._heard: dict[Hashable, _StreamedItem] = {}
        self._usage = Usage()
        self._finish = Finish()

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.closed = True
            return
        event = _decode_event(data)
        kind = event.type
        item_key: Hashable = event.output_index
        if item_key is None:
            item_key = event.item_id or _name(event.item or {})
        if type(event.delta) is str:
            self._delta(item_key, event, event.delta)
        elif kind == "response.output_item.added" and event.item:
            self._added(item_key, event.item)
        elif kind == "response.output_item.done" and event.item:
            self._done(item_key, event.item)
        elif kind == "response.output_text.annotation.added" and event.annotation:
            self._of(item_key).cited = True
            self.add(_part_lane(item_key, event), _citation(event.annotation))
        elif kind in _ENDS and event.response:
            self.closed = True
            self._ending(replace(event.response, status=kind.removeprefix("response.")))
            if self._as_sent:
                self._keep_vendor_fields(_decode_fields(data)["response"])
        elif kind == "error" or event.error:
            raise upstream_error(data)

    def whole(self, body: bytes) -> None:
        response = _decode_response(body)
        if response.output is None and not response.error:
            raise unreadable("it is not a Response")
        self._ending(response)
        if self._as_sent:
            self._keep_vendor_fields(body)

    def flush(self) -> None:
        super().flush()
        self.events += (self._usage, self._finish)

    def _keep_vendor_fields(self, response: bytes | msgspec.Raw) -> None:
        fields = _decode_fields(response)
        unknown = {
            name: msgspec.json.decode(raw) for name, raw in fields.items() if name not in _RESPONSE_KEYS
        }
        self._finish.native = {PROTOCOL: unknown} if unknown else None

    def _item(self, fields: Json) -> Item:
        item, unknown = _item(fields)
        if unknown and self._as_sent:
            item.native = merged(item.native, {PROTOCOL: unknown})
        if type(item) is Reasoning and item.signature:
            item.signature = for_client(item.signature, self._turn, self._dialect, PROTOCOL)
        elif type(item) is ToolCall and all(tool.name != item.name for tool in self._turn.tools):
            item.name = ToolNameMap(self._turn, PROTOCOL).restored(item.name, "").name
        elif type(item) is Opaque and self._turn.protocol not in (PROTOCOL, AGENT):
            kind = str(fields.get("type"))
            if kind == "image_generation_call" and isinstance(fields.get("result"), str):
                return Picture(fields["result"], str(fields.get("output_format") or "png"))
            if kind not in _VENDORS_WORK:
                raise cannot_be_carried(fields.get("type"))
        return item

    def _of(self, item_key: Hashable) -> _StreamedItem:
        return self._heard.get(item_key) or self._heard.setdefault(item_key, _StreamedItem())

    def _delta(self, item_key: Hashable, event: _ResponsesEvent, delta: str) -> None:
        kind, heard = event.type, self._of(item_key)
        if kind == "response.output_text.delta":
            logprobs = logprobs_from_wire(_decode_logprobs(event.logprobs) or ()) if self._logprobs else None
            if delta or logprobs:
                heard.spoke = True
                self.add(_part_lane(item_key, event), Text(delta, logprobs) if logprobs else delta)
        elif not delta:
            return
        elif kind in _ARGUMENTS:
            heard.arguments.append(delta)
            self.add(item_key, Arguments(delta))
        elif kind in _THOUGHTS:
            part = kind, event.summary_index + event.content_index
            if heard.thought is None or heard.thought[0] == kind:  # the text or its summary, not both
                self.add(item_key, Reasoning(delta if heard.thought in (None, part) else f"\n\n{delta}"))
                heard.thought = part
        elif kind == "response.refusal.delta":
            heard.spoke = True
            self.add(item_key, Refusal(delta))

    def _added(self, item_key: Hashable, fields: Json) -> None:
        kind = fields.get("type")
        if kind in ("function_call", "custom_tool_call") or (kind == "message" and fields.get("phase")):
            self._of(item_key).opened = True
            self.add(item_key, self._item(fields | {_STREAMED[kind]: None}))

    def _done(self, item_key: Hashable, fields: Json) -> None:
        heard, item = self._of(item_key), self._item(fields)
        if heard.done:
            return
        heard.done = True
        if isinstance(item, Message) and (heard.spoke or heard.opened or heard.cited):
            for part in item.content:
                if not heard.spoke and isinstance(part, Text | Refusal):
                    self.add(item_key, replace(part, citations=None) if isinstance(part, Text) else part)
                if not heard.cited and isinstance(part, Text):
                    for citation in part.citations or ():
                        self.add(item_key, citation)
        elif isinstance(item, ToolCall) and heard.opened:
            said = "".join(heard.arguments)
            if item.arguments.startswith(said):
                self.add(item_key, Arguments(item.arguments[len(said) :]))
        elif isinstance(item, Reasoning):
            rest = replace(item, text="") if heard.thought else item
            if rest.text or rest.signature or rest.native:
                self.add(item_key, rest)
        else:
            self.add(item_key, item)
        if isinstance(item, ToolCall) and fields.get("status") == "incomplete":
            self._finish = Finish("length")
        self.stop(item_key)

    def _ending(self, response: _Response) -> None:
        if response.error or response.status not in (None, "completed", "incomplete"):
            raise upstream_error(response.error or f"its response has the status '{response.status}'.")
        streamed = set(self._heard)
        numbered = all(isinstance(item_key, int) for item_key in streamed)
        for index, fields in enumerate(response.output or ()):
            item_key: Hashable = _name(fields) if _name(fields) in streamed else index
            if numbered or item_key in streamed:
                self._done(item_key, fields)
        self._usage = _usage(response.usage or {})
        # llama.cpp says `completed` even of an answer that the cap cut short.
        if response.status == "incomplete" or (self._cap and self._usage.output_tokens >= self._cap):
            reason = (response.incomplete_details or {}).get("reason")
            self._finish = Finish("content_filter" if reason == "content_filter" else "length")
        self.finished = True


def _name(item: Json) -> str:
    """What a server that sends no indexes calls an item. llama.cpp's calls have only a `call_id`."""
    return str(item.get("id") or item.get("call_id"))


def _part_lane(item_key: Hashable, event: _ResponsesEvent) -> Hashable:
    """A further text of a message becomes a message, so that its citations' spans stay true."""
    return (item_key, event.content_index) if event.content_index else item_key


def _converted(fields: Json, shape: Any) -> tuple[Any, Json]:
    try:
        return convert(fields, shape)
    except InvalidRequest as error:
        raise unreadable(error.message.rstrip(".")) from None


def _citation(fields: Json) -> Citation:
    if fields.get("type") == "url_citation":
        return citation_from_wire(_converted(fields, wire.Annotation)[0])
    return Citation(native={PROTOCOL: fields})


def _item(fields: Json) -> tuple[Item, Json]:
    """With its unknown fields."""
    kind, id = fields.get("type"), fields.get("id")
    if not isinstance(kind, str) or kind not in _TRANSLATED:
        return Opaque(id=id if isinstance(id, str) else None, native={PROTOCOL: fields}), {}
    if kind == "message":
        parts = [_part(part) for part in msgspec.convert(fields.get("content") or [], list[_Part])]
        native = {PROTOCOL: {"phase": fields["phase"]}} if fields.get("phase") else None
        unknown = {k: v for k, v in fields.items() if k not in _MESSAGE_KEYS and v is not None}
        return Message("assistant", [part for part in parts if part], native=native), unknown
    given = {"call_id": "", _STREAMED[kind]: ""} if kind in _STREAMED else {}
    given |= {name: value for name, value in fields.items() if value is not None}
    struct, unknown = _converted(given, wire.Item)
    item = item_from_wire(struct)
    if not isinstance(item, Opaque | ToolRun):  # the upstream needs those back under its own ids
        item.id = None
    if isinstance(item, ToolCall) and kind == "function_call":
        item.arguments = given["arguments"]  # none mean "{}" only if the call was not cut short
    return item, {name: value for name, value in unknown.items() if name in fields}


def _part(part: _Part) -> Text | Refusal | None:
    if part.text is None:
        if part.type not in ("", "output_text", "refusal"):
            raise cannot_be_carried(part.type)
        return None if part.refusal is None else Refusal(part.refusal)
    citations = [_citation(annotation) for annotation in part.annotations or ()]
    return Text(part.text, logprobs_from_wire(part.logprobs or ()), citations or None)


def _usage(fields: Json) -> Usage:
    inputs, outputs = (
        msgspec.convert(fields.get(f"{side}_tokens_details") or {}, Json) for side in ("input", "output")
    )
    known = ({"cached_tokens", "cache_write_tokens"}, {"reasoning_tokens"})
    details = {name: value for name, value in fields.items() if name not in _USAGE}
    if inputs.keys() - known[0]:
        details["input_tokens_details"] = dict.fromkeys(known[0], 0) | inputs
    if outputs.keys() - known[1]:
        details["output_tokens_details"] = dict.fromkeys(known[1], 0) | outputs
    counts = {name: value for name, value in (inputs | outputs | fields).items() if value is not None}
    usage = msgspec.convert(counts | {"native": None}, Usage)
    usage.native = {PROTOCOL: details} if details else None
    return usage
