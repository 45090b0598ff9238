"""Our items as pydantic-ai's messages, and its messages as JSON."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import dropwhile
from mimetypes import guess_type
from typing import Any

from pydantic_ai import BinaryContent
from pydantic_ai import messages as m

from gateway.backends.adapters import common, spans
from gateway.backends.adapters.transcript import OwnMessages
from gateway.core.errors import GatewayError
from gateway.core.items import Audio, File, Image, Item, Message, Part, Text, ToolCall, ToolResult


def to_json(messages: Sequence[m.ModelMessage]) -> str:
    """Metadata may hold any object, and is then kept as text."""
    return m.ModelMessagesTypeAdapter.dump_json(list(messages), fallback=str).decode()


def from_json(text: str) -> list[Any]:
    return m.ModelMessagesTypeAdapter.validate_json(text)


def answer_json(new_messages: Sequence[m.ModelMessage], open_calls: Collection[str]) -> str | None:
    """A run's messages after its prompt, without results for `open_calls`. None if they are only text."""
    messages = list(dropwhile(lambda message: message.kind == "request", new_messages))
    if all(isinstance(part, m.TextPart) for message in messages for part in message.parts):
        return None
    if open_calls:
        *messages, last = messages
        parts: Any = [part for part in last.parts if getattr(part, "tool_call_id", None) not in open_calls]
        messages += [replace(last, parts=parts)] if parts else []
    # Every request repeats the instructions, and only the newest are sent.
    return to_json(
        [replace(each, instructions=None) if each.kind == "request" else each for each in messages]
    )


def to_items(messages: Sequence[m.ModelMessage]) -> list[Item]:
    """Their text and calls, after the newest instructions."""
    items = spans.said("system", getattr(messages[-1], "instructions", None))
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, m.UserPromptPart):
            contents = [part.content] if isinstance(part.content, str) else part.content
            items += spans.said("user", "".join(each for each in contents if isinstance(each, str)))
        elif isinstance(part, (m.SystemPromptPart, m.TextPart)):
            items += spans.said("assistant" if isinstance(part, m.TextPart) else "system", part.content)
        elif isinstance(part, m.ToolCallPart):
            items.append(ToolCall(part.tool_name, part.args_as_json_str(), part.tool_call_id))
        elif isinstance(part, m.ToolReturnPart):
            items.append(ToolResult(part.tool_call_id, [Text(part.model_response_str())]))
    return items


def to_messages(items: list[common.Said | OwnMessages]) -> list[Any]:
    messages: list[Any] = []
    names: dict[str, str] = {}
    for item in items:
        part: Any
        if isinstance(item, OwnMessages):
            names |= {call.call_id: call.name for call in item.calls}
            messages += from_json(item.json)
            continue
        if isinstance(item, ToolCall):
            names[item.call_id] = item.name
            part = m.ToolCallPart(item.name, item.arguments, item.call_id)
        elif isinstance(item, ToolResult):
            part = m.ToolReturnPart(names[item.call_id], _content(item), item.call_id)
            part.outcome = "failed" if item.is_error else "success"
        elif item.role == "user":
            part = m.UserPromptPart(_content(item))
        else:
            part = m.TextPart(item.text) if item.role == "assistant" else m.SystemPromptPart(item.text)
        kind = m.ModelResponse if isinstance(part, (m.TextPart, m.ToolCallPart)) else m.ModelRequest
        if not (messages and isinstance(messages[-1], kind)):
            messages.append(kind([]))
        messages[-1].parts.append(part)
    return messages


def _content(item: Message | ToolResult) -> Any:
    return [new for part in item.content if (new := _part_in(part))] if common.has_media(item) else item.text


def _part_in(part: Part) -> Any:
    if isinstance(part, Audio):
        return _inline(
            f"data:{guess_type('audio.' + part.format)[0]};base64,{part.data}".replace("/x-", "/", 1)
        )
    if not isinstance(part, (Image, File)):
        return part.text
    url = part.url or ""
    if url.startswith("data:"):
        return _inline(url)
    if isinstance(part, Image):
        return m.ImageUrl(url)
    return m.DocumentUrl(url, media_type=guess_type(part.name or url)[0] or "application/pdf")


def _inline(url: str) -> BinaryContent:
    try:
        return BinaryContent.from_data_uri(url)
    except ValueError:
        raise GatewayError("Inline files and images must be valid base64.", param="input") from None
