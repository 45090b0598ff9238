"""A turn as a request to a Responses upstream, which is told to store nothing and is sent all the history."""

from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.items import (
    Item,
    Message,
    Opaque,
    Reasoning,
    Text,
    Tool,
    ToolOffer,
    ToolResult,
    ToolRun,
)
from gateway.core.turn import Format, ToolChoice, Turn
from gateway.models import responses as wire
from gateway.protocols.client import Dialect, Request, make_request
from gateway.protocols.fitting import fitted
from gateway.protocols.replay import ERROR_MARKER
from gateway.protocols.responses.items import is_representable, item_to_wire
from gateway.protocols.responses.reader import ResponsesReader
from gateway.protocols.responses.request import LOGPROBS
from gateway.protocols.responses.tools import PROTOCOL, choice_from_wire, tools_to_wire
from gateway.protocols.wire import without_nulls

Json = dict[str, Any]

_ENCRYPTED = "reasoning.encrypted_content"
_SAME = ("max_output_tokens", "temperature", "top_p")


def request(turn: Turn, dialect: Dialect) -> Request:
    body = _prompting(turn, dialect) | {name: getattr(turn, name) for name in _SAME}
    include = list(turn.other.get("include", ()))
    if turn.logprobs is not None:
        include.append(LOGPROBS)
    # With nothing stored, only this carries reasoning to the next turn. Models that never reason refuse it.
    if turn.reasoning_effort not in (None, "none") and _ENCRYPTED not in include:
        include.append(_ENCRYPTED)
    body |= {"store": False, "stream": turn.stream or None, "include": include or None}
    return make_request("/responses", body | {"top_logprobs": turn.logprobs}, turn, dialect)


def count_request(turn: Turn, dialect: Dialect) -> Request:
    counted = wire.CountInputTokens.__struct_fields__
    other = {name: value for name, value in turn.other.items() if name.partition(".")[0] in counted}
    body = _prompting(turn, dialect)
    return make_request("/responses/input_tokens", body, replace(turn, other=other), dialect)


def reader(turn: Turn, dialect: Dialect) -> ResponsesReader:
    return ResponsesReader(turn, dialect)


def _prompting(turn: Turn, dialect: Dialect) -> Json:
    servers = {tool.native_to(PROTOCOL).get("server_label") for tool in turn.tools if tool.kind == "server"}
    turn = fitted(turn, dialect, PROTOCOL, servers)
    body: Json = {"model": turn.model, "instructions": turn.instructions, "input": _input(turn, dialect)}
    if turn.tools:
        body["tools"] = _tools(turn) or None
        body["tool_choice"] = turn.tool_choice and _choice(turn, turn.tool_choice)
        body["parallel_tool_calls"] = turn.parallel_tool_calls
    if turn.format:
        body["text"] = {"format": _format(turn.format)}
    if effort := turn.reasoning_effort:
        body["reasoning"] = {"effort": dialect.efforts.get(effort, effort)}
    return body


def _input(turn: Turn, dialect: Dialect) -> list[Json]:
    sent: list[Json] = []
    for each in filter(is_representable, turn.input):
        if type(each) is Opaque:  # under the id that the upstream gave it, if any
            sent.append(each.native_to(PROTOCOL))
        elif type(each) is ToolRun:
            sent.append(msgspec.to_builtins(item_to_wire(each)))
        elif type(each) is Reasoning:
            sent += _reasoning(each, dialect)
        else:
            sent.append(_item(each if turn.protocol == PROTOCOL else _plain(each)))
    return sent


def _plain(item: Item) -> Item:
    """Some servers take only a string as a tool's output."""
    if type(item) is ToolResult and all(type(part) is Text for part in item.content):
        return replace(item, content=[Text(item.text)])
    return item


def _item(item: Item) -> Json:
    if type(item) is Message and len(item.content) == 1:
        # A string where one will do, since every server takes that.
        if type(part := item.content[0]) is Text and not (part.native or part.citations):
            return {"type": "message", "role": item.role, "content": part.text, **item.native_to(PROTOCOL)}
    elif type(item) is ToolResult and item.is_error:
        item = _plain(replace(item, content=[Text(ERROR_MARKER), *item.content]))
    fields: Json = msgspec.to_builtins(item_to_wire(item))
    if isinstance(item, ToolOffer | ToolResult) and item.tools and "tools" in fields:
        fields["tools"] = _bare(fields["tools"])
    # An id would make the upstream look for a stored item.
    return {name: value for name, value in fields.items() if name not in ("id", "status")}


def _reasoning(item: Reasoning, dialect: Dialect) -> list[Json]:
    if item.signature:
        return [_item(item)]
    if not (item.text and dialect.reasoning_fields):  # OpenAI reads only its own, encrypted
        return []
    return [{"content": [wire.ReasoningText(text=item.text)]} | _item(item)]


def _tools(turn: Turn) -> list[Any]:
    """Those that the conversation brings are sent where they stand in it."""
    offers = [item.tools for item in turn.input if isinstance(item, ToolOffer | ToolResult)]
    brought = {(tool.namespace, tool.name) for tools in offers for tool in tools}
    tools = [tool for tool in turn.tools if (tool.namespace, tool.name) not in brought]
    written = tools_to_wire(tools if turn.protocol == PROTOCOL else [_as_meant(tool) for tool in tools])
    return _bare(msgspec.to_builtins(written))


def _bare(tools: list[Json]) -> list[Json]:
    """llama.cpp fails on a null description."""
    return [
        without_nulls(tool) | ({"tools": _bare(tool["tools"])} if tool.get("type") == "namespace" else {})
        for tool in tools
    ]


def _as_meant(tool: Tool) -> Tool:
    """Only in Responses is a tool strict unless it says otherwise."""
    return replace(tool, strict=bool(tool.strict))


def _choice(turn: Turn, choice: ToolChoice) -> Any:
    if choice.names is None:
        return choice.mode
    if (
        turn.protocol == PROTOCOL
        and choice_from_wire(sent := getattr(turn.wire, "tool_choice", None)) == choice
    ):
        return sent
    kinds = {tool.name: tool.kind for tool in turn.tools}
    listed = [{"type": "custom" if kinds.get(n) == "custom" else "function", "name": n} for n in choice.names]
    return listed[0] if choice.named else {"type": "allowed_tools", "mode": choice.mode, "tools": listed}


def _format(format: Format) -> wire.Format:
    if format.schema is None:
        return wire.JsonObjectFormat()
    return wire.JsonSchemaFormat(
        name=format.name or "answer",
        schema=format.schema,
        description=format.description,
        strict=format.strict,
    )
