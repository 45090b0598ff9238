"""Our items as the SDK's, and its items and tool results as JSON."""

from collections.abc import Sequence
from typing import Any

import agents
import msgspec

from gateway.backends.adapters import common, spans
from gateway.backends.adapters.transcript import OwnMessages
from gateway.core.items import Audio, File, Image, Item, Part, Text, ToolCall, ToolResult
from gateway.pipeline.tools.values import as_json, as_text

_MEDIA_RESULTS = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)


def to_input(items: Sequence[common.Said | OwnMessages]) -> list[Any]:
    converted: list[Any] = []
    for item in items:
        converted += msgspec.json.decode(item.json) if isinstance(item, OwnMessages) else [_item(item)]
    return converted


def to_items(entries: Sequence[Any]) -> list[Item]:
    """The text and the calls of a model's input or output."""
    items: list[Item] = []
    for entry in map(raw_fields, entries):
        kind, id = entry.get("type") or "message", entry.get("call_id") or ""
        if kind == "message":
            items += spans.said(entry["role"], _text_of(entry["content"]))
        elif kind.endswith("_call_output"):
            items.append(ToolResult(id, [Text(_text_of(entry.get("output")))]))
        elif kind.endswith("_call") and id:
            arguments = entry.get("arguments") or entry.get("input") or entry.get("action") or "{}"
            items.append(ToolCall(entry.get("name") or kind, as_text(arguments), id))
    return items


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("stdout") or "" for part in content)
    return content if isinstance(content, str) else ""


def answer_json(new_items: Sequence[agents.RunItem]) -> str | None:
    """None if they are only text."""
    if all(item.type == "message_output_item" for item in new_items):
        return None
    return as_json([item.to_input_item() for item in new_items if item.type != "tool_approval_item"])


def raw_fields(item: Any) -> dict[str, Any]:
    return item if isinstance(item, dict) else item.model_dump(mode="json", warnings=False)


class ReplayedResult:
    """Stands for an object that a tool returned. The model gets its text, and a typed answer its JSON."""

    def __init__(self, text: str, value: Any) -> None:
        self._text = text
        self._value = value

    def __str__(self) -> str:
        return self._text

    def model_dump(self, **_: Any) -> Any:
        return self._value


def encode_result(result: Any) -> Any:
    if isinstance(result, str):
        return str(result)
    try:
        value = msgspec.json.decode(as_json(result))
    except (TypeError, ValueError):  # the SDK itself needs only its text
        return str(result)
    parts = result if isinstance(result, (list, tuple)) else [result]
    if str(value) == str(result) or all(isinstance(part, _MEDIA_RESULTS) for part in parts):
        return {"value": value}
    return {"value": value, "text": str(result)}


def decode_result(tool: agents.FunctionTool, recorded: Any) -> Any:
    if isinstance(recorded, str):
        return recorded
    if "text" in recorded and tool.output_json_schema is None:
        return ReplayedResult(recorded["text"], recorded["value"])
    return recorded["value"]


def _item(item: common.Said) -> Any:
    if isinstance(item, ToolCall):
        return {
            "type": "function_call",
            "call_id": item.call_id,
            "name": item.name,
            "arguments": item.arguments,
        }
    content = [new for part in item.content if (new := _part(part))] if common.has_media(item) else item.text
    if isinstance(item, ToolResult):
        return {"type": "function_call_output", "call_id": item.call_id, "output": content}
    return {"role": item.role, "content": content}


def _part(part: Part) -> dict[str, Any] | None:
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if isinstance(part, File):
        if (part.url or "").startswith("data:"):
            return {"type": "input_file", "file_data": part.url, "filename": part.name or "file"}
        return {"type": "input_file", "file_url": part.url}
    if isinstance(part, Audio):
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.format}}
    return {"type": "input_text", "text": part.text} if part.text else None
