"""OpenTelemetry spans: one for each request, run, step and tool call, in the GenAI conventions."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import msgspec
from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode, TracerProvider

from gateway.core.items import Item, Message, Reasoning, ToolCall, ToolResult, ToolRun
from gateway.core.observer import Observer, RequestInfo, RunInfo
from gateway.core.outcome import Answer, Outcome
from gateway.core.turn import Turn
from gateway.version import __version__

log = logging.getLogger("gateway")

FLUSH_SECONDS = 2
_UNTRACED = ("/health", "/readiness", "/metrics")
_OPERATIONS = {"completions": "text_completion", "embeddings": "embeddings", "images": "generate_content"}
_REQUEST_ATTRIBUTES = {
    "max_output_tokens": "max_tokens",
    "stop": "stop_sequences",
    **{
        name: name
        for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
    },
}


class Tracing(Observer):
    def __init__(self, provider: TracerProvider, owned: bool) -> None:
        self._provider = provider
        self._owned = owned
        self._tracer = provider.get_tracer("gateway", __version__)
        self._flusher = _Flusher(provider)
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._with_content = capture.lower() in ("true", "span_only", "span_and_event")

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
        operation = "invoke_agent" if is_agent else _OPERATIONS.get(turn.protocol, "chat")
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
                field != "stop" or self._with_content
            ):
                attributes[f"gen_ai.request.{name}"] = value
        if run.conversation_id:
            attributes["gen_ai.conversation.id"] = run.conversation_id
        if is_agent:
            attributes["gen_ai.agent.name"] = run.backend
        if isinstance(turn, Turn) and turn.n > 1:
            attributes["gen_ai.request.choice.count"] = turn.n
        if ignored := run.answer.named("ignored"):
            attributes["gateway.ignored"] = ignored
        if self._with_content and isinstance(turn, Turn):
            messages = [{"role": role, "parts": [part]} for item in turn.input for role, part in _parts(item)]
            attributes["gen_ai.input.messages"] = msgspec.json.encode(messages).decode()
        kind = SpanKind.CLIENT if run.kind == "upstream" else SpanKind.INTERNAL
        span = run.notes["span"] = self._tracer.start_span(
            f"{operation} {turn.model}", None, kind, attributes
        )
        if not run.nested:
            context.attach(trace.set_span_in_context(span))  # ends with the run's task

    def run_ended(self, run: RunInfo) -> None:
        span, outcome = run.notes["span"], run.outcome
        reasons = [_finish_reason(outcome, answer) for answer in outcome.answers]
        span.set_attributes(
            {
                "gen_ai.response.model": run.answer.model or run.work.model,
                "gen_ai.response.finish_reasons": reasons,
                "gen_ai.usage.input_tokens": outcome.usage.input_tokens,
                "gen_ai.usage.output_tokens": outcome.usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": outcome.usage.cached_tokens,
            }
        )
        if run.answer.upstream:
            span.set_attribute("gateway.upstream", run.answer.upstream)
        if run.first_event:
            span.set_attribute("gen_ai.response.time_to_first_chunk", run.first_event - run.started)
        if self._with_content:
            messages = [
                {
                    "role": "assistant",
                    "parts": [part for item in answer.items for _, part in _parts(item)],
                    "finish_reason": reason,
                }
                for answer, reason in zip(outcome.answers, reasons, strict=True)
            ]
            span.set_attribute("gen_ai.output.messages", msgspec.json.encode(messages).decode())
        if error := outcome.error:
            span.set_attribute("error.type", error.code or str(error.status))
            span.set_status(StatusCode.ERROR)  # with no message, which could quote the prompt
        span.end()

    @contextmanager
    def step(
        self, response_id: str, conversation_id: str | None, name: str, tool: str | None
    ) -> Iterator[object]:
        attributes = {"gen_ai.response.id": response_id, "gateway.step": name}
        if conversation_id:
            attributes["gen_ai.conversation.id"] = conversation_id
        if tool:
            attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        # An exception's message is not recorded, since it could quote the prompt.
        with self._tracer.start_as_current_span(
            f"execute_tool {tool}" if tool else f"step {name}",
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                span.set_attribute("error.type", type(error).__qualname__)
                span.set_status(StatusCode.ERROR)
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
    return "tool_call" if answer.calls_tools else answer.finish.reason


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
