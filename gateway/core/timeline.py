"""What a stored run spent its time on, and what it raised: the inspector's timeline.

Code that runs for a turn reports to the timeline of its context. A turn that is not stored has none.
"""

import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

from msgspec import Struct

from gateway.core.errors import GatewayError, encodable
from gateway.core.events import Usage

MAX_SPANS = 500  # the first half of them, and the latest half
MAX_EXCEPTIONS = 10  # the latest
MAX_NAME_CHARS = 200
MAX_SUMMARY_CHARS = 1000
MAX_TRACEBACK_CHARS = 16_000

_OWN_FOLDER = f"{Path(__file__).parent.parent}{os.sep}"

SpanKind = Literal["step", "tool", "model", "agent", "question", "approval", "sleep", "receive"]
SpanStatus = Literal["in_progress", "completed", "failed", "interrupted"]
Ending = Literal["ended", "waiting", "handed_over"]


class Span(Struct, omit_defaults=True):
    kind: SpanKind
    name: str
    started_at: float
    ended_at: float | None = None
    status: SpanStatus = "in_progress"
    usage: Usage | None = None
    upstream: str | None = None


class Raised(Struct):
    at: float
    step: str | None  # None: the agent itself
    summary: str
    traceback: str


class Attempt(Struct, omit_defaults=True):
    """One call of the agent. A response has another after each crash, hand-over and long wait."""

    started_at: float
    is_resumed: bool = False
    answers: str | None = None  # the response whose question it goes on from
    spans: list[Span] = []
    omitted_spans: int = 0
    replayed_steps: int = 0
    ended_at: float | None = None
    ending: Ending | None = None  # None while it runs, and for good if its process died


class Timeline:
    """`on_change` is called only once there is more to show than the response itself does."""

    def __init__(self, attempt: Attempt, on_change: Callable[["Timeline"], None]) -> None:
        self.attempt = attempt
        self.exceptions: list[Raised] = []
        self._on_change = on_change
        self._last_raised: tuple[int, str] | None = None
        if attempt.is_resumed:
            on_change(self)

    def add(self, span: Span) -> None:
        attempt = self.attempt
        if attempt.ending is None:  # else a task has outlived its run
            attempt.spans.append(span)
            if len(attempt.spans) > MAX_SPANS:
                del attempt.spans[MAX_SPANS // 2]
                attempt.omitted_spans += 1
            self._on_change(self)

    def close(self, span: Span, status: SpanStatus) -> None:
        if span.ended_at is None:
            span.ended_at, span.status = time.time(), status if span.status == "in_progress" else span.status
            self._on_change(self)

    def add_exception(self, error: BaseException, step: str | None) -> None:
        summary = encodable("".join(traceback.format_exception_only(error)).strip()[:MAX_SUMMARY_CHARS])
        if self._last_raised == (id(error), summary):  # it has come further up, with more frames
            step = self.exceptions.pop().step
        self._last_raised = (id(error), summary)
        self.exceptions.append(Raised(time.time(), step, summary, _traceback_of(error)))
        del self.exceptions[:-MAX_EXCEPTIONS]
        self._on_change(self)

    def end(self, ending: Ending, replayed_steps: int) -> None:
        attempt = self.attempt
        for span in attempt.spans:
            self.close(span, "interrupted")
        attempt.ended_at, attempt.ending, attempt.replayed_steps = time.time(), ending, replayed_steps
        if attempt.spans or self.exceptions or attempt.is_resumed or attempt.answers or ending != "ended":
            self._on_change(self)


current_timeline: ContextVar[Timeline | None] = ContextVar("current_timeline", default=None)
_current_step: ContextVar[Span | None] = ContextVar("current_step", default=None)


def begin_span(kind: SpanKind, name: str) -> Span:
    span = Span(kind, encodable(name[:MAX_NAME_CHARS]), time.time())
    if timeline := current_timeline.get():
        timeline.add(span)
    return span


def end_span(span: Span, status: SpanStatus = "completed") -> None:
    if timeline := current_timeline.get():
        timeline.close(span, status)


@contextmanager
def timed(kind: SpanKind, name: str) -> Iterator[Span]:
    span = begin_span(kind, name)
    try:
        yield span
    except BaseException as error:
        end_span(span, "failed" if isinstance(error, Exception) else "interrupted")
        raise
    end_span(span)


@contextmanager
def timed_step(kind: SpanKind, name: str) -> Iterator[None]:
    """Also notes what the block raises. It sets a context variable, so the block must not yield."""
    with timed(kind, name) as span:
        token = _current_step.set(span)
        try:
            yield
        except Exception as error:
            note_exception(error)
            raise
        finally:
            _current_step.reset(token)


def note_exception(error: BaseException) -> None:
    """It fails the step around the caller, even if that step goes on to return a result."""
    if timeline := current_timeline.get():
        if step := _current_step.get():
            step.status = "failed"
        timeline.add_exception(error, step.name if step else None)


def _traceback_of(error: BaseException) -> str:
    """Without the gateway's own frames, which are most of it, unless the error was raised in one."""
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    report.stack[:-1] = [frame for frame in report.stack[:-1] if not frame.filename.startswith(_OWN_FOLDER)]
    # An upstream's error has been cleared of keys and addresses, and the one that it replaced has not.
    text = "".join(report.format(chain=not isinstance(error, GatewayError) or error.__cause__ is not None))
    if len(text) > MAX_TRACEBACK_CHARS:
        text = f"{text[: MAX_TRACEBACK_CHARS // 2]}\n[…]\n{text[-MAX_TRACEBACK_CHARS // 2 :]}"
    return encodable(text)
