"""Puts a run's steps, tools and calls of `ctx.generate()` on its timeline."""

from contextlib import AbstractContextManager

from gateway.core.observer import Observer, RunInfo
from gateway.core.timeline import SpanStatus, begin_span, end_span, timed_step

_STATUSES: dict[str, SpanStatus] = {"failed": "failed", "cancelled": "interrupted"}


class TimelineSpans(Observer):
    def run_started(self, run: RunInfo) -> None:
        if run.nested:
            run.notes["timeline"] = begin_span("agent" if run.kind == "agent" else "model", run.work.model)

    def run_ended(self, run: RunInfo) -> None:
        if run.nested:
            span = run.notes["timeline"]
            span.usage, span.upstream = run.outcome.usage, run.answer.upstream
            end_span(span, _STATUSES.get(run.outcome.status, "completed"))

    def step(
        self, response_id: str, conversation_id: str | None, name: str, tool: str | None
    ) -> AbstractContextManager[object]:
        return timed_step("tool" if tool else "step", tool or name)
