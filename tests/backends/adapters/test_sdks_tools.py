"""After a handover only the call in flight runs again: in an agent that a tool runs, and in local tools."""

# ruff: noqa: F811 (the fixtures are imported)

import asyncio

import agents
import pydantic_ai
import pytest
from openai.types.responses import Response, ResponseCompletedEvent

from gateway import ToolCall, Usage
from tests.backends.adapters.sdk_shapes import pay
from tests.backends.adapters.test_sdks import decision, kit, sim  # noqa: F401
from tests.background import ended
from tests.durable.support import Replicas, text_of
from tests.support import eventually


def stalling(effects):
    async def slow() -> str:
        effects.append("slow")
        await asyncio.sleep(600 if effects.count("slow") == 1 else 0)
        return "Waited."

    return slow


@pytest.fixture
def across_a_handover(kit, tmp_path):
    def across_a_handover(build, approves=False):
        replicas = Replicas(f"sqlite:///{tmp_path}/s.db", lambda app: app.agent("a", resumable=True)(build()))
        body = {"model": "a", "input": "hi"}
        if approves:
            with replicas.one() as server:
                paused = server.post("/responses", **body).json()
                body |= {"input": decision(paused), "previous_response_id": paused["id"]}
        with replicas.one() as server:
            id = server.post("/responses", background=True, **body).json()["id"]
            eventually(lambda: "slow" in kit.effects, 30)
        with replicas.one() as server:
            return ended(server, id, 30)

    return across_a_handover


def delegating(how, kit):
    tools = [kit.pay, stalling(kit.effects)]
    inner = kit.pydantic(tools=tools) if how.startswith("pydantic") else kit.openai("inner", tools)

    async def with_usage(run: pydantic_ai.RunContext, input: str) -> str:
        return (await inner.run(input, usage=run.usage)).output

    async def streamed(input: str) -> str:
        async with inner.run_stream(input) as result:
            return await result.get_output()

    async def by_runner(input: str) -> str:
        return (await agents.Runner.run(inner, input)).final_output

    async def built(input: str) -> str:
        if how.startswith("pydantic"):
            return (await kit.pydantic(tools=tools).run(input)).output
        provider, agent = (
            agents.OpenAIProvider(openai_client=kit.client),
            kit.openai("inner", tools, model="m"),
        )
        config = {
            "built": None,
            "built, by a provider": {"model_provider": provider},
            "built, with the run's model": agents.RunConfig(model=provider.get_model("m")),
        }[how]
        return (await agents.Runner.run(agent, input, run_config=config)).final_output

    if how.startswith("pydantic"):
        delegate = built if "built" in how else streamed if "streamed" in how else with_usage
        return kit.pydantic(tools=[pydantic_ai.Tool(delegate, name="delegate")])
    if "built" in how:
        return kit.openai(tools=[agents.function_tool(built, name_override="delegate")])
    if how == "runner":
        return kit.openai(tools=[agents.function_tool(by_runner, name_override="delegate")])
    return kit.openai(tools=[inner.as_tool("delegate", "", on_stream=id if "streamed" in how else None)])


@pytest.mark.parametrize(
    "how",
    ["pydantic", "as_tool"]
    + [
        pytest.param(how, marks=pytest.mark.slow)
        for how in (
            "pydantic streamed",
            "pydantic built",
            "as_tool streamed",
            "runner",
            "built",
            "built, by a provider",
            "built, with the run's model",
        )
    ],
)
def test_an_inner_agent_goes_on_from_its_own_last_call(how, kit, sim, across_a_handover, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{sim.url}/v1")  # for a model that is only named
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    script = ToolCall("delegate", {"input": "Pay."}), pay(1), ToolCall("slow"), "Inner.", "Outer."
    sim.say(*([each, Usage(10, 1)] for each in script))
    response = across_a_handover(lambda: delegating(how, kit))
    assert (kit.effects, len(sim.asked)) == (["pay 1", "slow", "slow"], 5)
    assert (response["output"][0]["output"], text_of(response)) == ("Inner.", "Outer.")
    assert response["usage"]["total_tokens"] == 55


@pytest.mark.slow
def test_an_approved_call_of_an_inner_agent_is_made_once(kit, sim, across_a_handover):
    def build():
        inner = kit.openai(
            "inner", [agents.function_tool(kit.pay, needs_approval=True), stalling(kit.effects)]
        )
        return kit.openai(tools=[inner.as_tool("delegate", "")])

    sim.say(ToolCall("delegate", {"input": "Pay."}), pay(1), ToolCall("slow"), "Inner.", "Outer.")
    assert text_of(across_a_handover(build, approves=True)) == "Outer."
    assert kit.effects == ["pay 1", "slow", "slow"]


@pytest.mark.slow
def test_an_inner_agent_keeps_the_capabilities_of_its_own_and_of_its_run(kit, sim, app, serve):
    def noting(name):
        return pydantic_ai.capabilities.Hooks(before_run=lambda run: kit.effects.append(name), id=name)

    inner = kit.pydantic(capabilities=[noting("own")])

    async def delegate() -> str:
        return (await inner.run("Go.", capabilities=[noting("run")])).output

    app.agent("a")(kit.pydantic(tools=[delegate]))
    sim.say(ToolCall("delegate"), "Inner.", "Outer.")
    serve(app).post("/responses", model="a", input="hi")
    assert sorted(kit.effects) == ["own", "run"]


class ScriptedModel(agents.Model):
    """The simulator makes no calls of these kinds. Each answer follows from the results so far."""

    get_response = None

    def __init__(self, *answers):
        self.answers, self.results = answers, []

    async def stream_response(self, system, input, *args, **kwargs):
        self.results = [item.get("output") for item in input if item.get("type", "").endswith("_output")]
        output = [] if (done := len(self.results)) >= len(self.answers) else [self.answers[done]]
        text = {"type": "output_text", "text": "Done.", "annotations": []}
        output = output or [
            {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
        ]
        response = Response.construct(id="r", output=output)
        yield ResponseCompletedEvent.construct(
            type="response.completed", sequence_number=0, response=response
        )


def call(kind, **fields):
    return {"type": f"{kind}_call", "id": kind, "call_id": kind, "status": "completed", **fields}


def local_tools(effects):
    def noting(name, result):
        def act(*args, **keywords):
            effects.append(name)
            if isinstance(result, Exception):
                raise result
            return result

        return act

    actions = {name: noting(name, "aW1n") for name in agents.Computer.__abstractmethods__}
    computer = type("Screen", (agents.Computer,), actions)
    edits = {"create_file": noting("patch", agents.ApplyPatchResult("completed", "Made."))}
    output = agents.ShellCommandOutput("out", outcome=agents.ShellCallOutcome("exit", 3))
    click = call(
        "computer", action={"type": "click", "x": 1, "y": 2, "button": "left"}, pending_safety_checks=[]
    )
    shell = call("shell", action={"commands": ["ls"]})
    return {
        "shell": (agents.ShellTool(noting("shell", agents.ShellResult([output]))), shell),
        "failing shell": (agents.ShellTool(noting("shell", OSError("No disk."))), shell),
        "local shell": (
            agents.LocalShellTool(noting("local", "out")),
            call("local_shell", action={"type": "exec", "command": ["ls"], "env": {}}),
        ),
        "patch": (
            agents.ApplyPatchTool(type("Editor", (), edits)()),
            call("apply_patch", operation={"type": "create_file", "path": "a", "diff": "+a"}),
        ),
        "custom": (
            agents.CustomTool("sql", "", noting("sql", 7)),
            call("custom_tool", name="sql", input="x"),
        ),
        "computer": (agents.ComputerTool(computer()), click),
        "computer provider": (
            agents.ComputerTool(agents.ComputerProvider(lambda run_context: computer())),
            click,
        ),
    }


SLOW = call("function", name="slow", arguments="{}")


@pytest.mark.parametrize(
    "kind",
    [kind if kind == "shell" else pytest.param(kind, marks=pytest.mark.slow) for kind in local_tools([])],
)
async def test_a_local_tool_is_replayed(kind, kit, across_a_handover):
    def build(effects):
        tool, its_call = local_tools(effects)[kind]
        return agents.Agent(
            "a", model=ScriptedModel(its_call, SLOW), tools=[tool, agents.function_tool(stalling(effects))]
        )

    direct = build(direct_effects := ["slow"])
    async for _ in agents.Runner.run_streamed(direct, "hi").stream_events():
        pass
    served = build(kit.effects)
    response = across_a_handover(lambda: served)
    assert (sorted(kit.effects), len(kit.effects) > 2) == (sorted(direct_effects), True)
    assert served.model.results == direct.model.results
    assert [item["type"] for item in response["output"]] == ["mcp_call", "mcp_call", "message"]


@pytest.mark.slow
def test_a_local_tool_is_remembered_when_the_call_beside_it_is_cancelled(kit, app, serve):
    class Both(ScriptedModel):
        async def stream_response(self, *args, **kwargs):
            response = Response.construct(id="r", output=[its_call, SLOW])
            yield ResponseCompletedEvent.construct(
                type="response.completed", sequence_number=0, response=response
            )

    tool, its_call = local_tools(kit.effects)["shell"]
    app.agent("a")(agents.Agent("a", model=Both(), tools=[tool, agents.function_tool(stalling(kit.effects))]))
    server = serve(app)
    id = server.post("/responses", model="a", input="hi", background=True).json()["id"]
    eventually(lambda: sorted(kit.effects) == ["shell", "slow"])
    output = server.post(f"/responses/{id}/cancel").json()["output"]
    assert [(item["name"] == tool.name, item["status"]) for item in output] == [
        (True, "completed"),
        (False, "failed"),
    ]


@pytest.mark.parametrize("framework", ["pydantic", pytest.param("openai", marks=pytest.mark.slow)])
def test_a_call_that_anothers_error_stops_is_remembered(framework, kit, sim, app, serve):
    async def broken() -> str:
        while "slow" not in kit.effects:
            await asyncio.sleep(0.01)
        raise KeyError

    fatal = broken if framework == "pydantic" else agents.function_tool(broken, failure_error_function=None)
    app.agent("a")(getattr(kit, framework)(tools=[stalling(kit.effects), fatal]))
    sim.say([ToolCall("slow"), ToolCall("broken")])
    server = serve(app)
    response = ended(server, server.post("/responses", model="a", input="hi", background=True).json()["id"])
    assert (response["status"], [item["name"] for item in response["output"]]) == ("failed", ["slow"])
