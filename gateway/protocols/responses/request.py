"""A Responses request as a turn, and the part of the Response that echoes it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.items import Message, Tool, ToolOffer, ToolResult
from gateway.core.turn import Format, Turn
from gateway.models import responses as wire
from gateway.protocols.responses.items import items_from_wire
from gateway.protocols.responses.tools import PROTOCOL, choice_from_wire, tools_from_wire
from gateway.protocols.unknown_fields import Place, has_fields_in_lists, numbered, tie_unknown_fields
from gateway.protocols.wire import spelled, unmapped_fields

Create = wire.CreateResponse | wire.CreateFrame
Request = Create | wire.CountInputTokens | wire.Compact

LOGPROBS = "message.output_text.logprobs"

# These have the same name and meaning on a Turn.
_SAME = frozenset(
    {
        "instructions",
        "parallel_tool_calls",
        "max_output_tokens",
        "temperature",
        "top_p",
        "presence_penalty",
        "frequency_penalty",
    }
)
_TRANSLATED = _SAME | {
    *("model", "input", "tools", "tool_choice", "text", "reasoning", "include", "top_logprobs"),
    *("stream", "stream_options", "store", "background", "metadata", "previous_response_id", "conversation"),
    *("response_id", "agent_reference", "agent_session_id", "generate", "stream_id"),
}
_ECHOED = (set(wire.Response.__struct_fields__) & set(wire.CreateResponse.__struct_fields__)) - {
    *("model", "conversation", "text", "tools", "service_tier", "moderation", "prompt_cache_options"),
    *("response_id", "agent_session_id"),
}
_DEFAULT_TEMPLATE: dict[str, Any] = msgspec.to_builtins(
    wire.Response(
        id="", created_at=0, status="queued", model="", text=wire.TextConfig(format=wire.TextFormat())
    )
)


def to_turn(request: Request, extra: dict[str, Any]) -> Turn:
    turn = Turn(protocol=PROTOCOL, model=request.model or "", wire=request, extra=extra)
    turn.other = unmapped_fields(request, _TRANSLATED)
    for name in _SAME:
        if (value := getattr(request, name, None)) is not None:
            setattr(turn, name, value)
    items = request.input
    if isinstance(items, list) and wants_compaction(request):
        items = items[:-1]
    turn.input = items_from_wire(items)
    if tools := getattr(request, "tools", None):
        turn.tools = tools_from_wire(tools)
    if extra and has_fields_in_lists(turn):
        tie_unknown_fields(turn, _places(request, turn))
    if isinstance(request, wire.Compact):
        return turn

    turn.tool_choice = choice_from_wire(request.tool_choice)
    turn.may_truncate = request.truncation == "auto"
    if text := request.text:
        turn.other |= unmapped_fields(text, ("format",), "text.")
        if isinstance(format := text.format, wire.JsonSchemaFormat):
            turn.format = Format(format.schema, format.name, format.description, format.strict)
        elif isinstance(format, wire.JsonObjectFormat):
            turn.format = Format()
    if reasoning := request.reasoning:
        turn.other |= unmapped_fields(reasoning, ("effort",), "reasoning.")
        turn.reasoning_effort = reasoning.effort
    if isinstance(request, wire.CountInputTokens):
        return turn

    turn.stream = bool(request.stream) or isinstance(request, wire.CreateFrame)
    turn.metadata = request.metadata or {}
    turn.prefers_stream = bool(request.background)  # it may outlast any timeout for a plain answer
    turn.spelled = spelled(request, "max_output_tokens", "top_logprobs")
    if request.stream_options:
        turn.other |= unmapped_fields(request.stream_options, ("include_usage",), "stream_options.")
    include = request.include or ()
    if request.top_logprobs or LOGPROBS in include:
        turn.logprobs = request.top_logprobs or 0
        turn.spelled["include"] = include
    if others := [name for name in include if name != LOGPROBS]:
        turn.other["include"] = others
    return turn


def _places(request: Request, turn: Turn) -> Iterator[Place]:
    yield from _tool_places("tools", getattr(request, "tools", None) or [], turn.tools)
    for index, (sent, item) in enumerate(zip(request.input or (), turn.input, strict=False)):
        path = f"input[{index}]"
        yield path, item
        if isinstance(item, (Message, ToolResult)):
            yield from numbered(f"{path}.{'content' if type(item) is Message else 'output'}", item.content)
        if isinstance(item, (ToolOffer, ToolResult)):
            yield from _tool_places(f"{path}.tools", getattr(sent, "tools", []), item.tools)


def _tool_places(path: str, sent: list[wire.Tool], flat: list[Tool]) -> Iterator[Place]:
    paths = []
    for index, tool in enumerate(sent):
        if isinstance(tool, wire.NamespaceTool):
            paths += [f"{path}[{index}].tools[{member}]" for member in range(len(tool.tools))]
        else:
            paths.append(f"{path}[{index}]")
    return zip(paths, flat, strict=True)


def wants_compaction(request: Request) -> bool:
    items = request.input
    return isinstance(items, list) and bool(items) and isinstance(items[-1], wire.CompactionTrigger)


def conversation_id(request: Request) -> str | None:
    conversation = None if isinstance(request, wire.Compact) else request.conversation
    if conversation is not None and request.previous_response_id is not None:
        message = "Send 'previous_response_id' or 'conversation', not both."
        raise GatewayError(message, code="mutually_exclusive_parameters", param="conversation")
    return conversation.id if isinstance(conversation, wire.ConversationRef) else conversation


def response_template(request: Create, id: str, model: str, created_at: float) -> dict[str, Any]:
    """The Response before it has an outcome. Its values may be wire structs."""
    template = _DEFAULT_TEMPLATE | {"id": id, "model": model, "created_at": int(created_at)}
    for name in _ECHOED:
        if (value := getattr(request, name)) is not None:
            template[name] = value
    if request.tools:
        template["tools"] = [_without_secrets(tool) for tool in request.tools]
    if request.text:
        template["text"] = _echoed_text(request.text)
    if conversation := conversation_id(request):
        template["conversation"] = {"id": conversation}
    return template


def _without_secrets(tool: wire.Tool) -> wire.Tool:
    if isinstance(tool, wire.McpTool):
        return msgspec.structs.replace(tool, authorization=None, headers=None)
    return tool


def _echoed_text(text: wire.TextConfig) -> Any:
    echoed = msgspec.to_builtins(text)
    echoed.setdefault("format", {"type": "text"})
    if isinstance(text.format, wire.JsonSchemaFormat):
        echoed["format"] = {"description": "", "strict": False} | echoed["format"]
    return echoed
