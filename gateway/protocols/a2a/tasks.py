"""A task's stored turns as what its client is shown: the task, and the updates of a stream."""

import time
from typing import cast
from zlib import crc32

from msgspec import Raw, Struct

from gateway.core.outcome import Outcome
from gateway.core.questions import Question
from gateway.models import a2a as wire
from gateway.protocols.a2a.artifacts import ArtifactChange, ProgressReport, TurnArtifacts
from gateway.protocols.a2a.protojson import to_timestamp
from gateway.protocols.a2a.questions import question_parts, questions_in

STATE_PREFIX = "TASK_STATE_"

_QUESTION_CLOSED = (
    "The question is no longer open. The task was cancelled, or the question expired,"
    " or a later message in its context passed over it."
)


class ShownTurn(Struct):
    response_id: str
    message: str  # the client's, as JSON, or empty
    outcome: Outcome


class TaskView(Struct, kw_only=True):
    id: str
    context_id: str
    state: str  # in lower case, and without its prefix
    updated_at: int  # in microseconds
    turns: list[ShownTurn]
    base_url: str

    @property
    def response_id(self) -> str:
        return self.turns[-1].response_id

    @property
    def last_answer_failed(self) -> bool:
        """If so, its question was opened again, and its output does not count."""
        return self.state in ("input_required", "canceled") and self.turns[-1].outcome.status == "failed"

    def open_questions(self) -> dict[str, Question]:
        """A turn that pauses asks all that are open. One that fails leaves those of the turn before."""
        asked = (questions_in(turn.outcome.answers[0].items) for turn in reversed(self.turns))
        return next(filter(None, asked), {})

    def new_artifacts(self) -> TurnArtifacts:
        """A listener for its latest turn."""
        return TurnArtifacts(self.response_id, self.base_url)

    def task(
        self, history_length: int | None, heard: TurnArtifacts | None = None, with_artifacts: bool = True
    ) -> wire.Task:
        """`heard` has the output of a turn that is running."""
        progress = heard.latest_progress if heard else None
        return wire.Task(
            id=self.id,
            contextId=self.context_id,
            status=self._status(self._progress_message(progress) if progress else self._last_message()),
            artifacts=self._artifacts(heard) if with_artifacts else None,
            history=None if history_length == 0 else self._history()[-(history_length or 0) :],
            metadata={"responseId": self.response_id},
        )

    def update(self, change: ArtifactChange | ProgressReport) -> wire.StreamResponse:
        if isinstance(change, ProgressReport):
            now, message = to_timestamp(time.time_ns() // 1000), self._progress_message(change)
            return self._status_update(
                wire.TaskStatus(state="TASK_STATE_WORKING", message=message, timestamp=now)
            )
        event = wire.TaskArtifactUpdateEvent(
            taskId=self.id,
            contextId=self.context_id,
            artifact=change.artifact,
            append=change.append,
            lastChunk=change.is_last,
        )
        return wire.StreamResponse(artifactUpdate=event)

    def last_update(self) -> wire.StreamResponse:
        return self._status_update(self._status(self._last_message()))

    def _status_update(self, status: wire.TaskStatus) -> wire.StreamResponse:
        event = wire.TaskStatusUpdateEvent(taskId=self.id, contextId=self.context_id, status=status)
        return wire.StreamResponse(statusUpdate=event)

    def _status(self, message: wire.Message | None) -> wire.TaskStatus:
        state = cast(wire.TaskState, STATE_PREFIX + self.state.upper())
        return wire.TaskStatus(state=state, message=message, timestamp=to_timestamp(self.updated_at))

    def _artifacts(self, heard: TurnArtifacts | None) -> list[wire.Artifact]:
        *earlier, latest = self.turns
        kept = [turn for turn in earlier if turn.outcome.status != "failed"]
        if not (heard or self.last_answer_failed):
            kept.append(latest)
        outputs = [
            TurnArtifacts(turn.response_id, self.base_url).with_items(turn.outcome.answers[0].items)
            for turn in kept
        ]
        return [artifact for output in filter(None, (*outputs, heard)) for artifact in output.whole()]

    def _history(self) -> list[wire.Message]:
        """The client's messages, and the questions that are no longer the task's status."""
        history = []
        for turn in self.turns:
            if turn.message:
                history.append(cast(wire.Message, Raw(turn.message)))
            is_past = turn is not self.turns[-1] or self.state == "canceled"
            if is_past and (questions := questions_in(turn.outcome.answers[0].items)):
                history.append(self._message(f"{turn.response_id}-question", question_parts(questions)))
        return history

    def _last_message(self) -> wire.Message | None:
        outcome, id = self.turns[-1].outcome, self.response_id
        if self.state == "input_required":
            failure = [wire.Part(text=f"The answer failed: {outcome.error.message}")] if outcome.error else []
            return self._message(f"{id}-question", failure + question_parts(self.open_questions()))
        if self.state != "working" and (text := self._cause(outcome)):
            return self._message(f"{id}-end", [wire.Part(text=text)])
        return None

    def _cause(self, outcome: Outcome) -> str | None:
        """Why it ended without a whole answer."""
        reason = outcome.answers[0].finish.reason
        if reason == "steered":
            return "A later message in this context took the place of this task."
        if self.state == "canceled":
            return None if outcome.status == "cancelled" else _QUESTION_CLOSED
        if outcome.error:
            return outcome.error.message
        return None if reason == "stop" else f"The answer was cut short: {reason}."

    def _progress_message(self, progress: ProgressReport) -> wire.Message:
        # The same for each client, and yet not that of a report which a crash abandoned.
        id = f"{self.response_id}-progress-{progress.number}-{crc32(progress.text.encode()):08x}"
        return self._message(id, [wire.Part(text=progress.text)])

    def _message(self, id: str, parts: list[wire.Part]) -> wire.Message:
        return wire.Message(
            messageId=id, contextId=self.context_id, taskId=self.id, role="ROLE_AGENT", parts=parts
        )
