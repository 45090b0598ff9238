"""Which of a conversation's items later turns see, and where a turn's own items begin."""

from typing import TypeGuard

from msgspec.structs import replace

from gateway.core.items import (
    Compaction,
    Item,
    Message,
    Picture,
    Reasoning,
    Tool,
    ToolCall,
    ToolOffer,
    ToolResult,
    ToolRun,
)

SUMMARY_INTRO = "This conversation began earlier. A summary of it so far:\n\n"


def lasting(output: list[Item]) -> list[Item]:
    """The output that later turns see: nobody can answer a call that was cut short."""
    return [item for item in output if item.status == "completed" or type(item) is not ToolCall]


def instructions_in(items: list[Item]) -> list[Item]:
    return [item for item in items if isinstance(item, Message) and item.role in ("system", "developer")]


def kept_by_compaction(items: list[Item]) -> list[Item]:
    """The summary stands for the rest, but what the model was told to do stays word for word."""
    return instructions_in(items) + [item for item in items if type(item) is ToolOffer]


def since_compaction(history: list[Item]) -> list[Item]:
    """Stored history still holds the turns that its last summary replaced."""
    for index in range(len(history) - 1, 0, -1):
        if type(history[index]) is Compaction:
            return kept_by_compaction(history[:index]) + history[index:]
    return history


def last_turn_start(items: list[Item]) -> int:
    """Where the last run of user messages and tool results begins."""
    start = len(items)
    for index in range(len(items) - 1, -1, -1):
        item = items[index]
        if type(item) is ToolResult or is_user_message(item):
            start = index
        elif start < len(items) and not (type(item) is Message and item.role != "assistant"):
            break
    return start


def last_answer_end(items: list[Item]) -> int:
    """The position after the last item of the assistant's that the client has replied to, or 0."""
    if len(items) > 1 and (start := last_turn_start(items)) < len(items):
        for index in range(len(items) - 1, -1, -1):
            if _is_assistants(items[index]) and (index < start or _is_summary(items[index])):
                return index + 1 if index + 1 < len(items) else 0
    return 0


def _is_summary(item: Item) -> bool:
    return is_user_message(item) and item.text.startswith(SUMMARY_INTRO)


def _is_assistants(item: Item) -> bool:
    if type(item) is Message:
        return item.role == "assistant" or _is_summary(item)
    return isinstance(item, (Reasoning, ToolCall, ToolRun, Picture, Compaction))


def paired_calls(items: list[Item]) -> dict[int, int]:
    """The position of each call that has a result, and that result's. Some servers reuse ids each turn."""
    waiting: dict[str, int] = {}
    pairs = {}
    for position, item in enumerate(items):
        if type(item) is ToolCall:
            waiting[item.call_id] = position
        elif type(item) is ToolResult and item.call_id in waiting:
            pairs[waiting.pop(item.call_id)] = position
    return pairs


def without_unmade_calls(items: list[Item]) -> list[Item]:
    """A call that was cut short, and has no result, was never made."""
    if not any(type(item) is ToolCall and item.status == "incomplete" for item in items):
        return items
    answered = paired_calls(items)
    return [
        item
        for position, item in enumerate(items)
        if type(item) is not ToolCall or item.status != "incomplete" or position in answered
    ]


def all_tools(tools: list[Tool], items: list[Item]) -> list[Tool]:
    """The request's tools, and those that the conversation brought. The later definition wins."""
    brought = [
        tool for item in items if type(item) is ToolResult or type(item) is ToolOffer for tool in item.tools
    ]
    if not brought:
        return tools
    loaded = [replace(tool, deferred=False) for tool in brought]
    return list({(tool.namespace, tool.name): tool for tool in tools + loaded}.values())


def is_user_message(item: object) -> TypeGuard[Message]:
    return type(item) is Message and item.role == "user"
