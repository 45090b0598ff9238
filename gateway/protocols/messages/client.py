"""A turn as a request to a Messages upstream."""

from typing import Any

from msgspec.structs import replace

from gateway.core.history import is_user_message
from gateway.core.items import Item, Message, Reasoning, Tool, ToolCall
from gateway.core.turn import Format, Turn
from gateway.models import messages as wire
from gateway.protocols.client import Dialect, Request, make_request
from gateway.protocols.fitting import fitted
from gateway.protocols.messages.blocks import PROTOCOL
from gateway.protocols.messages.history import prompt
from gateway.protocols.messages.reader import MessagesReader
from gateway.protocols.tool_names import ToolNameMap
from gateway.protocols.wire import without_nulls

Json = dict[str, Any]

_HEADERS = {"anthropic-version": "2023-06-01"}
_LEAST_BUDGET = 1024
_BINDING = "block_binding"
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}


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
    return make_request("/messages", body, turn, dialect, _headers(body))


def count_request(turn: Turn, dialect: Dialect) -> Request:
    counted = wire.CountTokens.__struct_fields__
    other = {name: value for name, value in turn.other.items() if name.partition(".")[0] in counted}
    body = _prompting(turn, dialect)
    return make_request("/messages/count_tokens", body, replace(turn, other=other), dialect, _headers(body))


def reader(turn: Turn, dialect: Dialect) -> MessagesReader:
    return MessagesReader(turn, dialect)


def _headers(body: Json) -> dict[str, str]:
    return _HEADERS | _BINDING_BETA if _BINDING in (body["thinking"] or ()) else _HEADERS


def _prompting(turn: Turn, dialect: Dialect) -> Json:
    turn = fitted(turn, dialect, PROTOCOL)
    tool_names = ToolNameMap(turn, PROTOCOL)
    body = {"model": turn.model, **prompt(turn, dialect, tool_names), "thinking": _thinking(turn)}
    if turn.thinking == "enabled" and dialect.vendor == "anthropic" and _goes_on_unsigned(turn.input):
        body["thinking"] = None
    if dialect.binds_thinking and _may_break_binding(turn):
        dropping = {_BINDING: {"prefix_mismatch_behavior": "drop_block"}}
        body["thinking"] = (body["thinking"] or {"type": "adaptive"}) | dropping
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


def _goes_on_unsigned(items: list[Item]) -> bool:
    """Whether another vendor began this round of calls. Anthropic refuses to start thinking in the middle."""
    has_calls = False
    for item in reversed(items):
        if type(item) is Reasoning and item.signature:
            return False
        if type(item) is Message and item.role == "assistant" and not has_calls:
            break
        if is_user_message(item) and has_calls:
            break
        has_calls = has_calls or type(item) is ToolCall
    return has_calls


def _may_break_binding(turn: Turn) -> bool:
    """A retry's hint, a narrowed list of tools or a hidden tool run changes what stands before a block.

    Anthropic then refuses the request, unless it is told to leave that block out.
    """
    has_chosen = any(path.startswith(f"thinking.{_BINDING}") for path in turn.extra)
    has_blocks = any(type(item) is Reasoning and item.signature for item in turn.input)
    return has_blocks and not has_chosen and turn.thinking in (None, "adaptive")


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
