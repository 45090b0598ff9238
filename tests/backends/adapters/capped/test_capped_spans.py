"""Spans for the calls of Google ADK and Agent Framework, which make their own under a global provider."""

# ruff: noqa: F811 (the fixtures are imported)

import json

import pytest

from tests.backends.adapters.capped.kits import KITS
from tests.backends.adapters.span_checks import CAPTURE, SCRIPT, check_spans, look, traced  # noqa: F401
from tests.support import ROOT

APP = """
import json, sys
sys.path.insert(0, {root!r})
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from gateway import Gateway
from tests.backends.adapters.capped import kits
from tests.backends.adapters.span_checks import look

def line(span):
    return json.dumps(dict(span.attributes, name=span.name)) + "\\n"

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=open({out!r}, "w"), formatter=line)))
app = Gateway()
app.agent("a")(kits.{kit}({url!r}).agent([look]))
"""

pytestmark = [pytest.mark.parametrize("kit", KITS), pytest.mark.parametrize("with_content", [False, True])]


def test_without_a_global_provider_the_gateway_makes_the_spans(kit, with_content, sim, traced, monkeypatch):
    monkeypatch.setenv(CAPTURE, str(with_content))
    check_spans(traced(lambda _: kit(sim.url).agent([look])), with_content)


@pytest.mark.slow
def test_the_frameworks_own_spans_get_the_conversation_and_the_content_rule(
    kit, with_content, sim, spawn, tmp_path
):
    out = tmp_path / "spans.jsonl"
    (tmp_path / "traced.py").write_text(
        APP.format(root=str(ROOT), out=str(out), kit=kit.__name__, url=sim.url)
    )
    sim.say(*SCRIPT)
    server = spawn("traced.py", env={CAPTURE: str(with_content), "ENABLE_SENSITIVE_DATA": str(with_content)})
    server.post("/responses", {"x-gateway-conversation": "c1"}, model="a", input="My secret.")
    check_spans([json.loads(line) for line in out.read_text().splitlines()], with_content)
