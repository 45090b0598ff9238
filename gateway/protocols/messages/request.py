"""A Messages request as a turn."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.items import Item, Message, Opaque, Text, Tool, ToolCall, ToolResult
from gateway.core.turn import Format, ToolChoice, Turn
from gateway.models import messages as wire
from gateway.protocols.messages.blocks import (
    PROTOCOL,
    item_from_block,
    part_from_block,
    run_from_blocks,
    whole,
)
from gateway.protocols.messages.carried_runs import has_only_runs, runs_in
from gateway.protocols.unknown_fields import Place, has_fields_in_lists, numbered, tie_unknown_fields
from gateway.protocols.wire import carried, unmapped_fields

Request = wire.CreateMessage | wire.CountTokens

BETA_HEADER = "anthropic-beta"

_TRANSLATED = frozenset(
    {
        *(
            "model",
            "messages",
            "system",
            "tools",
            "tool_choice",
            "thinking",
            "output_config",
            "output_format",
        ),
        *("max_tokens", "stop_sequences", "stream", "temperature", "top_p", "top_k"),
    }
)
_TOOL = frozenset({"type", "name", "description", "input_schema", "strict", "defer_loading"})


def to_turn(request: Request, extra: dict[str, Any], beta_header: str = "") -> Turn:
    turn = Turn(protocol=PROTOCOL, model=request.model or "", wire=request, extra=extra)
    turn.other = unmapped_fields(request, _TRANSLATED)
    if beta_header:
        turn.other[BETA_HEADER] = [name for each in beta_header.split(",") if (name := each.strip())]
    places: list[Place] | None = [] if has_fields_in_lists(turn) else None
    _read_system(turn, request.system, places)
    for index, message in enumerate(request.messages):
        last = _items(message, index, places, extra)
        turn.input += last
    if request.messages[-1].role == "assistant":
        _read_ending(turn, last)
    if request.tools:
        turn.tools = [_tool(tool, index) for index, tool in enumerate(request.tools)]
    if places is not None:
        tie_unknown_fields(turn, [*places, *numbered("tools", turn.tools)])
    if request.tool_choice:
        _read_choice(turn, request.tool_choice)
    if request.thinking:
        _read_thinking(turn, request.thinking)
    if format := request.output_format:
        turn.spelled["output_format"] = True
    if config := request.output_config:
        if format and config.format:
            raise _invalid("output_format", "send it or 'output_config.format', not both")
        turn.other |= unmapped_fields(config, ("effort", "format"), "output_config.")
        turn.reasoning_effort, format = config.effort, format or config.format
    if format:
        turn.format = Format(format.schema)
    if isinstance(request, wire.CreateMessage):
        turn.stream, turn.stop = bool(request.stream), request.stop_sequences or []
        turn.max_output_tokens = turn.spelled["max_tokens"] = request.max_tokens
        turn.temperature, turn.top_p, turn.top_k = request.temperature, request.top_p, request.top_k
    return turn


def is_billing_line(block: wire.TextBlock) -> bool:
    """Claude Code's note to Anthropic. It changes, so in a prompt it would spoil the prefix cache."""
    return block.text.startswith("x-anthropic-billing-header:") and "\n" not in block.text.rstrip()


def _invalid(param: str, cause: str) -> GatewayError:
    return GatewayError(f"{param}: {cause}.", param=param)


def _read_system(turn: Turn, system: str | list[wire.TextBlock] | None, places: list[Place] | None) -> None:
    if not isinstance(system, list):
        turn.instructions = system or None
        return
    blocks = {f"system[{index}]": block for index, block in enumerate(system) if not is_billing_line(block)}
    has_own_fields = any(path.startswith("system[") for path in turn.extra)
    if has_own_fields or any(block.cache_control for block in blocks.values()):
        parts = {path: part_from_block(block) for path, block in blocks.items()}
        turn.input.append(Message("system", list(parts.values())))
        if places is not None:
            places += parts.items()
    else:
        turn.instructions = "\n".join([block.text for block in blocks.values()]) or None


def _items(
    message: wire.InputMessage, index: int, places: list[Place] | None, extra: dict[str, Any]
) -> list[Item]:
    """Adds to `places`, if they are wanted."""
    items = _split(message, index, places, extra)
    if places is not None:
        places += [(f"messages[{index}]", item) for item in items if isinstance(item, Message)]
    return items


def _block_places(path: str, item: Item) -> Iterator[Place]:
    """`item` is the one that the block has just become, or been added to."""
    yield path, item.content[-1] if isinstance(item, Message) else item
    if isinstance(item, ToolResult):
        yield from numbered(f"{path}.content", item.content)


def _split(
    message: wire.InputMessage, index: int, places: list[Place] | None, extra: dict[str, Any]
) -> list[Item]:
    role = message.role
    native = carried(PROTOCOL, message, ("role", "content")) if message.output_config else None
    if isinstance(message.content, str):
        return [Message(role, [Text(message.content)], native=native)]
    items: list[Item] = []
    previous = None
    for number, block in enumerate(message.content):
        path = f"messages[{index}].content[{number}]"
        if role == "assistant" and (runs := runs_in(block, path, extra)):
            items += runs
            previous = None
            if has_only_runs(block):
                continue
        item = None if type(block) is wire.TextBlock else item_from_block(block)
        if item is None:
            if not (items and isinstance(items[-1], Message)):
                items.append(Message(role, native=native))
            assert isinstance(items[-1], Message)
            items[-1].content.append(part_from_block(block))
        elif role != (owner := "user" if isinstance(item, ToolResult) else "assistant"):
            cause = f"`{block.__struct_config__.tag}` blocks belong in `{owner}` messages"
            raise _invalid(f"messages.{index}.content.{number}", cause)
        elif run := run_from_blocks(previous, block):
            items[-1] = run
        else:
            items.append(item)
        if places is not None:
            places += _block_places(path, items[-1])
        previous = block
    if native and items and not any(isinstance(item, Message) for item in items):
        raise _invalid(f"messages.{index}.output_config", "put it on a message that has text")
    return items or [Message(role, native=native)]


def _read_ending(turn: Turn, said: list[Item]) -> None:
    """The assistant spoke last: text to continue, or a turn that Anthropic paused."""
    last = said[-1]
    if isinstance(turn.wire, wire.CreateMessage) and any(isinstance(item, ToolCall) for item in said):
        raise _invalid("messages", "the last `tool_use` blocks need `tool_result` blocks in a user message")
    if isinstance(last, Message) and all(isinstance(part, Text) for part in last.content):
        if last.text:
            turn.prefill = not any(isinstance(item, Opaque) for item in said)
        else:
            turn.input.pop()


def _tool(tool: wire.Tool, index: int) -> Tool:
    if tool.type not in (None, "custom"):
        return Tool(tool.name or tool.mcp_server_name or tool.type or "", kind="server", native=whole(tool))
    if not tool.name:
        raise _invalid(f"tools.{index}.custom.name", "Field required")
    if tool.input_schema is None:
        raise _invalid(f"tools.{index}.custom.input_schema", "Field required")
    core = Tool(
        tool.name, tool.description, tool.input_schema, tool.strict, deferred=bool(tool.defer_loading)
    )
    core.native = carried(PROTOCOL, tool, _TOOL)
    return core


def _read_choice(turn: Turn, choice: wire.ToolChoice) -> None:
    if isinstance(choice, wire.NoneChoice):
        turn.tool_choice = ToolChoice("none")
        return
    if isinstance(choice, wire.NamedChoice):
        turn.tool_choice = ToolChoice("required", [choice.name], named=True)
    else:
        turn.tool_choice = ToolChoice("required" if isinstance(choice, wire.AnyChoice) else "auto")
    if choice.disable_parallel_tool_use is not None:
        turn.parallel_tool_calls = not choice.disable_parallel_tool_use


def _read_thinking(turn: Turn, thinking: wire.Thinking) -> None:
    fields = msgspec.to_builtins(thinking)
    turn.thinking, turn.thinking_budget = fields["type"], fields.get("budget_tokens")
    display = fields.get("display")
    if display not in (None, "summarized", "omitted"):
        raise _invalid("thinking.display", "use 'summarized' or 'omitted'")
    turn.hide_reasoning = display == "omitted"
