"""A turn as a request to a Messages upstream."""

from typing import Any

from msgspec.structs import replace

from gateway.core.items import Tool
from gateway.core.turn import Format, Turn
from gateway.models import messages as wire
from gateway.protocols.client import Dialect, Request, make_request
from gateway.protocols.messages.blocks import PROTOCOL
from gateway.protocols.messages.history import prompt
from gateway.protocols.messages.reader import MessagesReader
from gateway.protocols.tool_names import ToolNameMap
from gateway.protocols.wire import without_nulls

Json = dict[str, Any]

_HEADERS = {"anthropic-version": "2023-06-01"}
_LEAST_BUDGET = 1024


def request(turn: Turn, dialect: Dialect) -> Request:
    cap = turn.max_output_tokens
    body = _prompting(turn, dialect) | {
        "max_tokens": dialect.default_cap if cap is None else cap,
        "stop_sequences": turn.stop or None,
        "stream": turn.stream or None,
        "temperature": turn.temperature,
        "top_p": turn.top_p,
        "top_k": turn.top_k,
    }
    return make_request("/messages", body, turn, dialect, _HEADERS)


def count_request(turn: Turn, dialect: Dialect) -> Request:
    counted = wire.CountTokens.__struct_fields__
    other = {name: value for name, value in turn.other.items() if name.partition(".")[0] in counted}
    body = _prompting(turn, dialect)
    return make_request("/messages/count_tokens", body, replace(turn, other=other), dialect, _HEADERS)


def reader(turn: Turn, dialect: Dialect) -> MessagesReader:
    return MessagesReader(ToolNameMap(turn, PROTOCOL))


def _prompting(turn: Turn, dialect: Dialect) -> Json:
    tool_names = ToolNameMap(turn, PROTOCOL)
    body = {"model": turn.model, **prompt(turn, dialect, tool_names), "thinking": _thinking(turn)}
    if turn.tools:
        body |= _tools(turn, tool_names)
    config: Json = {}
    if effort := turn.reasoning_effort:
        config["effort"] = dialect.efforts.get(effort, effort)
    if turn.format:
        config["format"] = wire.JsonSchemaFormat(schema=_schema(turn.format))
    return body | {"output_config": config or None}


def _schema(format: Format) -> Json:
    """The schema is the only place for the format's description."""
    schema = {"type": "object"} if format.schema is None else format.schema
    if not format.description:
        return schema
    return schema | {"description": f"{format.description}\n\n{schema.get('description', '')}".rstrip()}


def _thinking(turn: Turn) -> Json | None:
    if turn.thinking is None:
        return None
    thinking: Json = {"type": turn.thinking}
    if turn.thinking == "enabled":
        thinking["budget_tokens"] = turn.thinking_budget or _LEAST_BUDGET
    if turn.hide_reasoning:
        thinking["display"] = "omitted"
    elif getattr(getattr(turn.wire, "thinking", None), "display", None) == "summarized":
        thinking["display"] = "summarized"  # which is not every model's default
    return thinking


def _tools(turn: Turn, tool_names: ToolNameMap) -> Json:
    tools, chosen = tool_names.flattened(turn.tool_choice)
    mode = turn.tool_choice.mode if turn.tool_choice else "auto"
    choice: Json = {"type": "any" if mode == "required" else mode}
    if chosen and turn.tool_choice and turn.tool_choice.named:
        choice = {"type": "tool", "name": chosen[0].name}
    if turn.parallel_tool_calls is not None and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = not turn.parallel_tool_calls
    asked = turn.tool_choice or turn.parallel_tool_calls is not None
    return {"tools": list(map(_definition, tools)), "tool_choice": choice if asked else None}


def _definition(tool: Tool) -> Json:
    if tool.kind == "server":
        return tool.native_to(PROTOCOL)
    definition = {
        "name": tool.name,
        "description": tool.description or None,
        "input_schema": {"type": "object"} | (tool.parameters or {}),
        "strict": tool.strict or None,
        "defer_loading": tool.deferred or None,
    }
    return without_nulls(definition) | tool.native_to(PROTOCOL)
