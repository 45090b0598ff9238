"""Spans for the calls of LangGraph, pydantic-ai and the Agents SDK."""

# ruff: noqa: F811 (the fixtures are imported)

import json
import sys
from types import ModuleType

import agents
import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.instrumented import InstrumentationSettings

from gateway import Context, GatewayError, ToolCall
from tests.backends.adapters.langgraph_support import chain, chat_model, sim  # noqa: F401
from tests.backends.adapters.sdk_shapes import Kit
from tests.backends.adapters.span_checks import CAPTURE, SCRIPT, calls_in, check_spans, look, traced  # noqa: F401
from tests.support import eventually

each_framework = pytest.mark.parametrize("framework", ["langchain", "pydantic", "openai"])


def agent_of(framework, sim, tools=(look,), **options):
    agents.set_trace_processors([])
    if framework == "langchain":
        return create_agent(chat_model(sim), list(tools))
    return getattr(Kit(sim), framework)(tools=tools, **options)


@each_framework
@pytest.mark.parametrize("with_content", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_call_has_one_span(framework, with_content, sim, traced, monkeypatch):
    monkeypatch.setenv(CAPTURE, str(with_content))
    spans = traced(lambda _: agent_of(framework, sim))
    check_spans(spans, with_content)
    [run] = [span for span in spans if span["name"] == "invoke_agent a"]
    models, tools = calls_in(spans)
    assert [span["parent"] for span in models + tools] == [run["id"]] * 3
    assert [span["gen_ai.response.finish_reasons"] for span in models] == [("tool_call",), ("stop",)]


@pytest.mark.slow
@each_framework
def test_a_failed_call_has_the_type_of_its_error(framework, sim, traced):
    spans = traced(lambda _: agent_of(framework, sim), [GatewayError("A secret.")])
    [model], _ = calls_in(spans)
    assert "Error" in model["error.type"] and "secret" not in str(spans)


@pytest.mark.slow
@each_framework
def test_an_inner_agents_calls_are_children_of_its_tool(framework, sim, traced):
    inner = agent_of(framework, sim)

    async def delegate() -> str:
        """Delegate."""
        if framework == "langchain":
            await inner.ainvoke({"messages": ["Go."]})
        else:
            await (inner.run("Go.") if framework == "pydantic" else agents.Runner.run(inner, "Go."))
        return "Done."

    spans = traced(lambda _: agent_of(framework, sim, [delegate]), [ToolCall("delegate"), *SCRIPT, "Done."])
    [tool] = [span for span in spans if span["name"] == "execute_tool delegate"]
    assert [span["name"] for span in spans if span["parent"] == tool["id"]] == [
        "chat m",
        "execute_tool look",
        "chat m",
    ]


def test_pydantic_ais_own_spans_are_not_doubled(sim, traced):
    def build(provider):
        settings = InstrumentationSettings(tracer_provider=provider, include_content=False)
        return agent_of("pydantic", sim, capabilities=[Instrumentation(settings)])

    models, tools = calls_in(traced(build))
    assert [span["gen_ai.conversation.id"] for span in models + tools] == ["c1"] * 3


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "package"), [("langchain", "langchain"), ("openai", "openai_agents")])
def test_an_instrumentation_package_takes_our_place(framework, package, sim, traced, monkeypatch):
    monkeypatch.setitem(sys.modules, name := f"openinference.instrumentation.{package}", ModuleType(name))
    assert [span["name"] for span in traced(lambda _: agent_of(framework, sim))] == [
        "invoke_agent a",
        "POST /responses",
    ]


def test_a_model_that_calls_generate_has_only_that_calls_span(app, traced):
    class OurModel(FakeListChatModel):
        async def _agenerate(self, messages, *args, ctx, **kwargs):
            self.responses = ["".join([part async for part in ctx.generate("fake") if isinstance(part, str)])]
            return self._generate(messages)

    async def answer(state, runtime):
        return {
            "messages": [
                await OurModel(responses=[], disable_streaming=True).ainvoke(
                    state["messages"], ctx=runtime.context
                )
            ]
        }

    app.simulator("fake", fast=True)
    models, _ = calls_in(traced(lambda _: chain(answer, context=Context)))
    assert [span["name"] for span in models] == ["chat fake"]


@pytest.mark.slow
def test_each_choice_of_a_call_in_a_thread_is_one_output_message(sim, traced, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    graph = chain(
        (
            "answer",
            lambda state: {
                "messages": [chat_model(sim, n=2, disable_streaming=True).invoke(state["messages"])]
            },
        )
    )
    [model], _ = calls_in(traced(lambda _: graph, ["One.", "Two."]))
    assert [each["finish_reason"] for each in json.loads(model["gen_ai.output.messages"])] == ["stop", "stop"]
    assert model["gen_ai.conversation.id"] == "c1"


@pytest.mark.slow
@each_framework
def test_calls_show_on_the_timeline_without_tracing(framework, sim, app, serve):
    sim.say(*SCRIPT)
    app.agent("a")(agent_of(framework, sim))
    server = serve(app)
    id = server.post("/responses", model="a", input="hi").json()["id"]

    def shown():
        attempts = server.http.get(f"{server.url}/ui/api/responses/{id}/timeline").json()["attempts"]
        return [(span["kind"], span["name"], span["status"]) for each in attempts for span in each["spans"]]

    calls = [("model", "m"), ("tool", "look"), ("model", "m")]
    eventually(lambda: shown() == [(*call, "completed") for call in calls])
