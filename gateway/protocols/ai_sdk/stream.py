"""An assistant message as chunks. It can span several responses, since a reply to a call continues it."""

from collections.abc import Iterable
from typing import Literal

from gateway.core.assembler import Assembler
from gateway.core.encoder import Listener
from gateway.core.files import UNKNOWN_TYPE, file_link
from gateway.core.items import (
    Citation,
    Item,
    Logprob,
    Message,
    Picture,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolRun,
)
from gateway.core.outcome import Outcome
from gateway.core.questions import (
    RepeatedQuestions,
    approval_in,
    pause_of,
    question_in,
    replied_id,
    without_repeated_questions,
)
from gateway.models import ai_sdk as wire
from gateway.protocols.browser import RunIds, denial_in
from gateway.protocols.media import media_of
from gateway.protocols.wire import json_or_text

RESTARTED = "A server failed, and this answer began again. Resume the stream, or load the chat again."

_FINISH_REASONS: dict[str, Literal["stop", "length", "content-filter"]] = {
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
}


class ChunkWriter(Listener):
    def __init__(self, base_url: str) -> None:
        self.chunks: list[wire.Chunk] = []
        self.must_restart = False  # what it has written was abandoned, and no chunk can take that back
        self._base_url = base_url
        self._run_ids = RunIds()
        self._replies: dict[str | None, Item] = {}
        self._questions = RepeatedQuestions()
        self._is_in_step = False
        self._step_has_calls = False
        self._item: Item = Message("assistant")
        self._heard: list[Item] = []  # of the running response
        self._text_id: str | None = None  # of the open text
        self._parts = 0
        self._shown_already = ""  # abandoned text that the resumed run may say again

    def take(self) -> list[wire.Chunk]:
        chunks, self.chunks = self.chunks, []
        return chunks

    def replay(self, items: list[Item]) -> None:
        """Write stored items, and the replies that they have had."""
        items = without_repeated_questions(items)
        self._replies = {replied_id(item): item for item in items}
        assembler = Assembler(listener=self)
        for item in items:
            if replied_id(item):
                self.note_replies([item])
            elif type(item) is Message:
                if item.role == "assistant":
                    for part in (part for part in item.content if isinstance(part, (Text, Refusal))):
                        assembler.feed(part)
                        assembler.close()
            else:
                assembler.feed(item)
                assembler.close(item.status)
        self._heard.clear()

    def note_replies(self, items: Iterable[Item]) -> None:
        """What follows a reply is another step, or the client would send that reply again."""
        for item in items:
            self._end_step()
            self._questions.is_repeat(item)
            if (denial := denial_in(item)) is not None and denial.request_id in self._run_ids:
                self._write(wire.ToolOutputDenied(toolCallId=denial.request_id or ""))
            elif type(item) is ToolResult and item.call_id in self._run_ids:
                self._write_result(item.call_id, item.text, item.is_error)

    def end(self, outcome: Outcome, response_id: str | None) -> None:
        self._end_text()
        if outcome.error:
            return self._write(wire.Error(errorText=outcome.error.message))
        if outcome.status == "cancelled":
            return self._write(wire.Abort())
        self._restart_if_text_was_not_repeated()
        self._begin_step()
        self._end_step()
        [answer], usage = outcome.answers, outcome.usage
        tokens = {
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "totalTokens": usage.total_tokens,
        }
        waits = answer.calls_tools or any(map(question_in, answer.items[-1:]))
        self._write(
            wire.Finish(
                finishReason="tool-calls" if waits else _FINISH_REASONS.get(answer.finish.reason, "other"),
                messageMetadata={"responseId": response_id, "usage": tokens} if response_id else None,
            )
        )

    def item_opened(self, item: Item) -> None:
        self._item = item
        if type(item) is not Message:
            self._restart_if_text_was_not_repeated()
            self._end_text()
        if isinstance(item, (Message, Reasoning)) and self._step_has_calls:
            self._end_step()
        self._begin_step()
        if type(item) is Reasoning:
            self._write(wire.ReasoningStart(id=item.id or ""))
        elif type(item) is ToolCall and not pause_of(item.call_id):  # a question is written whole
            self._write(wire.ToolInputStart(toolCallId=item.call_id, toolName=item.name))

    def text(self, delta: str, logprobs: list[Logprob] | None = None) -> None:
        if shown := self._shown_already[: len(delta)]:
            if not delta.startswith(shown):
                return self._restart()
            delta, self._shown_already = delta[len(shown) :], self._shown_already[len(shown) :]
        if delta:
            if self._text_id is None:
                self._parts += 1
                self._text_id = f"text-{self._parts}"
                self._write(wire.TextStart(id=self._text_id))
            self._write(wire.TextDelta(id=self._text_id, delta=delta))

    def refusal(self, delta: str) -> None:
        self.text(delta)

    def citation(self, citation: Citation) -> None:
        if citation.file_id:
            url, media_type = file_link(citation.file_id, self._base_url), citation.media_type or UNKNOWN_TYPE
            self._write(wire.File(url=url, mediaType=media_type, filename=citation.title or None))
        elif citation.url:
            self._write(wire.SourceUrl(sourceId=citation.url, url=citation.url, title=citation.title or None))

    def reasoning(self, delta: str) -> None:
        self._write(wire.ReasoningDelta(id=self._item.id or "", delta=delta))

    def arguments(self, delta: str) -> None:
        assert isinstance(self._item, ToolCall)
        if not pause_of(self._item.call_id):
            self._write(wire.ToolInputDelta(toolCallId=self._item.call_id, inputTextDelta=delta))

    def progress(self, text: str) -> None:
        self._write(wire.Progress(data={"text": text}, transient=True))

    def item_closed(self, item: Item) -> None:
        self._heard.append(item)
        if self._questions.is_repeat(item):
            return
        if type(item) is Message:
            if item.status == "completed" and not self._shown_already:  # a resumed run may add to any other
                self._end_text()
        elif type(item) is Reasoning:
            self._write(wire.ReasoningEnd(id=item.id or ""))
        elif type(item) is Picture:
            url, media_type = media_of(item, self._base_url)
            self._write(wire.File(url=url, mediaType=media_type))
        elif type(item) is ToolCall:
            self._write_clients_call(item)
        elif type(item) is ToolRun:
            id, is_shown = self._run_ids.of(item)
            if not is_shown:
                self._write_servers_call(id, item.name, item.arguments)
            self._write_result(id, item.output, item.is_error)
        elif (asked := question_in(item)) and (tool := asked[1].tool):
            id = self._run_ids.note(asked[0])
            self._write_servers_call(id, tool.name, tool.arguments)
            if not (id in self._replies and approval_in(self._replies[id])):  # else it is approved already
                self._write(wire.ToolApprovalRequest(approvalId=id, toolCallId=id))

    def output_abandoned(self, kept: int) -> None:
        """The client cannot be told to drop text, so the stream goes on only if the same text comes again."""
        abandoned, self._heard = self._heard[kept:], self._heard[:kept]
        parts = [part for item in abandoned if type(item) is Message for part in item.content]
        texts = [part.text for part in parts if type(part) is Text and not part.citations]
        if len(texts) < len(parts) or any(type(item) is not Message for item in abandoned):
            self._restart()
        self._shown_already = "".join(texts) + self._shown_already

    def _write_clients_call(self, call: ToolCall) -> None:
        self._step_has_calls = True
        id, name, input = self._run_ids.note(call.call_id), call.name, json_or_text(call.arguments)
        if call.status != "completed":
            why = "The call was cut short."
            self._write(
                wire.ToolInputError(
                    toolCallId=id, toolName=name, input=input, errorText=why, providerExecuted=True
                )
            )
        else:  # a page runs each call that is not marked, so one that has its result must be
            has_run = id in self._replies or None
            self._write(
                wire.ToolInputAvailable(toolCallId=id, toolName=name, input=input, providerExecuted=has_run)
            )

    def _write_servers_call(self, id: str, name: str, arguments: str) -> None:
        self._step_has_calls = True
        input = json_or_text(arguments or "{}")
        self._write(wire.ToolInputAvailable(toolCallId=id, toolName=name, input=input, providerExecuted=True))

    def _write_result(self, id: str, output: str, is_error: bool) -> None:
        if is_error:
            self._write(wire.ToolOutputError(toolCallId=id, errorText=output))
        else:
            self._write(wire.ToolOutputAvailable(toolCallId=id, output=json_or_text(output)))

    def _end_text(self) -> None:
        if self._text_id:
            self._write(wire.TextEnd(id=self._text_id))
            self._text_id = None

    def _begin_step(self) -> None:
        if not self._is_in_step:
            self._is_in_step = True
            self._write(wire.StartStep())

    def _end_step(self) -> None:
        self._end_text()
        if self._is_in_step:
            self._write(wire.FinishStep())
        self._is_in_step = self._step_has_calls = False

    def _restart_if_text_was_not_repeated(self) -> None:
        if self._shown_already:
            self._restart()

    def _restart(self) -> None:
        self._write(wire.Error(errorText=RESTARTED))
        self.must_restart = True

    def _write(self, chunk: wire.Chunk) -> None:
        if not self.must_restart:
            self.chunks.append(chunk)
