"""A conversation as Chat messages, in the order that chat templates demand."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.history import paired_calls
from gateway.core.items import (
    Audio,
    Compaction,
    File,
    Image,
    Item,
    Message,
    OpaquePart,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from gateway.core.paths import overlaid
from gateway.core.turn import Turn
from gateway.protocols.chat.demands import as_demanded
from gateway.protocols.chat.parts import part_to_wire
from gateway.protocols.chat.signatures import CAME_IN, add_signed, signed_fields
from gateway.protocols.chat.tools import call_to_wire
from gateway.protocols.choices import PROTOCOL
from gateway.protocols.client import Dialect
from gateway.protocols.replay import ERROR_MARKER, GO_ON
from gateway.protocols.tool_names import ToolNameMap

Wire = dict[str, Any]

_MEDIA = (Image, File, Audio)
_PLAIN = frozenset({Message, ToolCall, ToolResult})


def messages_for(turn: Turn, dialect: Dialect, tool_names: ToolNameMap) -> list[Wire]:
    """For a turn that has been `fitted`."""
    items = _plain_items(turn)
    writer = _ChatHistoryWriter(dialect, tool_names, turn.protocol == PROTOCOL)
    leading: list[Message] = []
    for item in items:
        if not (type(item) is Message and _is_system(item)):
            break
        leading.append(item)
    if leading:
        writer.open_with(leading)
    answered = paired_calls(items)
    for position, item in enumerate(items[len(leading) :], len(leading)):
        if type(item) is Message:
            writer.add_message(item)
        else:
            writer.add(item, position in answered)
    writer.close_turn()
    messages = as_demanded(writer.messages, dialect)
    if not messages:
        raise GatewayError("The input holds nothing that this model can read.", param="input")
    last = messages[-1]
    # A client may ask for one with a forwarded flag: Mistral's, Moonshot's or vLLM's.
    is_flagged = last.get("prefix") or last.get("partial") or turn.extra.get("add_generation_prompt") is False
    is_prefill = turn.prefill or is_flagged
    if dialect.continues_last and not is_prefill and last["role"] == "assistant":
        messages.append({"role": "user", "content": GO_ON})
    return messages


def _plain_items(turn: Turn) -> list[Item]:
    items: list[Item] = [Message("system", [Text(turn.instructions)])] if turn.instructions else []
    if _PLAIN.issuperset(map(type, turn.input)):
        return items + turn.input
    for item in turn.input:
        if isinstance(item, (Message, ToolCall, ToolResult, Reasoning)):
            items.append(item)
        elif isinstance(item, Compaction):
            raise GatewayError("This model cannot read another server's compaction item.", param="input")
    return items


def _is_system(message: Message) -> bool:
    return message.role in ("system", "developer") and not any(
        isinstance(part, _MEDIA) or _is_vendors(part) for part in message.content
    )


def _is_vendors(part: Part) -> bool:
    return type(part) is OpaquePart and bool(part.native_to(PROTOCOL))


def _is_plain(parts: Sequence[Part]) -> TypeGuard[Sequence[Text]]:
    return len(parts) == 1 and type(parts[0]) is Text and not parts[0].native


def _joined(messages: list[Message]) -> list[Part]:
    """One text, in which names are written out. It is only split after a message that has a marker."""
    parts: list[Part] = []
    text = ""
    for number, message in enumerate(messages):
        name = message.native_to(PROTOCOL).get("name")
        text += ("\n\n" if number else "") + (f"{name}: " if name else "") + message.text
        if marked := [part for part in message.content if part.native_to(PROTOCOL)]:
            parts.append(Text(text, native=marked[-1].native))
            text = ""
    return [*parts, Text(text)] if text else parts


class _ChatHistoryWriter:
    """Gathers the assistant's turn until its calls have their results, which must follow it directly."""

    def __init__(self, dialect: Dialect, tool_names: ToolNameMap, as_sent: bool) -> None:
        self.messages: list[Wire] = []
        self._dialect = dialect
        self._tool_names = tool_names
        self._as_sent = as_sent  # a Chat client's own messages and parts stay apart
        self._thoughts: list[str] = []
        self._thought_fields: set[str] = set()  # those that the reasoning came in, if that is known
        self._signed: Wire = {}
        self._signed_call: Wire = {}  # for the next call
        self._said: list[Message] = []
        self._calls: list[Any] = []
        self._awaited: set[str] = set()
        self._results: list[Wire] = []
        self._media: list[Part] = []  # of the results, which carry only text
        self._after: list[Wire] = []

    def open_with(self, leading: list[Message]) -> None:
        if len(leading) > 1 and not self._dialect.late_system:
            role = leading[0].role if all(m.role == leading[0].role for m in leading) else "system"
            fields = {k: v for m in leading for k, v in m.native_to(PROTOCOL).items() if k != "name"}
            leading = [Message(role, _joined(leading), native={PROTOCOL: fields} if fields else None)]
        self.messages += [self._message(message, self._system_role(message)) for message in leading]

    def add_message(self, message: Message) -> None:
        role = message.role
        if role == "assistant":
            self._go_on()
            self._said.append(message)
            return
        if role != "user":
            role = self._system_role(message) if self._dialect.late_system and _is_system(message) else "user"
        if self._awaited:
            self._after.append(self._message(message, role))
        else:
            self.close_turn()
            self.messages.append(self._message(message, role))

    def add(self, item: Item, answered: bool) -> None:
        if type(item) is ToolResult:
            self._awaited.discard(item.call_id)
            self._add_result(item)
        elif type(item) is ToolCall:
            if self._results and not self._awaited:
                self.close_turn()
            if answered:
                self._awaited.add(item.call_id)
            call, signed, self._signed_call = self._replayed(item), self._signed_call, {}
            defaults = {} if self._calls else self._dialect.first_call_defaults
            self._calls.append(
                overlaid(defaults | signed, msgspec.to_builtins(call)) if defaults or signed else call
            )
        elif isinstance(item, Reasoning):
            self._add_reasoning(item)

    def _add_reasoning(self, reasoning: Reasoning) -> None:
        signed = signed_fields(reasoning, self._dialect)
        if reasoning.text or (signed and signed.fields and not signed.on_call):
            self._go_on()
        if reasoning.text:
            self._thoughts.append(reasoning.text)
            if self._as_sent:
                self._thought_fields.update(reasoning.native_to(CAME_IN) or ("reasoning_content",))
        if signed:
            if signed.reasoning_field:
                self._thought_fields.add(signed.reasoning_field)
            add_signed(self._signed_call if signed.on_call else self._signed, signed.fields)

    def close_turn(self) -> None:
        said = self._said
        if (
            len(said) == 1
            and not (self._calls or self._thoughts or self._signed)
            and _is_plain(said[0].content)
        ):
            self.messages.append(self._message(said.pop(), "assistant"))
        elif said or self._calls or self._thoughts:
            self.messages.append(self._assistant())
            self._thoughts, self._said, self._calls, self._thought_fields = [], [], [], set()
        self._signed = {}
        if self._results:
            self.messages += self._results
            if self._media:
                self.messages.append({"role": "user", "content": self._content(self._media)})
            self._results, self._media = [], []
        if self._after:
            self.messages += self._after
            self._after.clear()

    def _go_on(self) -> None:
        """The assistant says or thinks more, which may be a new turn."""
        if (self._results or (self._as_sent and (self._said or self._calls))) and not self._awaited:
            self.close_turn()

    def _replayed(self, call: ToolCall) -> Any:
        name, id, native = self._tool_names.name(call), call.call_id, call.native
        if call.kind != "custom":
            return call_to_wire(ToolCall(name, call.arguments or "{}", id, native=native))
        if self._dialect.custom_tools:
            return call_to_wire(ToolCall(name, call.arguments, id, "custom", native=native))
        return call_to_wire(ToolCall(name, {"input": call.arguments}, id, native=native))

    def _assistant(self) -> Wire:
        message: Wire = {"role": "assistant", "content": ""}
        parts = [part for said in self._said for part in said.content]
        if _is_plain(parts) or any(part.native_to(PROTOCOL) for part in parts):
            message["content"] = self._content(parts)
        elif parts:
            texts = ["".join([text_of([part]) for part in said.content]) for said in self._said]
            message["content"] = "\n\n".join(filter(None, texts))
        if self._calls:
            message |= {"tool_calls": self._calls, **self._dialect.caller_defaults}
        if self._thoughts:
            message |= dict.fromkeys(self._reasoning_fields(), "\n\n".join(self._thoughts))
        message |= self._signed
        for said in self._said:
            message |= said.native_to(PROTOCOL)
        if media := [part for part in parts if isinstance(part, _MEDIA)]:
            self._after.insert(0, {"role": "user", "content": self._content([Text("You showed:"), *media])})
        return message

    def _reasoning_fields(self) -> Sequence[str]:
        """A server that is not known may refuse any field but the one that it wrote."""
        fields = self._dialect.reasoning_fields
        came_in = [field for field in fields if field in self._thought_fields]
        return came_in if came_in and self._dialect.vendor is None else fields

    def _add_result(self, result: ToolResult) -> None:
        parts: list[Part] = [part for part in result.content if not isinstance(part, _MEDIA)]
        if len(parts) < len(result.content):
            media = [part for part in result.content if isinstance(part, _MEDIA)]
            self._media += [Text(f"Attached to the result of {result.call_id}:"), *media]
            parts = parts or [Text("The result is attached to the next user message.")]
        if result.tools:
            parts.append(
                Text(f"These tools can now be called: {', '.join(map(self._tool_names.name, result.tools))}")
            )
        elif result.kind == "search" and not parts:
            parts = [Text("No tools were found.")]
        if result.is_error:
            parts.insert(0, Text(ERROR_MARKER))
        written = {"role": "tool", "tool_call_id": result.call_id, "content": self._content(parts)}
        self._results.append(written | result.native_to(PROTOCOL))

    def _system_role(self, message: Message) -> Role:
        return message.role if self._dialect.developer_role else "system"

    def _message(self, message: Message, role: str) -> Wire:
        written = {"role": role, "content": self._content(message.content)}
        return written | message.native_to(PROTOCOL) if message.native else written

    def _content(self, parts: list[Part]) -> str | list[Any]:
        """A string where one will do, since every server takes that."""
        if _is_plain(parts):
            return parts[0].text
        if not self._dialect.blank_text:
            parts = [part for part in parts if type(part) is not Text or part.text.strip()]
        if parts and (self._as_sent or any(isinstance(part, _MEDIA) for part in parts)):
            return [part_to_wire(part) for part in parts]
        return text_of(parts)
