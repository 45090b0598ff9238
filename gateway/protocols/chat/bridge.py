"""Any protocol's tools as a Chat upstream can take them, and its calls restored."""

import re
from typing import Any
from zlib import crc32

import msgspec

from gateway.core.items import Tool, ToolCall
from gateway.core.turn import ToolChoice, Turn
from gateway.models import chat as wire
from gateway.protocols.chat.choices import PROTOCOL
from gateway.protocols.chat.tools import call_to_wire, flat_name
from gateway.protocols.client import Dialect
from gateway.protocols.wire import encode

_LEGAL = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_NO_PARAMETERS = {"type": "object", "properties": {}}
_ONE_STRING = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as raw text."}},
    "required": ["input"],
    "additionalProperties": False,
}


class Bridge:
    """The same turn always gives the same names, so the request and its reader each make their own."""

    def __init__(self, turn: Turn, dialect: Dialect) -> None:
        self._tools = turn.tools
        self._native_custom = dialect.custom_tools
        self._as_sent = turn.protocol == PROTOCOL  # such a client knows which names its server takes
        self._names: dict[tuple[str | None, str], str] = {}
        self._by_name: dict[str, Tool] = {}
        for tool in sorted(turn.tools, key=lambda tool: tool.namespace is not None):
            self._by_name[self.name(tool)] = tool

    def name(self, tool: Tool | ToolCall) -> str:
        key = tool.namespace, tool.name
        if (name := self._names.get(key)) is None:
            name = flat_name(tool)
            if not (self._as_sent or _LEGAL.fullmatch(name)):
                name = _marked(name, key)
            while name in self._by_name:
                name = _marked(name, key)
            self._names[key] = name
        return name

    def offers(self, *names: str) -> bool:
        return all(name in self._by_name for name in names)

    def settings(self, choice: ToolChoice | None) -> dict[str, Any]:
        """The request's `tools` and `tool_choice`."""
        tools = self._tools
        wanted: Any = choice and choice.mode
        if choice and choice.names is not None:
            names = set(choice.names)
            chosen = [t for t in tools if names & {t.name, t.namespace, f"{t.namespace}.{t.name}"}]
            if not choice.named:
                listed = [self._reference(tool) for tool in chosen]
                wanted = {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": listed}}
            elif len(chosen) == 1:
                wanted = self._reference(chosen[0])
            else:  # one name, in several namespaces
                tools = chosen
        described: set[str | None] = set()
        definitions = []
        for tool in tools:
            about = None if tool.namespace in described else tool.namespace_description
            described.add(tool.namespace)
            definitions.append(self._definition(tool, "\n\n".join(filter(None, (about, tool.description)))))
        return {"tools": definitions, "tool_choice": wanted}

    def replayed(self, call: ToolCall) -> wire.ToolCall:
        if self._is_custom(call):
            return call_to_wire(ToolCall(self.name(call), call.arguments, call.call_id, "custom"))
        text = encode({"input": call.arguments}).decode() if call.kind == "custom" else call.arguments or "{}"
        return wire.FunctionToolCall(
            id=call.call_id, function=wire.FunctionCall(name=self.name(call), arguments=text)
        )

    def restored(self, name: str, call_id: str) -> ToolCall:
        """A call by this name, without its arguments."""
        tool = self._by_name.get(name)
        if tool is None:  # models leave the namespace out
            alike = [tool for tool in self._tools if tool.name == name]
            tool = alike[0] if len(alike) == 1 else None
        if tool is None or tool.kind == "server":
            return ToolCall(name, "", call_id)
        return ToolCall(tool.name, "", call_id, tool.kind, tool.namespace)

    def _is_custom(self, tool: Tool | ToolCall) -> bool:
        return tool.kind == "custom" and self._native_custom

    def _reference(self, tool: Tool) -> dict[str, Any]:
        kind = "custom" if self._is_custom(tool) else "function"
        return {"type": kind, kind: {"name": self.name(tool)}}

    def _definition(self, tool: Tool, description: str) -> wire.Tool:
        name = self.name(tool)
        if self._is_custom(tool):
            format = wire.GrammarFormat(grammar=wire.Grammar(**tool.grammar)) if tool.grammar else None
            return wire.CustomTool(
                custom=wire.Custom(name=name, description=description or None, format=format)
            )
        # Chat templates read both fields without looking whether they are there.
        parameters = _ONE_STRING if tool.kind == "custom" else tool.parameters or _NO_PARAMETERS
        function = wire.Function(
            name=name, description=description, parameters=parameters, strict=tool.strict
        )
        return wire.FunctionTool(function=function)


def raw_input(arguments: str) -> str:
    """A custom tool's input, from the arguments of the function that stood for it."""
    # The second try reads a call that was cut short inside its string.
    for text in (arguments, arguments + '"}'):
        try:
            value = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            continue
        match value:
            case {"input": str(raw)} | str(raw):
                return raw
    return arguments


def _marked(name: str, key: tuple[str | None, str]) -> str:
    """Keeps the name's end, which tells the model the most."""
    return f"{_ILLEGAL.sub('_', name)[-55:]}_{crc32(encode(key)):08x}"
