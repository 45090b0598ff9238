"""The calls that a framework makes by itself, in traces and on the inspector's timeline."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Self

from gateway.core import timeline
from gateway.core.events import Finish, FinishReason, Usage
from gateway.core.items import Item, Message, Role, Text
from gateway.core.observer import CallInfo, CallTracer
from gateway.core.outcome import Answer

_INSTRUMENTATIONS = ("opentelemetry.instrumentation", "openinference.instrumentation")
_REASONS: dict[str | None, FinishReason] = {"length": "length", "content_filter": "content_filter"}


class CallSpan:
    """It begins when it is made. Without a tracer, nothing of the prompt or the answer is read."""

    def __init__(
        self,
        tracer: CallTracer | None,
        kind: Literal["model", "tool"],
        name: str,
        provider: str | None = None,
        prompt: Callable[[], Sequence[Item]] = tuple,
        parent: "CallSpan | None" = None,
        on_loop: Callable[[Callable[[], None]], Any] = lambda change: change(),
    ) -> None:
        """A caller that may be in a thread gives `on_loop`, since the timeline belongs to the event loop."""
        self._tracer = tracer
        self._call: CallInfo = CallInfo(kind, name, provider, parent._call if parent else None)
        self._usage: Usage | None = None
        self._on_loop = on_loop
        self._has_ended = False
        on_loop(self._begin_on_timeline)
        if tracer:
            self._call.input = prompt() if tracer.with_content else ()
            tracer.call_started(self._call)

    def add_answer(
        self, items: Callable[[], list[Item]], reason: str | None, usage: Usage | None, model: str | None
    ) -> None:
        """Once for each choice. The first has the call's usage."""
        self._usage = self._usage or usage
        if self._tracer:
            answer = Answer(items(), Finish(_REASONS.get(reason, "stop")), usage or Usage())
            self._call.answers, self._call.model = [*self._call.answers, answer], model

    def end(self, error: BaseException | None = None) -> None:
        if self._has_ended:
            return
        self._has_ended, self._call.error = True, error
        self._on_loop(partial(self._end_on_timeline, error))
        if self._tracer:
            self._tracer.call_ended(self._call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.end(error)

    def _begin_on_timeline(self) -> None:
        self._span = timeline.begin_span(self._call.kind, self._call.name)

    def _end_on_timeline(self, error: BaseException | None) -> None:
        self._span.usage = self._usage
        if error is None:
            timeline.end_span(self._span)
        else:
            timeline.end_span(self._span, "failed" if isinstance(error, Exception) else "interrupted")


def has_instrumentation(framework: str) -> bool:
    """Whether the program has imported a package that makes spans for this framework."""
    return any(f"{family}.{framework}" in sys.modules for family in _INSTRUMENTATIONS)


def as_tool_call(function: Any, name: str, has_own_span: bool) -> None:
    """Marks a step's function. `has_own_span`: the framework traces the call."""
    function.tool_name, function.hidden_from = name, CallTracer if has_own_span else ()


def said(role: Role, text: str | None) -> list[Item]:
    return [Message(role, [Text(text)])] if text else []
