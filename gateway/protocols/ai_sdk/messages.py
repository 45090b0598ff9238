"""A stored conversation as the messages that `useChat` starts from."""

from gateway.core.history import is_user_message
from gateway.core.items import Audio, File, Image, Item, Message, Text
from gateway.core.questions import pause_of
from gateway.models import ai_sdk as wire
from gateway.protocols.ai_sdk.stream import ChunkWriter
from gateway.protocols.media import media_of

# An answer's id is that of the user's message with this after it, so any replica knows it with no lookup.
ANSWER_SUFFIX = "-answer"


def by_user_message(items: list[Item]) -> list[list[Item]]:
    """Each user message with the items that follow it. Only the first group can lack one."""
    groups: list[list[Item]] = []
    for item in items:
        if is_user_message(item) or not groups:
            groups.append([])
        groups[-1].append(item)
    return groups


def answer_id(group: list[Item]) -> str:
    return f"{group[0].id}{ANSWER_SUFFIX}"


def ui_messages(items: list[Item], base_url: str, is_waiting: bool = True) -> list[wire.UIMessage]:
    """`is_waiting` says that the last answer's questions can still be answered."""
    messages, groups = [], by_user_message(items)
    for group in groups:
        if is_user_message(first := group[0]):
            messages.append(
                wire.UIMessage(id=first.id or "", role="user", parts=_user_parts(first, base_url))
            )
        writer = ChunkWriter(base_url)
        writer.replay(group)
        if parts := _folded(writer.take()):
            if not (is_waiting and group is groups[-1]):
                _close_questions(parts)
            messages.append(wire.UIMessage(id=answer_id(group), role="assistant", parts=parts))
    return messages


def _close_questions(parts: list[wire.Part]) -> None:
    for part in parts:
        if part.state == "approval-requested" and part.approval:
            part.state, part.approval.approved = "output-denied", False
        elif part.state == "input-available" and not part.providerExecuted and pause_of(part.toolCallId):
            part.state, part.errorText, part.providerExecuted = "output-error", "It was not answered.", True


def _user_parts(message: Message, base_url: str) -> list[wire.Part]:
    parts = []
    for part in message.content:
        if isinstance(part, Text):
            parts.append(wire.Part(type="text", text=part.text))
        elif isinstance(part, (Image, File, Audio)):
            url, media_type = media_of(part, base_url)
            name = part.name if isinstance(part, File) else None
            parts.append(wire.Part(type="file", url=url, mediaType=media_type, filename=name))
    return parts


def _folded(chunks: list[wire.Chunk]) -> list[wire.Part]:
    """The parts that a client makes of a replay, in which each text is one delta."""
    parts: list[wire.Part] = []
    calls: dict[str, wire.Part] = {}
    for chunk in chunks:
        match chunk:
            case wire.StartStep():
                parts.append(wire.Part(type="step-start"))
            case wire.TextDelta():
                parts.append(wire.Part(type="text", text=chunk.delta, state="done"))
            case wire.ReasoningDelta():
                parts.append(wire.Part(type="reasoning", text=chunk.delta, state="done"))
            case wire.SourceUrl():
                parts.append(
                    wire.Part(type="source-url", sourceId=chunk.sourceId, url=chunk.url, title=chunk.title)
                )
            case wire.File():
                parts.append(
                    wire.Part(type="file", url=chunk.url, mediaType=chunk.mediaType, filename=chunk.filename)
                )
            case wire.ToolInputAvailable() | wire.ToolInputError():
                part = calls[chunk.toolCallId] = wire.Part(
                    type=f"tool-{chunk.toolName}",
                    toolCallId=chunk.toolCallId,
                    state="input-available",
                    input=chunk.input,
                    providerExecuted=chunk.providerExecuted,
                )
                parts.append(part)
                if isinstance(chunk, wire.ToolInputError):
                    part.state, part.errorText = "output-error", chunk.errorText
            case wire.ToolApprovalRequest():
                part = calls[chunk.toolCallId]
                part.state, part.approval = "approval-requested", wire.ToolApproval(id=chunk.approvalId)
            case wire.ToolOutputDenied():
                part = calls[chunk.toolCallId]
                part.state, part.approval = (
                    "output-denied",
                    wire.ToolApproval(id=chunk.toolCallId, approved=False),
                )
            case wire.ToolOutputAvailable():
                calls[chunk.toolCallId].state, calls[chunk.toolCallId].output = (
                    "output-available",
                    chunk.output,
                )
            case wire.ToolOutputError():
                calls[chunk.toolCallId].state, calls[chunk.toolCallId].errorText = (
                    "output-error",
                    chunk.errorText,
                )
    return parts
