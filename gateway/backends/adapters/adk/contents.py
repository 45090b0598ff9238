# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""The conversation's items as ADK's contents, and ADK's values as ours."""

from typing import Any

from google.adk.utils.content_utils import SKIP_THOUGHT_SIGNATURE_VALIDATOR
from google.genai import types
from msgspec import DecodeError, json

from gateway.backends.adapters import common, spans
from gateway.backends.adapters.media import read_media
from gateway.core.events import Usage
from gateway.core.items import Audio, File, Image, Item, Part, Text, ToolCall, ToolResult
from gateway.pipeline.tools.values import as_text


def to_contents(items: list[common.Said], call_names: dict[str, str]) -> list[Any]:
    """ADK refuses a message that has both text and a function's response, so those stay apart."""
    contents: list[Any] = []
    names, last_kind = dict(call_names), ""
    for item in items:
        if isinstance(item, ToolCall):
            names[item.call_id] = item.name
            call = types.FunctionCall(
                id=item.call_id, name=item.name, args=_as_object(item.arguments, "input")
            )
            # Gemini refuses a call that has neither its signature nor this placeholder.
            kind, parts = (
                "model",
                [types.Part(function_call=call, thought_signature=SKIP_THOUGHT_SIGNATURE_VALIDATOR)],
            )
        elif isinstance(item, ToolResult):
            kind, parts = "result", [_result_part(item, names[item.call_id])]
        else:
            kind = "user" if item.role == "user" else "model"
            parts = [new for part in item.content if (new := _part(part))] or [types.Part(text="")]
        if kind == last_kind:
            contents[-1].parts += parts
        else:
            contents.append(types.Content(role="model" if kind == "model" else "user", parts=parts))
        last_kind = kind
    return contents


def to_items(contents: list[Any]) -> list[Item]:
    """Their text and calls."""
    items: list[Item] = []
    for content in filter(None, contents):
        parts = content.parts or ()
        text = "".join(part.text or "" for part in parts if not part.thought)
        items += spans.said("assistant" if content.role == "model" else "user", text)
        for part in parts:
            if call := part.function_call:
                items.append(ToolCall(call.name, as_text(call.args or {}), call.id or ""))
            elif result := part.function_response:
                items.append(ToolResult(result.id or "", [Text(result_text(result.response))]))
    return items


def response_part(id: str, name: str, response: dict[str, Any], media: list[Any] | None = None) -> Any:
    response_ = types.FunctionResponse(id=id, name=name, response=response, parts=media or None)
    return types.Part(function_response=response_)


def result_text(response: Any) -> str:
    """ADK wraps a result that is not a dict."""
    is_wrapped = isinstance(response, dict) and response.keys() == {"result"}
    return as_text(response["result"] if is_wrapped else response)


def to_usage(response: Any) -> Usage | None:
    if (used := response.usage_metadata) is None:
        return None
    prompt = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
    answer, thoughts = used.candidates_token_count or 0, used.thoughts_token_count or 0
    # Gemini counts thoughts apart from the answer. Some of ADK's other models count them within it.
    output = answer if used.total_token_count == prompt + answer else answer + thoughts
    cache = used.cached_content_token_count or 0, response.cache_creation_token_count or 0
    return Usage(prompt, output, *cache, thoughts)


def dump(model: Any) -> dict[str, Any]:
    data: dict[str, Any] = json.decode(model.model_dump_json(exclude_defaults=True))
    return data


def load(kind: Any, data: Any) -> Any:
    return kind.model_validate_json(json.encode(data))


def _result_part(item: ToolResult, name: str) -> Any:
    media = [
        types.FunctionResponsePart.from_bytes(data=blob.data, mime_type=blob.mime_type)
        if (blob := part.inline_data)
        else types.FunctionResponsePart.from_uri(
            file_uri=part.file_data.file_uri, mime_type=part.file_data.mime_type
        )
        for part in map(_part, item.content)
        if part and not part.text
    ]
    response = {"error": item.text} if item.is_error else _as_object(item.text, "result")
    return response_part(item.call_id, name, response, media)


def _as_object(text: str, key: str) -> dict[str, Any]:
    try:
        return json.decode(text, type=dict[str, Any])
    except (DecodeError, RecursionError):
        return {key: text}


def _part(part: Part) -> Any:
    if not isinstance(part, (Image, File, Audio)):
        return types.Part(text=part.text) if part.text else None
    source, media_type = read_media(part)
    if isinstance(source, bytes):
        return types.Part.from_bytes(data=source, mime_type=media_type)
    return types.Part.from_uri(file_uri=source, mime_type=media_type)
