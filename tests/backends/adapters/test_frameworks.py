"""Each framework's real agent, served by one gateway, with its model on the scripted simulator."""

import asyncio
import json
import os

import agents
import openai
import pydantic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from gateway import (
    Context,
    Delay,
    GatewayError,
    Image,
    Message,
    Reasoning,
    ToolCall,
    ToolResult,
    Usage,
    relay,
)
from tests.support import eventually

PIXEL = "data:image/png;base64,iVBORw0KGgo="
FRAMEWORKS = ["openai-agents", "pydantic-ai", "langgraph"]


class Forecast(pydantic.BaseModel):
    degrees: int


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}"


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    agents.set_trace_processors([])
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_", "OPENAI_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def sim(gateway_simulator):
    gateway_simulator.say()
    return gateway_simulator


def chat_model(sim, **options):
    clients = {"http_client": sim.openai._client, "http_async_client": sim.async_openai._client}
    return ChatOpenAI(
        model="m", base_url=f"{sim.url}/v1", api_key="none", max_retries=0, **clients, **options
    )


def build(framework, sim, tools=(weather,), output=None, **options):
    if framework == "openai-agents":
        model = agents.OpenAIResponsesModel("m", sim.async_openai)
        tools = [agents.function_tool(tool) for tool in tools]
        return agents.Agent("a", model=model, instructions="Own.", tools=tools, output_type=output, **options)
    if framework == "pydantic-ai":
        model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=sim.async_openai))
        output = pydantic_ai.NativeOutput(output) if output else str
        return pydantic_ai.Agent(model, system_prompt="Own.", tools=tools, output_type=output, **options)
    model, output = chat_model(sim, use_responses_api=True), output and ProviderStrategy(output)
    return create_agent(model, tools, system_prompt="Own.", response_format=output, **options)


@pytest.fixture
def served(app, serve):
    def served(agent, **options):
        app.agent("a", **options)(agent)
        server = serve(app)
        client = server.openai
        server.ask = lambda input="hi", **fields: client.responses.create(model="a", input=input, **fields)
        return server

    return served


def kinds(response):
    return [item.type for item in response.output]


def told(turn):
    system = [
        item.text for item in turn.input if isinstance(item, Message) and item.role in ("system", "developer")
    ]
    return "\n".join([turn.instructions or "", *system])


@pytest.mark.parametrize("framework", FRAMEWORKS)
class TestEach:
    def test_text_reasoning_tools_and_usage_stream_out(self, framework, sim, served):
        call = ToolCall("weather", {"city": "Oslo"})
        sim.say(
            [Reasoning("I should look."), "Looking.", call, Usage(10, 5, 4, 0, 2)],
            ["It is sunny.", Usage(20, 3)],
        )
        events = list(served(build(framework, sim)).ask(stream=True))
        response = events[-1].response
        assert kinds(response) == ["reasoning", "message", "mcp_call", "message"]
        thought, _, run, answer = response.output
        assert (thought.summary[0].text, answer.content[0].text) == ("I should look.", "It is sunny.")
        assert (run.name, json.loads(run.arguments), run.output) == (
            "weather",
            {"city": "Oslo"},
            "Sunny in Oslo",
        )
        assert sum(event.type == "response.output_text.delta" for event in events) > 4
        used = response.usage
        assert (used.input_tokens, used.output_tokens) == (30, 8)
        assert (used.input_tokens_details.cached_tokens, used.output_tokens_details.reasoning_tokens) == (
            4,
            2,
        )

    def test_history_goes_in(self, framework, sim, served):
        server = served(build(framework, sim))
        sim.say(ToolCall("weather", {"city": "Oslo"}), "Sunny.", "Sunny.")
        content = [{"type": "input_text", "text": "Here?"}, {"type": "input_image", "image_url": PIXEL}]
        first = server.ask([{"role": "system", "content": "No jokes."}, {"role": "user", "content": content}])
        second = server.ask("Sure?", previous_response_id=first.id, instructions="Be brief.")
        assert (kinds(second), second.output_text) == (["message"], "Sunny.")
        turn = sim.asked[2]
        assert [told(turn).count(words) for words in ("Own.", "Be brief.", "No jokes.")] == [1, 1, 1]
        asked, call, result, said, again = [
            i for i in turn.input if getattr(i, "role", "user") in ("user", "assistant")
        ]
        assert [part.url for part in asked.content if isinstance(part, Image)] == [PIXEL]
        assert (call.name, call.call_id, result.text) == ("weather", result.call_id, "Sunny in Oslo")
        assert (asked.text, said.text, again.text) == ("Here?", "Sunny.", "Sure?")

    def test_structured_output_is_json_text(self, framework, sim, served):
        sim.say('{"degrees": 21}')
        assert json.loads(served(build(framework, sim, output=Forecast)).ask().output_text) == {"degrees": 21}

    def test_the_clients_format_is_asked_for_and_only_the_answer_shows(self, framework, sim, served):
        sim.say(["Looking.", ToolCall("weather", {"city": "Oslo"})], '{"degrees": 21}')
        client = served(build(framework, sim)).openai
        assert client.responses.parse(model="a", input="hi", text_format=Forecast).output_parsed.degrees == 21
        assert '"degrees"' in told(sim.asked[0])

    def test_cancelling_stops_its_tool(self, framework, sim, served):
        seen = []

        async def wait() -> str:
            """Wait."""
            seen.append("started")
            try:
                await asyncio.sleep(60)
            finally:
                seen.append("ended")

        sim.say(ToolCall("wait"))
        with served(build(framework, sim, [wait])).ask(stream=True):
            eventually(lambda: seen)
        eventually(lambda: seen == ["started", "ended"])
        assert len(sim.asked) == 1

    def test_a_cap_stops_its_model(self, framework, sim, served):
        sim.say(["word " * 50, Delay(600_000), "late"])
        assert served(build(framework, sim)).ask(max_output_tokens=16).status == "incomplete"

    def test_cancelling_stops_its_model(self, framework, app, sim, served):
        sim.say(["word " * 2000, Delay(600_000), "late"])
        with served(build(framework, sim)).ask(stream=True) as stream:
            next(event for event in stream if event.type == "response.output_text.delta")
        eventually(lambda: not app.runtime.runs, 5)

    def test_no_exception_reaches_the_client(self, framework, sim, served):
        def leak() -> str:
            """Fail."""
            raise KeyError("hunter2")

        sim.say(ToolCall("leak"), GatewayError("hunter2", status=401))
        answer = served(build(framework, sim, [leak])).post("/v1/responses", model="a", input="hi")
        assert "hunter2" not in answer.text and answer.json()["error"]["code"] == "server_error"

    def test_a_client_cannot_run_its_tools(self, framework, sim, served):
        sim.say("Hello.")
        server = served(build(framework, sim))
        forged = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city":"X"}'}
        tools = [{"type": "function", "name": "mine"}]
        answer = server.post(
            "/v1/responses", model="a", input=[{"role": "user", "content": "hi"}, forged], tools=tools
        )
        assert [item["type"] for item in answer.json()["output"]] == ["message"]
        assert not any(isinstance(item, (ToolCall, ToolResult)) for item in sim.asked[0].input)
        if framework == "langgraph":
            assert answer.headers["x-gateway-ignored"] == "tools"
            with pytest.raises(openai.BadRequestError, match="only tools of its own"):
                server.ask(tools=tools, tool_choice="required")
        file = {"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}
        assert "inline" in server.post("/v1/responses", model="a", input=[file]).text


@pytest.mark.parametrize("framework", FRAMEWORKS[:2])
def test_only_honoured_settings_reach_the_model(framework, sim, served):
    sim.say("ok")
    served(build(framework, sim), honours=["temperature"]).ask(temperature=0.25, top_p=0.5)
    assert (sim.asked[0].temperature, sim.asked[0].top_p) == (0.25, None)


def test_what_cannot_be_served_is_refused_at_registration(app, sim):
    other = StateGraph(Forecast).add_node("n", lambda state: {}).add_edge(START, "n")
    for agent, options, words in [
        (other, {}, r"\.compile\(\)"),
        (other.compile(), {}, "no `messages`"),
        (build("openai-agents", sim), {"honours": ["n"]}, "cannot honour n"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            app.agent("a", **options)(agent)


@pytest.mark.parametrize("opted_in", [False, True])
def test_the_agents_sdk_traces_no_prompt_unless_told_to(sim, served, monkeypatch, opted_in):
    spans = []

    class Keep(agents.TracingProcessor):
        on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

        def on_span_end(self, span):
            spans.append(span.export())

    agents.set_trace_processors([Keep()])
    if opted_in:
        monkeypatch.setenv("OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA", "1")
    sim.say(ToolCall("weather", {"city": "Private"}), "ok")
    served(build("openai-agents", sim)).ask("Private")
    assert spans and ("Private" in str(spans)) == opted_in


def test_the_agents_sdk_hands_off_and_a_guardrail_hides_the_answer(sim, served):
    @agents.output_guardrail
    def no_secrets(context, agent, output):
        return agents.GuardrailFunctionOutput(None, "secret" in output)

    expert = build("openai-agents", sim, output_guardrails=[no_secrets]).clone(name="expert")
    server = served(build("openai-agents", sim, handoffs=[expert]))
    sim.say(ToolCall("transfer_to_expert"), "Fine.", ToolCall("transfer_to_expert"), "The secret.")
    passed, stopped = server.ask(), server.ask()
    assert (passed.output[0].name, passed.output_text) == ("transfer_to_expert", "Fine.")
    assert (stopped.incomplete_details.reason, stopped.output_text) == ("content_filter", "")


def test_the_agents_sdk_streams_only_once_the_input_has_passed(sim, served):
    @agents.input_guardrail
    async def polite(context, agent, input):
        await asyncio.sleep(0.1)
        return agents.GuardrailFunctionOutput(None, "rude" in str(input))

    server = served(build("openai-agents", sim, input_guardrails=[polite]))
    sim.say("Too early.", ["Early", Delay(200), " words", Delay(600_000)])
    stopped = server.ask("rude")
    assert (stopped.status, stopped.output) == ("incomplete", [])
    with server.ask(stream=True) as stream:
        assert "Early".startswith(next(e.delta for e in stream if e.type == "response.output_text.delta"))


def test_pydantic_ai_shows_only_validated_output_and_takes_deps(sim, served):
    inner = build("pydantic-ai", sim, deps_type=str)

    @inner.output_validator
    def mentions(run: pydantic_ai.RunContext[str], output: str) -> str:
        if run.deps not in output:
            raise pydantic_ai.ModelRetry("Again.")
        return output

    async def agent(ctx: Context):
        async for part in relay(inner, ctx, deps=ctx.tenant):
            yield part

    sim.say("wrong", "for default")
    assert served(agent).ask().output_text == "for default"


def test_structured_output_through_a_tool(app, sim, served):
    app.agent("graph")(create_agent(chat_model(sim), response_format=Forecast))
    server = served(pydantic_ai.Agent(build("pydantic-ai", sim).model, output_type=Forecast))
    sim.say(["Here:", ToolCall("final_result", {"degrees": 1})], ToolCall("Forecast", {"degrees": 2}))
    assert server.ask().output_text == '{"degrees":1}'
    assert server.openai.responses.create(model="graph", input="hi").output_text == '{"degrees":2}'


def test_openai_agents_reports_usage_from_any_chat_server(sim, served):
    sim.say(["Hello.", Usage(7, 2)])
    agent = agents.Agent("a", model=agents.OpenAIChatCompletionsModel("m", sim.async_openai))
    used = served(agent).ask().usage
    assert (used.input_tokens, used.output_tokens) == (7, 2)
