"""A Chat request as a turn."""

from collections.abc import Iterator, Sequence
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.items import (
    CallKind,
    Item,
    Message,
    Native,
    Reasoning,
    Refusal,
    Role,
    ToolCall,
    ToolResult,
    ToolRun,
)
from gateway.core.turn import Format, Turn
from gateway.models import chat as wire
from gateway.protocols.chat.carried_runs import run_line, take_runs
from gateway.protocols.chat.parts import parts_from_wire
from gateway.protocols.chat.signatures import came_in, take_signed
from gateway.protocols.chat.tools import call_from_wire, choice_from_wire, tool_from_wire
from gateway.protocols.choices import PROTOCOL, TRANSLATED, base_turn
from gateway.protocols.unknown_fields import Place, has_fields_in_lists, numbered, tie_unknown_fields

_TRANSLATED = TRANSLATED | {
    *("messages", "max_completion_tokens", "logprobs", "top_logprobs", "response_format", "reasoning_effort"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
}
_ROLES: dict[type, Role] = {
    wire.UserMessage: "user",
    wire.SystemMessage: "system",
    wire.DeveloperMessage: "developer",
}


def to_turn(request: wire.CreateChatCompletion, extra: dict[str, Any]) -> Turn:
    turn = base_turn(PROTOCOL, request, extra, _TRANSLATED)
    turn.input, starts = _items(request.messages, extra)
    turn.reasoning_effort = request.reasoning_effort
    if request.max_completion_tokens:
        turn.max_output_tokens = min(request.max_completion_tokens, request.max_tokens or 1 << 63)
    if request.logprobs:
        turn.logprobs = request.top_logprobs or 0
    elif request.top_logprobs:
        raise GatewayError("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    if type(format := request.response_format) is wire.JsonSchemaFormat:
        wanted = format.json_schema
        turn.format = Format(wanted.schema, wanted.name, wanted.description, wanted.strict)
    elif type(format) is wire.JsonObjectFormat:
        turn.format = Format()
    _read_tools(request, turn)
    if extra:
        _read_prefill(request, turn)
        if has_fields_in_lists(turn):
            tie_unknown_fields(turn, _places(turn, starts))
    return turn


def _places(turn: Turn, starts: list[int]) -> Iterator[Place]:
    yield from numbered("functions" if "functions" in turn.spelled else "tools", turn.tools)
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
        path, items = f"messages[{number}]", turn.input[start:end]
        yield from numbered(f"{path}.tool_calls", [item for item in items if type(item) is ToolCall])
        for item in items:
            if isinstance(item, (Message, ToolResult)):
                yield path, item
                yield from numbered(f"{path}.content", item.content)


def _read_tools(request: wire.CreateChatCompletion, turn: Turn) -> None:
    if request.functions and request.tools:
        raise GatewayError("Send 'tools' or 'functions', not both.", param="functions")
    if request.function_call and request.tool_choice:
        raise GatewayError("Send 'tool_choice' or 'function_call', not both.", param="function_call")
    if request.functions or request.function_call:
        turn.spelled |= {name: True for name in ("functions", "function_call") if getattr(request, name)}
    turn.tools = [tool_from_wire(tool) for tool in request.tools or request.functions or ()]
    turn.tool_choice = choice_from_wire(request.tool_choice or request.function_call)
    # The legacy answer has room for one call.
    turn.parallel_tool_calls = False if request.functions else request.parallel_tool_calls


def _read_prefill(request: wire.CreateChatCompletion, turn: Turn) -> None:
    """The two flags with which model servers' clients ask for it."""
    extra = turn.extra
    wanted = extra.pop("continue_final_message", None)
    if wanted is None or wanted is False:
        if extra.get("add_generation_prompt") is True:
            del extra["add_generation_prompt"]
        return
    last = request.messages[-1]
    if wanted is not True:
        why = "must be true or false"
    elif extra.pop("add_generation_prompt", None):
        why = "needs 'add_generation_prompt' to be false"
    elif not isinstance(last, wire.AssistantMessage) or last.tool_calls or last.function_call:
        why = "needs the last message to be the assistant's, with no tool call"
    else:
        turn.prefill = True
        return
    raise GatewayError(f"'continue_final_message' {why}.", param="continue_final_message")


def _items(messages: list[wire.Message], extra: dict[str, Any]) -> tuple[list[Item], list[int]]:
    """With the position of each message's first item."""
    items: list[Item] = []
    starts = []
    signed = take_signed(extra, messages) if extra else {}
    runs = take_runs(extra, messages) if extra else {}
    with_own_fields = {path.rpartition(".")[0] for path in extra}
    kinds: dict[str, CallKind] = {}
    legacy_id = ""  # legacy calls have no id, and a result answers the last one
    for number, message in enumerate(messages):
        starts.append(len(items))
        if type(message) is wire.AssistantMessage:  # by type: a failed isinstance would cost most here
            _add_thought(message, items, signed.get((number, None), ()), runs.get(number, ()))
            _add_said(message, items, bool(extra) and f"messages[{number}]" in with_own_fields)
            for index, sent in enumerate(message.tool_calls or ()):
                items += signed.get((number, index), ())
                items.append(call := call_from_wire(sent))
                kinds[call.call_id] = call.kind
            if function := message.function_call:
                legacy_id = f"call_{number:04}"
                items.append(ToolCall(function.name, function.arguments or "{}", legacy_id))
        elif type(message) is wire.ToolMessage:
            id, parts = message.tool_call_id, parts_from_wire(message.content)
            items.append(ToolResult(id, parts, kind=kinds.get(id, "function"), native=_named(message.name)))
        elif type(message) is wire.FunctionMessage:
            if not legacy_id:  # older clients leave the call out of the history
                legacy_id = f"call_{number:04}"
                items.append(ToolCall(message.name, "{}", legacy_id))
            items.append(ToolResult(legacy_id, parts_from_wire(message.content)))
            legacy_id = ""
        else:
            parts = parts_from_wire(message.content)
            items.append(Message(_ROLES[type(message)], parts, native=_named(message.name)))
    return items, starts


def _named(name: str | None) -> Native | None:
    return {PROTOCOL: {"name": name}} if name else None


def _add_thought(
    message: wire.AssistantMessage, items: list[Item], signed: Sequence[Reasoning], runs: Sequence[ToolRun]
) -> None:
    """Tool runs come first, and lose their lines in the reasoning, so that the model reads each once."""
    thought = message.reasoning_content or message.reasoning
    for run in runs:
        items.append(run)
        thought = thought and thought.replace(run_line(run), "", 1)
    if thought and not any(each.text for each in signed):
        items.append(Reasoning(thought, native=came_in(message.reasoning_content, message.reasoning)))
    items += signed


def _add_said(message: wire.AssistantMessage, items: list[Item], has_own_fields: bool) -> None:
    if message.audio:  # it names a recording in the upstream's account
        raise GatewayError("An assistant message cannot have 'audio'. Send its transcript.", param="messages")
    parts = parts_from_wire(message.content or None)
    if message.refusal:
        parts.append(Refusal(message.refusal))
    if parts or message.name or has_own_fields or not (message.tool_calls or message.function_call):
        items.append(Message("assistant", parts, native=_named(message.name)))
