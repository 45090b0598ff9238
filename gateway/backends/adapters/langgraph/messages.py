"""The conversation's items as LangChain's messages, and what a message says as events."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from msgspec import DecodeError, json

from gateway.backends.adapters import common, spans
from gateway.core.events import FinishReason, Usage
from gateway.core.ids import new_id
from gateway.core.items import (
    Audio,
    File,
    Image,
    Item,
    Message,
    Part,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
)
from gateway.pipeline.tools.values import as_json

_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
}


def digest(*values: Any) -> str:
    return hashlib.sha256(json.encode(values, enc_hook=str)).hexdigest()[:12]


def messages_in(value: Any) -> list[BaseMessage]:
    """A channel's value, or a write to it. Its reducer may have left tuples and dicts as they were."""
    messages = []
    for entry in value if isinstance(value, list) else [] if value is None else [value]:
        with suppress(ValueError, NotImplementedError, TypeError, KeyError):  # a channel can hold anything
            messages += [entry] if isinstance(entry, BaseMessage) else convert_to_messages([entry])
    return messages


def said_in(message: AIMessage) -> Iterator[str | Reasoning | Refusal]:
    if isinstance(message.content, str) and not message.additional_kwargs:
        yield message.content
        return
    blocks: list[Any] = message.content_blocks
    for block in blocks:
        if block["type"] == "text":
            yield block["text"]
        elif block["type"] == "reasoning" and block.get("reasoning"):
            yield Reasoning(block["reasoning"])
        elif block["type"] == "non_standard" and block["value"].get("refusal"):
            yield Refusal(block["value"]["refusal"])
    if refusal := message.additional_kwargs.get("refusal"):
        yield Refusal(refusal)


def finish_reason(message: BaseMessage) -> FinishReason:
    facts = message.response_metadata
    reasons = [facts.get(name) for name in ("finish_reason", "stop_reason", "stopReason", "done_reason")]
    reasons.append((facts.get("incomplete_details") or {}).get("reason"))
    return next(filter(None, (_REASONS.get(str(reason).lower()) for reason in reasons)), "stop")


def to_usage(message: Any) -> Usage | None:
    if not (used := getattr(message, "usage_metadata", None)):
        return None
    read = used.get("input_token_details", {})
    cache = read.get("cache_read") or 0, read.get("cache_creation") or 0
    reasoning = used.get("output_token_details", {}).get("reasoning") or 0
    return Usage(used["input_tokens"], used["output_tokens"], *cache, reasoning)


def to_items(messages: list[Any]) -> list[Item]:
    """Their text and calls, for a span."""
    items: list[Item] = []
    for message in messages_in(messages):
        text = str(message.text)
        if isinstance(message, ToolMessage):
            items.append(ToolResult(message.tool_call_id, [Text(text)]))
        elif isinstance(message, AIMessage):
            items += spans.said("assistant", text)
            items += [ToolCall(c["name"], as_json(c["args"]), c["id"] or "") for c in message.tool_calls]
        else:
            items += spans.said("system" if isinstance(message, SystemMessage) else "user", text)
    return items


def to_messages(items: list[common.Said]) -> list[Any]:
    messages: list[Any] = []
    for item in items:
        id = new_id("msg")
        if isinstance(item, ToolCall):
            if not (messages and isinstance(messages[-1], AIMessage)):
                messages.append(AIMessage("", id=id))
            call = {
                "type": "tool_call",
                "name": item.name,
                "args": _parsed(item.arguments),
                "id": item.call_id,
            }
            messages[-1].tool_calls.append(call)
        elif isinstance(item, ToolResult):
            status = "error" if item.is_error else "success"
            messages.append(ToolMessage(_content(item), tool_call_id=item.call_id, status=status, id=id))
        else:
            kind = {"user": HumanMessage, "assistant": AIMessage}.get(item.role, SystemMessage)
            messages.append(kind(_content(item), id=id))
    return messages


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        return json.decode(arguments, type=dict[str, Any])
    except DecodeError:
        return {"input": arguments}


def _content(item: Message | ToolResult) -> Any:
    return [new for part in item.content if (new := _block(part))] if common.has_media(item) else item.text


def _block(part: Part) -> dict[str, Any] | None:
    """In OpenAI's Chat form, which LangChain converts for every provider."""
    if isinstance(part, Image):
        return {
            "type": "image_url",
            "image_url": {"url": part.url} | ({"detail": part.detail} if part.detail else {}),
        }
    if isinstance(part, File):
        if (part.url or "").startswith("data:"):
            return {"type": "file", "file": {"file_data": part.url, "filename": part.name or "file"}}
        return {"type": "file", "url": part.url}
    if isinstance(part, Audio):
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.format}}
    return {"type": "text", "text": part.text} if part.text else None
