"""A response as AG-UI's events. Each item is a message of the same id."""

from collections.abc import Iterable

from msgspec import Struct

from gateway.core.assembler import Assembler
from gateway.core.encoder import Listener
from gateway.core.events import Usage
from gateway.core.files import UNKNOWN_TYPE, file_link
from gateway.core.items import Citation, Item, Logprob, Message, Picture, Reasoning, ToolCall, ToolRun
from gateway.core.questions import declined, pause_of, question_in
from gateway.models import ag_ui as wire
from gateway.protocols.browser import RunIds, denial_in
from gateway.protocols.media import media_of

RESULT_SUFFIX = "-result"  # after the id of a tool run, for the message with its result

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class ApprovalPayload(Struct, forbid_unknown_fields=True):
    approved: bool
    reason: str | None = None


class Retraction(Struct):
    """Stands for a snapshot of the messages, in which the running response has only the kept items."""

    kept: list[Item]
    abandoned: list[Item]


class EventWriter(Listener):
    def __init__(self, base_url: str) -> None:
        self.events: list[wire.Event | Retraction] = []
        self._base_url = base_url
        self._run_ids = RunIds()
        self._item: Item = Message("assistant")
        self._heard: list[Item] = []
        self._has_begun = False  # the open item's message, which waits for its first text
        self._activities = 0  # of the open item
        self._step: str | None = None

    def take(self) -> list[wire.Event | Retraction]:
        events, self.events = self.events, []
        return events

    def replay(self, item: Item) -> None:
        """Write an item of a stored answer."""
        assembler = Assembler(listener=self)
        assembler.feed(item)
        assembler.close(item.status)
        self._heard.clear()

    def note_replies(self, items: Iterable[Item]) -> None:
        """A call that is denied gets a result, so that the page stops waiting for one."""
        for item in items:
            if (denial := denial_in(item)) is not None:
                id, words = denial.request_id or "", declined(denial.reason)
                self.events.append(
                    wire.ToolCallResult(messageId=id + RESULT_SUFFIX, toolCallId=id, content=words)
                )

    def item_opened(self, item: Item) -> None:
        self.end_progress()
        self._item, self._has_begun, self._activities = item, False, 0
        if type(item) is ToolCall and not pause_of(item.call_id):
            self._begin_call(self._run_ids.note(item.call_id), item.name)

    def text(self, delta: str, logprobs: list[Logprob] | None = None) -> None:
        if delta:
            id = self._item.id or ""
            if not self._has_begun:
                self._has_begun = True
                self.events.append(wire.TextMessageStart(messageId=id))
            self.events.append(wire.TextMessageContent(messageId=id, delta=delta))

    def refusal(self, delta: str) -> None:
        self.text(delta)

    def citation(self, citation: Citation) -> None:
        if citation.file_id:
            url = file_link(citation.file_id, self._base_url)
            self._write_activity(
                "file", url=url, mimeType=citation.media_type or UNKNOWN_TYPE, filename=citation.title
            )
        elif citation.url:
            self._write_activity("source", url=citation.url, title=citation.title)

    def reasoning(self, delta: str) -> None:
        id = self._item.id or ""
        if not self._has_begun:
            self._has_begun = True
            self.events += (wire.ReasoningStart(messageId=id), wire.ReasoningMessageStart(messageId=id))
        self.events.append(wire.ReasoningMessageContent(messageId=id, delta=delta))

    def arguments(self, delta: str) -> None:
        if self._has_begun and isinstance(self._item, ToolCall):
            self.events.append(wire.ToolCallArgs(toolCallId=self._item.call_id, delta=delta))

    def progress(self, text: str) -> None:
        self.end_progress()
        self._step = text
        self.events.append(wire.StepStarted(stepName=text))

    def end_progress(self) -> None:
        if self._step is not None:
            self.events.append(wire.StepFinished(stepName=self._step))
            self._step = None

    def item_closed(self, item: Item) -> None:
        self._heard.append(item)
        id = item.id or ""
        if type(item) is Picture:
            url, media_type = media_of(item, self._base_url)
            self._write_activity("file", url=url, mimeType=media_type)
        elif type(item) is ToolRun:
            call_id, is_shown = self._run_ids.of(item)
            if not is_shown:
                self._write_call(call_id, item.name, item.arguments)
            self.events.append(
                wire.ToolCallResult(messageId=id + RESULT_SUFFIX, toolCallId=call_id, content=item.output)
            )
        elif not self._has_begun:
            if (asked := question_in(item)) and (tool := asked[1].tool):
                self._write_call(self._run_ids.note(asked[0]), tool.name, tool.arguments)
        elif type(item) is Message:
            self.events.append(wire.TextMessageEnd(messageId=id))
        elif type(item) is Reasoning:
            self.events += (wire.ReasoningMessageEnd(messageId=id), wire.ReasoningEnd(messageId=id))
        elif type(item) is ToolCall:
            self.events.append(wire.ToolCallEnd(toolCallId=item.call_id))

    def output_abandoned(self, kept: int) -> None:
        if abandoned := self._heard[kept:]:
            del self._heard[kept:]
            self.events.append(Retraction(list(self._heard), abandoned))

    def _begin_call(self, id: str, name: str) -> None:
        self._has_begun = True
        self.events.append(
            wire.ToolCallStart(toolCallId=id, toolCallName=name, parentMessageId=self._item.id or "")
        )

    def _write_call(self, id: str, name: str, arguments: str) -> None:
        self._begin_call(id, name)
        self.events += (
            wire.ToolCallArgs(toolCallId=id, delta=arguments or "{}"),
            wire.ToolCallEnd(toolCallId=id),
        )

    def _write_activity(self, kind: str, **content: str) -> None:
        self._activities += 1
        id = f"{self._item.id}-{kind}-{self._activities}"
        self.events.append(wire.ActivitySnapshot(messageId=id, activityType=kind, content=content))


def outcome_of(waiting: Iterable[Item]) -> wire.Outcome:
    """Of a run after which these calls and questions wait for the client."""
    interrupts, calls = [], []
    for item in waiting:
        if asked := question_in(item):
            id, question = asked
            interrupts.append(
                wire.Interrupt(
                    id=id,
                    reason="tool_call" if question.tool else "input_required",
                    message=question.text,
                    responseSchema=_APPROVAL_SCHEMA if question.tool else question.schema,
                    toolCallId=id if question.tool else None,
                )
            )
        elif type(item) is ToolCall and item.status == "completed":
            calls.append(item.call_id)
    return (
        wire.Interrupted(interrupts=interrupts)
        if interrupts
        else wire.Success(pendingToolCallIds=calls or None)
    )


def token_usage(usage: Usage) -> wire.TokenUsage:
    return wire.TokenUsage(
        inputTokens=usage.input_tokens,
        outputTokens=usage.output_tokens,
        totalTokens=usage.total_tokens,
        reasoningTokens=usage.reasoning_tokens,
        cachedInputTokens=usage.cached_tokens,
    )
