"""A conversation as `system` and `messages`, in the order that Anthropic demands."""

import re
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.items import (
    Compaction,
    Item,
    Message,
    Opaque,
    Part,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
)
from gateway.core.turn import Turn
from gateway.protocols.client import Dialect
from gateway.protocols.messages.blocks import PROTOCOL, json_object, part_to_block, thinking_block
from gateway.protocols.messages.request import Request, is_billing_line
from gateway.protocols.replay import BLANK, GO_ON
from gateway.protocols.tool_names import ToolNameMap

Json = dict[str, Any]

_ILLEGAL_IN_ID = re.compile(r"[^A-Za-z0-9_-]")


class _Draft(Struct):
    """A message that is being written, with the results of its calls, which must come directly after it."""

    role: str
    blocks: list[Any] = []
    fields: Json = {}
    calls: list[Json] = []  # those that go after its other blocks
    awaited: int = 0
    results: list[Json] = []


def prompt(turn: Turn, dialect: Dialect, tool_names: ToolNameMap) -> Json:
    """For a turn that has been `fitted`."""
    writer = _MessagesWriter(dialect, tool_names, as_sent=turn.protocol == PROTOCOL)
    writer.system += _blocks([Text(text) for text in _instructions(turn)])
    for item in turn.input:
        writer.add(item)
    messages = writer.messages()
    # In this protocol a final assistant message is a prefill.
    if not messages or (
        turn.protocol != PROTOCOL and not turn.prefill and messages[-1]["role"] == "assistant"
    ):
        messages.append({"role": "user", "content": GO_ON})
    return {"system": _content(writer.system) or None, "messages": messages}


def _instructions(turn: Turn) -> list[str]:
    """A Messages client's own blocks stay apart, unless the gateway has changed their text."""
    blocks = turn.wire.system if isinstance(turn.wire, Request) and isinstance(turn.wire.system, list) else []
    billing = [block.text for block in blocks if is_billing_line(block)]
    texts = [block.text for block in blocks if not is_billing_line(block)]
    return billing + (texts if "\n".join(texts) == turn.instructions else [turn.instructions or ""])


class _MessagesWriter:
    def __init__(self, dialect: Dialect, tool_names: ToolNameMap, as_sent: bool) -> None:
        self.system: list[Any] = []
        self._dialect = dialect
        self._tool_names = tool_names
        self._as_sent = as_sent
        self._drafts: list[_Draft] = []
        self._callers: dict[str, _Draft] = {}

    def add(self, item: Item) -> None:
        match item:
            case Message():
                self._add_message(item)
            case ToolCall():
                draft = self._callers[item.call_id] = self._draft("assistant")
                (draft.blocks if self._as_sent else draft.calls).append(self._use(item))
                draft.awaited += 1
            case ToolResult():
                if caller := self._callers.pop(item.call_id, None):
                    caller.awaited -= 1
                (caller.results if caller else self._draft("user").blocks).append(self._result(item))
            # Anthropic refuses thinking that it did not sign. Other servers read it.
            case Reasoning() if item.signature or (item.text and self._dialect.reasoning_fields):
                block = msgspec.to_builtins(thinking_block(item)) | item.native_to(PROTOCOL)
                self._draft("assistant").blocks.append(block if item.signature else block | {"signature": ""})
            case Opaque() if native := item.native_to(PROTOCOL):
                self._draft("assistant").blocks.append(native)
            case Compaction():
                raise GatewayError("This model cannot read another server's compaction item.", param="input")

    def messages(self) -> list[Json]:
        messages: list[Json] = []
        results: list[Json] = []
        for draft in self._drafts:
            # Anthropic refuses a message that ends in thinking, as one does that the cap cut short.
            while not draft.calls and draft.blocks and _is_thinking(draft.blocks[-1]):
                draft.blocks.pop()
            if not (draft.blocks or draft.calls or draft.fields):
                continue
            if results and draft.role != "user":
                messages.append({"role": "user", "content": results})
                results = []
            content = _content(results + draft.blocks + draft.calls)
            messages.append({"role": draft.role, "content": content, **draft.fields})
            results = draft.results
        return [*messages, {"role": "user", "content": results}] if results else messages

    def _draft(self, role: str) -> _Draft:
        last = self._drafts[-1] if self._drafts else None
        if last is None or last.role != role or (last.results and not last.awaited):
            self._drafts.append(last := _Draft(role))
        return last

    def _add_message(self, message: Message) -> None:
        role: str = message.role
        blocks, fields = _blocks(message.content), message.native_to(PROTOCOL)
        if role in ("system", "developer"):
            is_text = all(isinstance(part, Text) for part in message.content)
            if is_text and not (self._drafts or fields):
                self.system += blocks
                return
            role = "system" if self._as_sent or (is_text and self._dialect.late_system) else "user"
        if not blocks and message.role == "user" and not (self._drafts and self._drafts[-1].results):
            blocks = _blocks([Text(BLANK)])
        if blocks or fields:
            draft = self._draft(role)
            draft.blocks += blocks
            draft.fields |= fields

    def _use(self, call: ToolCall) -> Json:
        arguments = None if call.kind == "custom" else json_object(call.arguments)
        block: Json = {"type": "tool_use", "id": _id(call.call_id), "name": self._tool_names.name(call)}
        block["input"] = {"input": call.arguments} if arguments is None else arguments
        return block | call.native_to(PROTOCOL)

    def _result(self, result: ToolResult) -> Json:
        parts = result.content
        if result.kind == "search":
            found = ", ".join(map(self._tool_names.name, result.tools))
            parts = [*parts, Text(f"These tools can now be called: {found or 'none'}")]
        block: Json = {"type": "tool_result", "tool_use_id": _id(result.call_id)}
        if content := _content(_blocks(parts)):
            block["content"] = content
        if result.is_error:
            block["is_error"] = True
        return block | result.native_to(PROTOCOL)


def _blocks(parts: list[Part]) -> list[Any]:
    """Anthropic refuses a text that is empty, or of white space only."""
    return [part_to_block(p) for p in parts if not isinstance(p, (Text, Refusal)) or p.text.strip()]


def _is_thinking(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in ("thinking", "redacted_thinking")


def _content(blocks: list[Any]) -> str | list[Any]:
    """A string where one will do, since every server takes that."""
    match blocks:
        case [{"type": "text", "text": str(text), **rest}] if not rest:
            return text
    return blocks


def _id(call_id: str) -> str:
    """Other servers make ids such as `functions.f:0`, which Anthropic refuses."""
    legal = _ILLEGAL_IN_ID.sub("_", call_id)
    return call_id if call_id and legal == call_id else f"{legal}_{crc32(call_id.encode()):08x}"
