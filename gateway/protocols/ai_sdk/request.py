"""What `useChat` posts."""

from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.items import Item, Message, Part, Text, Tool, ToolResult
from gateway.core.questions import approval_item, pause_of
from gateway.core.turn import Turn
from gateway.models import ai_sdk as wire
from gateway.protocols.ai_sdk.messages import ANSWER_SUFFIX
from gateway.protocols.browser import BrowserRequest, SentMessage, names_of
from gateway.protocols.media import media_part
from gateway.protocols.wire import encode


def read(body: wire.SendMessages, extra: dict[str, Any], model: str, base_url: str) -> BrowserRequest:
    nested = [path for path in extra if path.startswith(("messages[", "tools.", "tools["))]
    metadata = {name: extra[name] for name in extra.keys() - set(nested)}
    ignored, messages = names_of(nested), []
    replies: dict[str, Item] = {}
    for index, message in enumerate(body.messages):
        if message.role == "user":
            parts = [_user_part(part, f"messages[{index}]", base_url) for part in message.parts]
            content = [part for part in parts if part is not None]
            messages.append(SentMessage(message.id, Message("user", content, id=message.id)))
        elif message.role == "assistant":
            messages.append(_assistant_message(message))
            replies = dict(filter(None, map(_reply, message.parts)))
        elif message.role == "system":
            ignored.append("messages.system")
        else:
            raise GatewayError(
                "A message's role is user, assistant or system.", param=f"messages[{index}].role"
            )
    if (last := body.messages[-1] if body.messages else None) and last.role == "user":
        ignored += [f"messages.parts.{part.type}" for part in last.parts if part.type not in ("text", "file")]
        if last.metadata is not None:
            metadata.setdefault("metadata", last.metadata)
    tools = [Tool(name, tool.description, tool.parameters) for name, tool in (body.tools or {}).items()]
    return BrowserRequest(
        turn=Turn(protocol="ai-sdk", model=model, tools=tools, metadata=metadata),
        messages=messages,
        replies=replies,
        regenerates=body.trigger == "regenerate-message" or bool(last and last.id == body.messageId),
        ignored=ignored,
    )


def _user_part(part: wire.Part, param: str, base_url: str) -> Part | None:
    if part.type == "text" and part.text is not None:
        return Text(part.text)
    if part.type == "file" and part.url is not None:
        return media_part(part.url, part.mediaType, part.filename, base_url)
    if part.type in ("text", "file"):
        raise GatewayError("A text part needs its 'text', and a file part its 'url'.", param=param)
    return None


def _assistant_message(message: wire.UIMessage) -> SentMessage:
    texts: list[Part] = [Text(part.text) for part in message.parts if part.type == "text" and part.text]
    return SentMessage(
        message.id.removesuffix(ANSWER_SUFFIX),
        Message("assistant", texts, id=message.id) if texts else None,
        any(part.toolCallId for part in message.parts),
    )


def _reply(part: wire.Part) -> tuple[str, Item] | None:
    approval, id = part.approval, part.toolCallId
    if part.state == "approval-responded" and approval and approval.approved is not None:
        return approval.id, approval_item(approval.id, approval.approved, approval.reason)
    if id is None or approval or part.providerExecuted:
        return None
    if part.state == "output-error":
        return id, ToolResult(id, [Text(part.errorText or "")], is_error=True)
    if part.state == "output-available":
        is_text = isinstance(part.output, str) and not pause_of(id)
        return id, ToolResult(id, [Text(part.output if is_text else encode(part.output).decode())])
    return None
