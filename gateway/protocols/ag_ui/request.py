"""What an AG-UI client posts."""

from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.files import UNKNOWN_TYPE
from gateway.core.items import File, Image, Item, Message, Part, Text, Tool, ToolResult
from gateway.core.questions import Question, answer_item, approval_item, question_in, replied_id
from gateway.core.turn import Turn
from gateway.models import ag_ui as wire
from gateway.protocols.ag_ui.events import RESULT_SUFFIX, ApprovalPayload
from gateway.protocols.browser import BrowserRequest, SentMessage, names_of, open_calls
from gateway.protocols.media import media_part
from gateway.protocols.wire import encode


def read(body: wire.RunAgentInput, extra: dict[str, Any], model: str, base_url: str) -> BrowserRequest:
    """Its replies lack the answers in `resume`, which can only be read beside their questions."""
    ignored = names_of(extra) + ["parentRunId"] * bool(body.parentRunId)
    messages: list[SentMessage] = []
    replies: dict[str, Item] = {}
    for sent in body.messages:
        id = sent.id
        if isinstance(sent, wire.UserMessage):
            messages.append(SentMessage(id, Message("user", _content(sent.content, base_url), id=id)))
        elif isinstance(sent, wire.AssistantMessage):
            message = Message("assistant", [Text(sent.content)], id=id) if sent.content else None
            messages.append(SentMessage(id, message, bool(sent.toolCalls)))
            for call in sent.toolCalls or ():  # an earlier result with this id belongs to an earlier call
                replies.pop(call.id, None)
        elif isinstance(sent, wire.ToolMessage):
            content = _content(sent.content, base_url) if sent.content else []
            content += [Text(sent.error)] if sent.error else []
            messages.append(SentMessage(id.removesuffix(RESULT_SUFFIX), None))
            replies[sent.toolCallId] = ToolResult(sent.toolCallId, content, bool(sent.error))
        elif isinstance(sent, (wire.InstructionSystem, wire.InstructionDeveloper)):
            ignored.append("messages.system")
    given = {
        "state": body.state,
        "context": msgspec.to_builtins(body.context),
        "forwardedProps": body.forwardedProps,
    }
    turn = Turn(
        protocol="ag-ui",
        model=model,
        tools=[Tool(tool.name, tool.description, tool.parameters) for tool in body.tools or ()],
        metadata={name: value for name, value in given.items() if value not in (None, {}, [])},
    )
    return BrowserRequest(
        turn=turn, messages=messages, replies=replies, insists_on_answers=True, ignored=ignored
    )


def read_resume(entries: list[wire.ResumeEntry], last_turn: list[Item]) -> dict[str, Item | None]:
    """The answer to each open question, or None if it is dismissed. A repeat of an earlier answer is none."""
    questions = dict(filter(None, map(question_in, last_turn)))
    earlier = {replied_id(item): item for item in last_turn}
    answers = {}
    for entry in entries:
        if (id := entry.interruptId) not in questions:
            if entry.status == "cancelled":  # another turn has passed over it
                continue
            raise _refused(id, "it is not open in this thread")
        answer = _answer(entry, questions[id])
        if id not in earlier:
            answers[id] = answer
        elif answer != replace(earlier[id], id=None):
            raise _refused(id, "it has been given another answer already")
    for id in dict(filter(None, map(question_in, open_calls(last_turn)))) if answers else ():
        if id not in answers:
            raise _refused(id, "'resume' must answer every open interrupt, and lacks this one")
    return answers


def _refused(id: str, why: str) -> GatewayError:
    return GatewayError(
        f"The interrupt '{id[:256]}' is not answered: {why}.", code="invalid_answer", param="resume"
    )


def _answer(entry: wire.ResumeEntry, question: Question) -> Item | None:
    """To dismiss an approval is to deny it."""
    id, payload, is_cancelled = entry.interruptId, entry.payload, entry.status == "cancelled"
    if question.tool is None:
        return None if is_cancelled else answer_item(id, encode(payload).decode())
    if is_cancelled:
        return approval_item(id, False)
    try:
        approval = msgspec.convert(
            {"approved": payload} if isinstance(payload, bool) else payload, ApprovalPayload
        )
    except msgspec.ValidationError as error:
        message = f"The answer to '{id}' must be like {{\"approved\": true}}: {error}."
        raise GatewayError(message, code="invalid_approval", param="resume") from None
    return approval_item(id, approval.approved, approval.reason)


def _content(content: str | list[wire.Part], base_url: str) -> list[Part]:
    return [Text(content)] if isinstance(content, str) else [_part(part, base_url) for part in content]


def _part(part: wire.Part, base_url: str) -> Part:
    if isinstance(part, wire.TextPart):
        return Text(part.text)
    source, is_image = part.source, isinstance(part, wire.MediaPartImage)
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    name = name if isinstance(name, str) else None
    if source.type == "file":
        return Image(file_id=source.value) if is_image else File(file_id=source.value, name=name)
    if source.type not in ("data", "url"):
        raise GatewayError("The type of a part's source is data, url or file.", param="messages")
    url = (
        source.value
        if source.type == "url"
        else f"data:{source.mimeType or UNKNOWN_TYPE};base64,{source.value}"
    )
    return media_part(url, "image" if is_image else source.mimeType, name, base_url)
