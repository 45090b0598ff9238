# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""The conversation's items as Agent Framework's messages, and its values as ours."""

from collections.abc import Mapping, Sequence
from typing import Any

import agent_framework as af

from gateway.backends.adapters import common, spans
from gateway.backends.adapters.media import read_media
from gateway.core.events import Event, Usage
from gateway.core.items import Audio, File, Image, Item, Part, Picture, Reasoning, Text, ToolCall, ToolResult


class TextDeltas:
    """Some clients stream a text in pieces, and then once more whole, as a replacement."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[str]] = {"text": [], "text_reasoning": []}

    def new_part_of(self, content: Any) -> Any:
        if (pieces := self._pieces.get(content.type)) is None:
            return content
        text = content.text or ""
        if content.merge_mode != "replace":
            pieces.append(text)
            return content
        sent = "".join(pieces)
        pieces.clear()
        return af.Content(content.type, text="" if sent.endswith(text) else text.removeprefix(sent))


def to_messages(items: list[common.Said]) -> list[Any]:
    messages: list[Any] = []
    for item in items:
        if isinstance(item, ToolCall):
            call = af.Content.from_function_call(item.call_id, item.name, arguments=item.arguments)
            if messages and messages[-1].role == "assistant":
                messages[-1].contents.append(call)
            else:
                messages.append(af.Message("assistant", [call]))
            continue
        contents = [new for part in item.content if (new := _content(part))]
        if isinstance(item, ToolResult):
            error = item.text if item.is_error else None
            result = af.Content.from_function_result(item.call_id, result=contents, exception=error)
            messages.append(af.Message("tool", [result]))
        else:
            messages.append(af.Message(item.role, contents))
    return messages


def to_items(messages: Sequence[Any]) -> list[Item]:
    """Their text and calls."""
    items: list[Item] = []
    for message in messages:
        items += spans.said(message.role, message.text) if message.role != "tool" else []
        for each in message.contents:
            if each.type == "function_call":
                items.append(ToolCall(each.name, each.arguments or {}, each.call_id))
            elif each.type == "function_result":
                items.append(ToolResult(each.call_id, [Text(each.result or "")]))
    return items


def to_event(content: Any) -> Event | None:
    if content.type == "text":
        return content.text or None
    if content.type == "text_reasoning" and content.text:
        return Reasoning(content.text)
    if content.type == "data" and (content.media_type or "").startswith("image/"):
        return Picture(content.uri.partition(",")[2], content.media_type.removeprefix("image/"))
    return None


def to_usage(details: Mapping[str, Any] | None) -> Usage | None:
    kinds = ("input", "output", "cache_read_input", "cache_creation_input", "reasoning_output")
    return Usage(*(details.get(f"{kind}_token_count") or 0 for kind in kinds)) if details else None


def _content(part: Part) -> Any:
    if not isinstance(part, (Image, File, Audio)):
        return af.Content.from_text(part.text) if part.text else None
    source, media_type = read_media(part)
    if isinstance(source, str):
        return af.Content.from_uri(source, media_type=media_type)
    properties = {"filename": part.name} if isinstance(part, File) and part.name else None
    return af.Content.from_data(source, media_type, additional_properties=properties)
