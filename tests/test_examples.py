import runpy

import pytest

from gateway import ToolCall
from tests.support import ROOT, eventually

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(gateway_clients):
    return lambda file, name="app": (
        gateway_clients(runpy.run_path(str(EXAMPLES / file))[name], fast=True).openai
    )


def test_agent(example):
    create = example("agent.py").chat.completions.create
    tools = [{"type": "function", "function": {"name": "get_weather"}}]
    messages = [{"role": "user", "content": "The weather?"}]
    assert create(model="helper", messages=messages).choices[0].message.content == "You said: The weather?"
    said = create(model="helper", messages=messages, tools=tools).choices[0].message
    messages += [said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "rain"}]
    assert create(model="helper", messages=messages).choices[0].message.content == "The forecast: rain"


def test_editor(gateway_clients):
    app = runpy.run_path(str(EXAMPLES / "editor.py"))["app"]
    writer = app.models.find("writer").backend
    writer.say("A long draft.", "Short.")
    assert gateway_clients(app).openai.responses.create(model="editor", input="hi").output_text == "Short."
    assert writer.asked[1].input[0].text == "A long draft."


@pytest.mark.slow
def test_resumable(spawn):
    first = spawn(EXAMPLES / "resumable.py", "--lease", 1)
    id = first.post("/v1/responses", model="report", input="tea", background=True).json()["id"]
    eventually(lambda: first.http.get(f"/v1/responses/{id}").json()["output"])
    first.kill()
    responses = spawn(EXAMPLES / "resumable.py", "--lease", 1).openai.responses
    eventually(lambda: responses.retrieve(id).status == "completed")
    assert (
        responses.retrieve(id).output_text == "Summary of tea.\nMarket of tea.\nRisks of tea.\nPlan of tea.\n"
    )


def test_embedded(example):
    response = example("embedded.py", "api").responses.create(model="support", input="Where is 1001?")
    assert response.output_text == "Order 1001 is shipped."


def test_tools(example):
    create = example("tools.py").responses.create
    assert [item.name for item in create(model="assistant", input="convert").output[1:-1]] == ["convert"]
    asked = create(model="assistant", input="add_note")
    approval = {"type": "mcp_approval_response", "approval_request_id": asked.output[-1].id, "approve": True}
    assert (
        create(model="assistant", input=[approval], previous_response_id=asked.id).output[0].output
        == "Kept as note 1."
    )


@pytest.mark.parametrize("framework", ["openai_agents", "pydantic_ai", "langgraph"])
def test_frameworks(framework, example, gateway_simulator, monkeypatch):
    import agents

    agents.set_trace_processors([])
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{gateway_simulator.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    gateway_simulator.say(ToolCall("get_weather", {"city": "Oslo"}), "Sunny.")
    response = example(f"with_{framework}.py").responses.create(model="forecaster", input="Oslo?")
    assert (response.output[0].output, response.output_text) == ("Sunny in Oslo.", "Sunny.")
    assert response.usage.input_tokens
