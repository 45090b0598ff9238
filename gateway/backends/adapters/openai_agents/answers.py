"""A model's answer in the journal, and in a span."""

from typing import Any

import agents
import msgspec
from openai.types.responses import ResponseCompletedEvent

from gateway.backends.adapters import spans
from gateway.backends.adapters.openai_agents.items import to_items
from gateway.core.context import Context
from gateway.core.events import Usage
from gateway.core.observer import CallTracer

LAST_EVENTS = ("response.completed", "response.incomplete")


def to_usage(used: Any) -> Usage:
    cached = getattr(used.input_tokens_details, "cached_tokens", 0)
    reasoning = getattr(used.output_tokens_details, "reasoning_tokens", 0)
    return Usage(used.input_tokens or 0, used.output_tokens or 0, cached or 0, 0, reasoning or 0)


def as_json(response: Any) -> str:
    text: str = response.model_dump_json(
        include={"id", "output", "usage"}, exclude_unset=True, by_alias=True, warnings=False
    )
    return text


def completed_event(saved: str) -> ResponseCompletedEvent:
    return ResponseCompletedEvent.construct(
        type="response.completed", sequence_number=0, response=msgspec.json.decode(saved)
    )


def name_of(model: Any) -> str:
    return str(getattr(model, "model", type(model).__name__))


def tracer_of(ctx: Context) -> CallTracer | None:
    return None if not ctx.call_tracer or spans.has_instrumentation("openai_agents") else ctx.call_tracer


def model_span(ctx: Context, model: Any, system: str | None, input: list[Any]) -> spans.CallSpan:
    is_openai = isinstance(model, (agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel))
    return spans.CallSpan(
        tracer_of(ctx),
        "model",
        name_of(model),
        "openai" if is_openai else None,
        lambda: [*spans.said("system", system), *to_items(input)],
    )


def add_to_span(span: spans.CallSpan, response: Any, cut_short: str | None = None) -> None:
    usage = to_usage(response.usage) if response.usage else None
    span.add_answer(lambda: to_items(response.output), cut_short, usage, getattr(response, "model", None))
