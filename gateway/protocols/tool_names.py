"""Any protocol's tools as the flat list that Chat and Messages upstreams take, and their calls restored."""

import re
from zlib import crc32

import msgspec
from msgspec.structs import replace

from gateway.core.items import Tool, ToolCall
from gateway.core.turn import ToolChoice, Turn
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


class ToolNameMap:
    """The same turn always gives the same names, so the request and its reader each make their own."""

    def __init__(self, turn: Turn, protocol: str) -> None:
        self._tools = turn.tools
        self._as_sent = turn.protocol == protocol  # such a client knows which names its server takes
        self._names: dict[tuple[str | None, str], str] = {}
        self._by_name: dict[str, Tool] = {}
        if turn.tools:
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

    def flattened(self, choice: ToolChoice | None) -> tuple[list[Tool], list[Tool] | None]:
        """The tools to offer, and those of them that the choice must name, if any."""
        tools, chosen = self._tools, None
        if choice and choice.names is not None:
            names = set(choice.names)
            chosen = [t for t in tools if names & {t.name, t.namespace, f"{t.namespace}.{t.name}"}]
            if choice.named and len(chosen) != 1:  # a namespace, or one name in several
                tools, chosen = chosen, None
        described: set[str | None] = set()
        flat = []
        for tool in tools:
            about = None if tool.namespace in described else tool.namespace_description
            described.add(tool.namespace)
            flat.append(self._flat(tool, about))
        return flat, chosen and [self._flat(tool, None) for tool in chosen]

    def restored(self, name: str, call_id: str) -> ToolCall:
        """A call by this name, without its arguments."""
        tool = self._by_name.get(name)
        if tool is None:  # models leave the namespace out, or change the letter case
            alike = [tool for tool in self._tools if tool.name == name] or self._in_other_case(name)
            tool = alike[0] if len(alike) == 1 else None
        if tool is None or tool.kind == "server":
            return ToolCall(name, "", call_id)
        return ToolCall(tool.name, "", call_id, tool.kind, tool.namespace)

    def _in_other_case(self, name: str) -> list[Tool]:
        folded = name.casefold()
        return [
            tool for sent, tool in self._by_name.items() if folded in (sent.casefold(), tool.name.casefold())
        ]

    def _flat(self, tool: Tool, about: str | None) -> Tool:
        # Chat templates read the description and the parameters without looking whether they are there.
        return replace(
            tool,
            name=self.name(tool),
            namespace=None,
            description="\n\n".join(filter(None, (about, tool.description))),
            parameters=_ONE_STRING if tool.kind == "custom" else tool.parameters or _NO_PARAMETERS,
        )


def flat_name(tool: Tool | ToolCall) -> str:
    return f"{tool.namespace}__{tool.name}" if tool.namespace else tool.name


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
