"""pydantic-ai's stream of events, as ours."""

from typing import Any

from pydantic_ai import messages as m

from gateway.backends.adapters import common
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.core.events import BREAK, Event
from gateway.core.items import Picture, Reasoning, ToolRun
from gateway.core.questions import Approval


class PydanticOutput:
    def __init__(self, run: RecordedRun, is_live: bool) -> None:
        self.approvals: dict[str, Approval] = {}  # by call id
        self.client_call_ids: set[str] = set()
        self._run = run
        self._is_live = is_live
        self._shown: list[str] = []  # of the model's latest answer
        self._arguments: dict[str, Any] = {}

    def start_answer(self) -> None:
        self._shown.clear()
        self._run.emit(BREAK)

    def has_shown(self, text: str) -> bool:
        return "".join("".join(self._shown).split()) == "".join(text.split())

    def add(self, event: Any) -> None:
        part = self._part(event)
        if isinstance(part, str):
            if not self._is_live:
                return
            self._shown.append(part)
        if part:
            self._run.emit(part)

    def _part(self, event: Any) -> Event | None:
        match event:
            case m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text)):
                return text
            case m.PartStartEvent(part=m.TextPart(content=text)):
                return text
            case m.PartDeltaEvent(delta=m.ThinkingPartDelta(content_delta=thought)):
                return Reasoning(thought) if thought else None
            case m.PartStartEvent(part=m.ThinkingPart(content=thought)):
                return Reasoning(thought) if thought else None
            case m.PartStartEvent(part=m.FilePart(content=file)) if file.is_image:
                return Picture(file.data, file.format)
            case m.FunctionToolCallEvent(part=call) | m.PartEndEvent(part=m.NativeToolCallPart() as call):
                self._arguments[call.tool_call_id] = call.args
                return BREAK
            case (
                m.FunctionToolResultEvent(part=result)
                | m.PartStartEvent(part=m.NativeToolReturnPart() as result)
            ):
                return self._tool_run(result)
        return None

    def _tool_run(self, result: Any) -> ToolRun | None:
        id = result.tool_call_id
        approval = self.approvals.pop(id, None)
        if id in self.client_call_ids or (approval is not None and not approval):
            return None
        succeeded = isinstance(result, m.BaseToolReturnPart) and result.outcome == "success"
        text = result.model_response_str() if succeeded else ""
        run = common.tool_run(result.tool_name or "", self._arguments.get(id), id, text, not succeeded)
        return approval.label(run) if approval else run
