import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gateway import ToolCall
from gateway.observe import tracing
from tests.agents import make_app
from tests.support import ROOT, iter_events

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}


class Gated(InMemorySpanExporter):
    def __init__(self):
        super().__init__()
        self.open = threading.Event()

    def export(self, spans):
        self.open.wait()
        return super().export(spans)


@pytest.fixture
def exporter(monkeypatch):
    """That of an embedding app's own provider."""
    exporter, provider = Gated(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=60_000))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    yield exporter
    exporter.open.set()
    provider.shutdown()


def test_spans_follow_the_conventions_and_hold_no_prompt(exporter, serve):
    exporter.open.set()
    app = make_app()
    app.simulator("fake", fast=True)

    @app.agent("outer")
    async def outer(ctx):
        with trace.get_tracer_provider().get_tracer("mine").start_as_current_span("own work"):
            pass
        async for part in ctx.generate("fake", max_output_tokens=3, stop=["secret"]):
            yield part

    answer = serve(app).post("/responses", PARENT, model="outer", input="my secret prompt", stream=True)
    spans = {span.name: span for span in exporter.get_finished_spans()}
    assert answer.headers["x-request-id"] == TRACE
    assert {trace.format_trace_id(span.context.trace_id) for span in spans.values()} == {TRACE}
    request, agent, model = spans["POST /responses"], spans["invoke_agent outer"], spans["chat fake"]
    assert agent.parent.span_id == request.context.span_id
    assert model.parent.span_id == spans["own work"].parent.span_id == agent.context.span_id
    assert (
        model.attributes["gen_ai.request.max_tokens"] == agent.attributes["gen_ai.usage.output_tokens"] == 3
    )
    assert "secret" not in "".join(span.to_json() for span in spans.values())


def test_prompt_text_is_opt_in(exporter, serve, monkeypatch):
    exporter.open.set()
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    serve(make_app()).events("/responses", model="echo", input="shown")
    assert "shown" in exporter.get_finished_spans()[0].attributes["gen_ai.input.messages"]


def test_steps_tools_and_models_have_spans_in_their_conversation(exporter, app, serve):
    exporter.open.set()
    app.simulator("fake", fast=True, script=[ToolCall("look_up"), "Found."])

    def look_up() -> str:
        return "it"

    def refuse():
        raise KeyError("my secret")

    @app.agent("outer")
    async def outer(ctx):
        async for part in ctx.generate("fake", tools=[look_up]):
            yield part
        await ctx.step("last", refuse)

    serve(app).post("/responses", {"x-gateway-conversation": "c1"}, model="outer", input="hi")
    spans = {span.name: span for span in exporter.get_finished_spans()}
    names = ["invoke_agent outer", "chat fake", "execute_tool look_up", "step last"]
    assert [spans[name].attributes["gen_ai.conversation.id"] for name in names] == ["c1"] * 4
    assert spans["step last"].parent.span_id == spans["invoke_agent outer"].context.span_id
    assert spans["step last"].attributes["error.type"] == "KeyError"
    assert "secret" not in spans["step last"].to_json()


def test_each_choice_is_one_output_message(exporter, app, serve, monkeypatch):
    exporter.open.set()
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")

    @app.agent("two", honours=["n"])
    async def two(ctx):
        yield "Looking."
        if ctx.request.choice:
            yield ToolCall("f", {})

    tools = [{"type": "function", "function": {"name": "f"}}]
    serve(app).post(
        "/chat/completions", model="two", n=2, tools=tools, messages=[{"role": "user", "content": "a"}]
    )
    [span] = [span for span in exporter.get_finished_spans() if span.name == "invoke_agent two"]
    messages = json.loads(span.attributes["gen_ai.output.messages"])
    assert [([part["type"] for part in each["parts"]], each["finish_reason"]) for each in messages] == [
        (["text"], "stop"),
        (["text", "tool_call"], "tool_call"),
    ]


def test_slow_exporter_delays_only_the_bodys_end(exporter, serve):
    with serve(make_app()).http.stream(
        "POST", "/responses", json={"model": "echo", "input": "x", "stream": True}
    ) as response:
        events = iter_events(response)
        assert next(event for event in events if event["type"] == "response.completed")
        assert not exporter.get_finished_spans()
        exporter.open.set()
        assert list(events) == []
    assert len(exporter.get_finished_spans()) == 2


def test_hung_exporter_cannot_hold_a_request(exporter, serve, monkeypatch):
    monkeypatch.setattr(tracing, "FLUSH_SECONDS", 0.1)
    server = serve(make_app())
    for _ in range(3):
        assert server.events("/responses", model="echo", input="x")[-1]["type"] == "response.completed"
    assert not exporter.get_finished_spans()
    assert sum(thread.name == "gateway-flush" for thread in threading.enumerate()) == 1


def test_otlp_export_by_the_standard_variables(spawn):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(
                ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_SERVICE_NAME": "mine",
        }
        spawn(ROOT / "tests/agents.py", env=env).events("/responses", model="echo", input="x")
        collector.shutdown()
    [resource] = received[0].resource_spans
    assert {span.name for span in resource.scope_spans[0].spans} == {"POST /responses", "invoke_agent echo"}
    assert "mine" in [attribute.value.string_value for attribute in resource.resource.attributes]


def test_nothing_heavy_loads_until_it_is_used():
    script = """
import asyncio, sys, gateway
loaded = lambda *names: [m for m in sys.modules if m.startswith(names)]
app = gateway.Gateway(store="memory")
assert not loaded("gateway.models.responses", "gateway.models.chat", "gateway.models.messages")

async def main():
    async with app.lifespan():
        await asyncio.sleep(0.01)
        assert not loaded("gateway.models.chat", "opentelemetry", "aiohttp", "asyncpg", "cryptography")
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_route_that_is_no_chat_has_its_own_operation(exporter, app, serve):
    exporter.open.set()
    app.simulator("fake", fast=True)
    server = serve(app)
    server.post("/generate", inputs="Hi", parameters={"max_new_tokens": 1}).raise_for_status()
    server.post("/rerank", model="fake", query="a", documents=["a", "b"]).raise_for_status()
    operations = [span.attributes.get("gen_ai.operation.name") for span in exporter.get_finished_spans()]
    assert list(filter(None, operations)) == ["text_completion", "rerank"]
