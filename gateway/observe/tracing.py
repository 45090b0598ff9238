"""OpenTelemetry spans for requests, runs, steps, and calls of tools and models, in the GenAI conventions."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import msgspec
from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode, TracerProvider

from gateway.core.events import Usage
from gateway.core.items import Item, Message, Reasoning, ToolCall, ToolResult, ToolRun
from gateway.core.observer import CallInfo, CallTracer, Observer, RequestInfo, RunInfo
from gateway.core.outcome import Answer, Outcome
from gateway.core.turn import RouteTask, Turn
from gateway.version import __version__

log = logging.getLogger("gateway")

FLUSH_SECONDS = 2
_UNTRACED = ("/health", "/readiness", "/metrics")
_OPERATIONS = {
    "completions": "text_completion",
    "tgi": "text_completion",
    "embeddings": "embeddings",
    "images": "generate_content",
}
_REQUEST_ATTRIBUTES = {
    "max_output_tokens": "max_tokens",
    "stop": "stop_sequences",
    **{
        name: name
        for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
    },
}

_CONVERSATION = "gen_ai.conversation.id"

_current_run: ContextVar[RunInfo | None] = ContextVar("current_run", default=None)
_latest_model_call: ContextVar[CallInfo | None] = ContextVar("latest_model_call", default=None)


class Tracing(Observer, CallTracer):
    def __init__(self, provider: TracerProvider, owned: bool) -> None:
        self._provider = provider
        self._owned = owned
        self._tracer = provider.get_tracer("gateway", __version__)
        self._flusher = _Flusher(provider)
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self.with_content = capture.lower() in ("true", "span_only", "span_and_event")
        self.is_global = not owned
        if self.is_global and hasattr(provider, "add_span_processor"):
            from gateway.observe.span_labels import label_spans

            label_spans(provider, _label)

    def request_started(self, info: RequestInfo) -> None:
        if info.route in _UNTRACED:
            return
        # An outer app's span has read the incoming headers already.
        inside = trace.get_current_span().get_span_context().is_valid
        parent = context.get_current() if inside else propagate.extract(info.headers)
        span = self._tracer.start_span(
            f"{info.method} {info.route}",
            parent,
            SpanKind.INTERNAL if inside else SpanKind.SERVER,
            {"http.request.method": info.method, "http.route": info.route},
        )
        info.notes["span"] = span, context.attach(trace.set_span_in_context(span, parent))
        info.request_id = info.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
        propagate.inject(info.headers)  # for an upstream, and for an agent's own calls

    def request_ended(self, info: RequestInfo) -> None:
        if "span" in info.notes:
            span, token = info.notes["span"]
            span.set_attribute("http.response.status_code", info.status)
            if info.user:
                span.set_attribute("gateway.tenant", info.user.tenant)
            if info.status >= 500:
                span.set_status(StatusCode.ERROR)
            span.end()
            context.detach(token)

    def run_started(self, run: RunInfo) -> None:
        turn, is_agent = run.work, run.kind == "agent"
        unlisted = turn.protocol if isinstance(turn, RouteTask) else "chat"
        operation = "invoke_agent" if is_agent else _OPERATIONS.get(turn.protocol, unlisted)
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "gateway",
            "gen_ai.request.model": turn.model,
            "gen_ai.request.stream": turn.stream,
            "gen_ai.response.id": run.id,
            "gateway.protocol": turn.protocol,
            "gateway.tenant": run.user.tenant,
        }
        for field, name in _REQUEST_ATTRIBUTES.items():
            if (value := getattr(turn, field, None)) not in (None, []) and (
                field != "stop" or self.with_content
            ):
                attributes[f"gen_ai.request.{name}"] = value
        if run.conversation_id:
            attributes[_CONVERSATION] = run.conversation_id
        if is_agent:
            attributes["gen_ai.agent.name"] = run.backend
        if isinstance(turn, Turn) and turn.n > 1:
            attributes["gen_ai.request.choice.count"] = turn.n
        if ignored := run.answer.named("ignored"):
            attributes["gateway.ignored"] = ignored
        if self.with_content and isinstance(turn, Turn):
            attributes["gen_ai.input.messages"] = _input_messages(turn.input)
        kind = SpanKind.CLIENT if run.kind == "upstream" else SpanKind.INTERNAL
        span = run.notes["span"] = self._tracer.start_span(
            f"{operation} {turn.model}", None, kind, attributes
        )
        if not run.nested:
            context.attach(trace.set_span_in_context(span))  # ends with the run's task
            _current_run.set(run)
        elif call := _latest_model_call.get():  # a framework's model calls `ctx.generate()`
            call.notes["has_span"] = True

    def run_ended(self, run: RunInfo) -> None:
        span, outcome = run.notes["span"], run.outcome
        reasons = [_finish_reason(outcome, answer) for answer in outcome.answers]
        self._add_answers(span, run.answer.model or run.work.model, outcome.answers, reasons, outcome.usage)
        if run.answer.upstream:
            span.set_attribute("gateway.upstream", run.answer.upstream)
        if run.first_event:
            span.set_attribute("gen_ai.response.time_to_first_chunk", run.first_event - run.started)
        if error := outcome.error:
            span.set_attribute("error.type", error.code or str(error.status))
            span.set_status(StatusCode.ERROR)  # with no message, which could quote the prompt
        span.end()

    def call_started(self, call: CallInfo) -> None:
        parent = call.parent and call.parent.notes.get("span")
        call.notes["context"] = trace.set_span_in_context(parent) if parent else context.get_current()
        call.notes["started"] = time.time_ns()
        attributes = call.notes["attributes"] = {}
        if run := _current_run.get():
            attributes["gen_ai.response.id"] = run.id
            attributes |= {_CONVERSATION: run.conversation_id} if run.conversation_id else {}
        if call.kind == "model":  # its span is made at its end, when it is known whether it needs one
            _latest_model_call.set(call)
            return
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name}
        call.notes["span"] = self._tracer.start_span(
            f"execute_tool {call.name}", call.notes["context"], attributes=attributes
        )

    def call_ended(self, call: CallInfo) -> None:
        if call.notes.get("has_span"):
            return
        span = call.notes.get("span") or self._model_span(call)
        if isinstance(call.error, Exception):
            _add_error(span, call.error)
        span.end()

    def label_open_spans(self) -> None:
        if run := _current_run.get():
            for span in list(run.notes.pop("labelled", ())):
                if span.is_recording():
                    _label(span)

    def _model_span(self, call: CallInfo) -> trace.Span:
        attributes = call.notes["attributes"] | {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": call.provider or "unknown",
            "gen_ai.request.model": call.name,
        }
        if self.with_content:
            attributes["gen_ai.input.messages"] = _input_messages(call.input)
        span = self._tracer.start_span(
            f"chat {call.name}",
            call.notes["context"],
            SpanKind.CLIENT,
            attributes,
            start_time=call.notes["started"],
        )
        if call.answers:
            reasons = [_reason_of(answer) for answer in call.answers]
            self._add_answers(span, call.model or call.name, call.answers, reasons, call.answers[0].usage)
        return span

    def _add_answers(
        self, span: trace.Span, model: str, answers: Sequence[Answer], reasons: list[str], usage: Usage
    ) -> None:
        span.set_attributes(
            {
                "gen_ai.response.model": model,
                "gen_ai.response.finish_reasons": reasons,
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            }
        )
        if self.with_content:
            messages = [
                {
                    "role": "assistant",
                    "parts": [part for item in answer.items for _, part in _parts(item)],
                    "finish_reason": reason,
                }
                for answer, reason in zip(answers, reasons, strict=True)
            ]
            span.set_attribute("gen_ai.output.messages", msgspec.json.encode(messages).decode())

    @contextmanager
    def step(
        self, response_id: str, conversation_id: str | None, name: str, tool: str | None
    ) -> Iterator[object]:
        attributes = {"gen_ai.response.id": response_id, "gateway.step": name}
        if conversation_id:
            attributes[_CONVERSATION] = conversation_id
        if tool:
            attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        with self._tracer.start_as_current_span(
            f"execute_tool {tool}" if tool else f"step {name}",
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                _add_error(span, error)
                raise

    async def flush(self) -> None:
        await self._flusher.flush()

    async def close(self) -> None:
        await self.flush()
        if self._owned:
            # A daemon, since a hung exporter must not keep the process.
            threading.Thread(target=self._provider.shutdown, daemon=True).start()  # type: ignore[attr-defined]


class _Flusher:
    """One flush at a time, on a thread. All who ask during one share the next."""

    def __init__(self, provider: TracerProvider) -> None:
        self._force_flush = getattr(provider, "force_flush", None)
        self._lock = threading.Lock()
        self._next: Future[None] | None = None
        self._busy_since: float | None = None

    async def flush(self) -> None:
        if self._force_flush is None:
            return
        with self._lock:
            if self._busy_since is None:
                self._busy_since = time.monotonic()
                threading.Thread(target=self._work, name="gateway-flush", daemon=True).start()
            elif time.monotonic() - self._busy_since > FLUSH_SECONDS:
                return  # the exporter is stuck, and waiting would help nobody
            flushed = self._next = self._next or Future()
        await asyncio.wait([asyncio.wrap_future(flushed)], timeout=FLUSH_SECONDS)

    def _work(self) -> None:
        assert self._force_flush
        while True:
            with self._lock:
                flushed, self._next = self._next, None
                self._busy_since = time.monotonic() if flushed else None
            if flushed is None:
                return
            try:
                self._force_flush(FLUSH_SECONDS * 1000)
            except Exception:
                log.exception("Flushing spans failed")
            flushed.set_result(None)


def _finish_reason(outcome: Outcome, answer: Answer) -> str:
    if outcome.status not in ("completed", "incomplete"):
        return "error" if outcome.error else "cancelled"
    return _reason_of(answer)


def _reason_of(answer: Answer) -> str:
    return "tool_call" if answer.calls_tools else answer.finish.reason


def _label(span: trace.Span) -> None:
    if (run := _current_run.get()) and run.conversation_id:
        span.set_attribute(_CONVERSATION, run.conversation_id)
        run.notes.setdefault("labelled", WeakSet()).add(span)


def _add_error(span: trace.Span, error: Exception) -> None:
    """Without its message, which could quote the prompt."""
    span.set_attribute("error.type", type(error).__qualname__)
    span.set_status(StatusCode.ERROR)


def _input_messages(items: Sequence[Item]) -> str:
    messages = [{"role": role, "parts": [part]} for item in items for role, part in _parts(item)]
    return msgspec.json.encode(messages).decode()


def _parts(item: Item) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with the role of its message."""
    if isinstance(item, Message):
        yield item.role, {"type": "text", "content": item.text}
    if isinstance(item, Reasoning):
        yield "assistant", {"type": "reasoning", "content": item.text}
    if isinstance(item, ToolCall | ToolRun):
        call = {"type": "tool_call", "id": item.call_id, "name": item.name, "arguments": item.arguments}
        yield "assistant", call
    if isinstance(item, ToolResult | ToolRun):
        response = item.output if isinstance(item, ToolRun) else item.text
        yield "tool", {"type": "tool_call_response", "id": item.call_id, "response": response}
