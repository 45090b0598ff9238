"""Attributes for the spans that a framework, or an agent's own code, starts during a run."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from opentelemetry.sdk.trace import Span, SpanProcessor

_providers: WeakSet[Any] = WeakSet()  # a processor cannot be taken off again


class _Labeller(SpanProcessor):
    def __init__(self, label: Callable[[Span], None]) -> None:
        self._label = label

    def on_start(self, span: Span, parent_context: Any = None) -> None:
        self._label(span)

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True  # else the provider would not flush the processors after this one


def label_spans(provider: Any, label: Callable[[Span], None]) -> None:
    if provider not in _providers:
        _providers.add(provider)
        provider.add_span_processor(_Labeller(label))
