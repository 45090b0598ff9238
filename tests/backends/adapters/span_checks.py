"""What one turn's spans must show, in each framework: a model call, a tool call and a model call."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gateway import ToolCall, Usage
from gateway.observe import telemetry

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SCRIPT = [[ToolCall("look", {"what": "secret"}, "c"), Usage(10, 1)], ["A secret.", Usage(20, 2)]]


def look(what: str) -> str:
    """Look."""
    return "secret thing"


@pytest.fixture
def traced(sim, app, serve, monkeypatch):
    """traced(build) runs a turn of `build(provider)` with the gateway's own provider, and gives its spans."""

    def traced(build, script=SCRIPT):
        exporter, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
        monkeypatch.setattr(telemetry, "_provider", lambda name: provider)
        sim.say(*script)
        app.agent("a")(build(provider))
        serve(app).post("/responses", {"x-gateway-conversation": "c1"}, model="a", input="My secret.")
        return [
            {"name": span.name, "parent": span.parent and trace.format_span_id(span.parent.span_id)}
            | {"id": trace.format_span_id(span.context.span_id), **span.attributes}
            for span in exporter.get_finished_spans()
        ]

    return traced


def calls_in(spans):
    def of(*operations):
        return [span for span in spans if span.get("gen_ai.operation.name") in operations]

    return of("chat", "generate_content"), of("execute_tool")


def check_spans(spans, with_content):
    models, tools = calls_in(spans)
    assert [(each["gen_ai.request.model"], each["gen_ai.usage.input_tokens"]) for each in models] == [
        ("m", 10),
        ("m", 20),
    ]
    assert [each["gen_ai.tool.name"] for each in tools] == ["look"]
    assert [each.get("gen_ai.conversation.id") for each in models + tools] == ["c1"] * 3
    if not with_content:
        assert "secret" not in str(spans)
        return
    [first], [second] = (json.loads(each["gen_ai.output.messages"]) for each in models)
    assert ([part["type"] for part in first["parts"]], second["finish_reason"]) == (["tool_call"], "stop")
    assert second["parts"] == [{"type": "text", "content": "A secret."}]
    assert all(words in models[1]["gen_ai.input.messages"] for words in ("My secret.", "secret thing"))
