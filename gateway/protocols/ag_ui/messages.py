"""A stored conversation as the messages of a snapshot."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.core.history import is_user_message
from gateway.core.items import Audio, File, Image, Item, Message, Part, Refusal, Text, ToolResult
from gateway.core.questions import pause_of, replied_id
from gateway.models import ag_ui as wire
from gateway.protocols.ag_ui.events import EventWriter, Retraction
from gateway.protocols.media import media_of


def snapshot(items: list[Item], base_url: str) -> list[wire.Message]:
    messages: list[wire.Message] = []
    writer = EventWriter(base_url)
    for item in items:
        id = item.id or ""
        if is_user_message(item):
            messages.append(wire.UserMessage(id=id, content=_content(item.content, base_url)))
        elif type(item) is ToolResult and not pause_of(item.call_id):
            content, error = _content(item.content, base_url), item.text if item.is_error else None
            messages.append(wire.ToolMessage(id=id, toolCallId=item.call_id, content=content, error=error))
        elif replied_id(item):
            writer.note_replies([item])
        elif type(item) is not Message:
            writer.replay(item)
        elif item.role == "assistant":
            writer.replay(replace(item, content=[p for p in item.content if isinstance(p, (Text, Refusal))]))
        messages += _folded(writer.take())
    return messages


def _content(parts: list[Part], base_url: str) -> str | list[wire.Part]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    content: list[wire.Part] = []
    for part in parts:
        if isinstance(part, Text):
            content.append(wire.TextPart(text=part.text))
        elif isinstance(part, (Image, File, Audio)):
            url, media_type = media_of(part, base_url)
            source = wire.Source(type="url", value=url, mimeType=media_type)
            if isinstance(part, File):
                name = {"filename": part.name} if part.name else None
                content.append(wire.MediaPartDocument(source=source, metadata=name))
            else:
                content.append(
                    (wire.MediaPartImage if isinstance(part, Image) else wire.MediaPartAudio)(source=source)
                )
    return content


def _folded(events: Iterable[wire.Event | Retraction]) -> list[wire.Message]:
    """The messages that a client makes of one item's events."""
    messages: list[wire.Message] = []
    answer, function = wire.AssistantMessage(id=""), wire.FunctionCall(name="", arguments="")
    for event in events:
        match event:
            case wire.TextMessageStart():
                messages.append(answer := wire.AssistantMessage(id=event.messageId))
            case wire.TextMessageContent():
                answer.content = (answer.content or "") + event.delta
            case wire.ReasoningMessageContent():
                messages.append(wire.ReasoningMessage(id=event.messageId, content=event.delta))
            case wire.ToolCallStart():
                function = wire.FunctionCall(name=event.toolCallName, arguments="")
                call = wire.ToolCall(type="function", id=event.toolCallId, function=function)
                messages.append(wire.AssistantMessage(id=event.parentMessageId, toolCalls=[call]))
            case wire.ToolCallArgs():
                function.arguments += event.delta
            case wire.ToolCallResult():
                messages.append(
                    wire.ToolMessage(id=event.messageId, toolCallId=event.toolCallId, content=event.content)
                )
            case wire.ActivitySnapshot():
                id, kind = event.messageId, event.activityType
                messages.append(wire.ActivityMessage(id=id, activityType=kind, content=event.content))
    return messages
