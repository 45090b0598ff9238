"""Whether to trace, and with whose provider. Unless tracing is configured, nothing is imported."""

import os
import sys
from typing import TYPE_CHECKING

from gateway.core.observer import Observer

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

_ASKS_FOR_EXPORT = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


def tracing(service_name: str) -> Observer | None:
    """With the application's provider if it has set one, else with our own if `OTEL_*` asks for export."""
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if not (_has_global_provider() or _export_is_asked_for()):
        return None
    from opentelemetry import trace

    from gateway.observe.tracing import Tracing

    if _has_global_provider():
        return Tracing(trace.get_tracer_provider(), owned=False)
    return Tracing(_provider(service_name), owned=True)


def set_global_provider(service_name: str) -> None:
    """For a process that is ours: agents' own spans are then exported too."""
    if _export_is_asked_for() and not _has_global_provider():
        from opentelemetry import trace

        trace.set_tracer_provider(_provider(service_name))


def _export_is_asked_for() -> bool:
    return any(map(os.environ.get, _ASKS_FOR_EXPORT)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"


def _has_global_provider() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    )


def _provider(service_name: str) -> "TracerProvider":
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service_name}))
    provider = TracerProvider(resource=resource)
    for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").split(","):
        provider.add_span_processor(BatchSpanProcessor(_exporter(name.strip())))
    return provider


def _exporter(name: str) -> "SpanExporter":
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
            "OTEL_EXPORTER_OTLP_PROTOCOL"
        )
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise ValueError(f"the trace exporter '{name}' is not installed; OTLP over gRPC needs the 'grpc' extra")
