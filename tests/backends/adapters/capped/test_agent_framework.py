"""The shapes of agent that only Agent Framework has."""

import json

import pydantic
import pytest

pytest.importorskip("agent_framework")

import agent_framework as af
from agent_framework.openai import OpenAIChatClient

from gateway import GatewayError, Reasoning, ToolCall, ToolRun
from tests.backends.adapters.capped.kits import AgentFrameworkKit, client_for, items, prompt_of, transcript
from tests.durable.support import answer, text_of

NOTE = ToolCall("note", {"text": "x"})


@pytest.fixture
def kit(sim):
    return AgentFrameworkKit(sim.url)


def noting(effects):
    async def note(text: str) -> str:
        """Takes a note."""
        effects.append(text)
        return "noted"

    return note


class TestSameAsDirectly:
    @pytest.mark.parametrize("store", [True, False])
    def test_on_the_responses_api_whoever_keeps_the_history(self, kit, compare, store):
        def build(effects):
            model = OpenAIChatClient(model="m", async_client=client_for(kit.url))
            return kit.agent(approved=[noting(effects)], model=model, default_options={"store": store})

        assert compare(kit, build, ["a", "b"], [NOTE, "One.", "Two."]) == (["One.", "Two."], ["x"])

    def test_a_context_provider_keeps_its_state(self, kit, sim, compare):
        class Counting(af.ContextProvider):
            async def before_run(self, *, agent, session, context, state):
                state["runs"] = state.get("runs", 0) + 1
                context.extend_instructions(self.source_id, f"Run {state['runs']}.")

        def build(effects):
            return kit.agent(approved=[noting(effects)], context_providers=[Counting("counting")])

        compare(kit, build, ["a", "b"], [NOTE, "One.", "Two."])
        assert "Run 3." in prompt_of(sim.asked[-1])[0]

    def test_an_agent_that_is_a_tool_speaks_only_to_its_caller(self, kit, compare):
        def build(effects):
            return kit.agent([kit.agent([noting(effects)], name="clerk").as_tool()])

        script = [ToolCall("clerk", {"task": "x"}), NOTE, "Inner.", "Outer."]
        assert compare(kit, build, ["go"], script) == (["Outer."], ["x"])

    def test_middleware_that_retries_shows_only_the_last_attempt(self, kit, compare):
        @af.chat_middleware
        async def retry(context, call_next):
            try:
                await call_next()
            except af.exceptions.ChatClientException:
                await call_next()
            if context.result.text == "Bad.":
                await call_next()

        script = [GatewayError("No.", status=429), "Bad.", "Good."]
        assert compare(kit, lambda _: kit.agent(middleware=[retry]), ["go"], script)[0] == ["Good."]

    def test_middleware_may_answer_for_the_agent(self, kit, compare):
        @af.agent_middleware
        async def refuse(context, call_next):
            if context.messages[-1].text == "bad":
                context.result = af.AgentResponse(messages=[af.Message("assistant", ["No."])])
            else:
                await call_next()

        assert compare(kit, lambda _: kit.agent(middleware=[refuse]), ["bad", "ok"], ["Yes."])[0] == [
            "No.",
            "Yes.",
        ]

    def test_the_frameworks_own_approval_middleware(self, kit, compare):
        def build(effects):
            return kit.agent(approved=[noting(effects)], middleware=[af.ToolApprovalMiddleware()])

        script = [[NOTE, ToolCall("note", {"text": "y"})], "Done.", "Bye."]
        assert sorted(compare(kit, build, ["go", "bye"], script)[1]) == ["x", "y"]

    def test_structured_output(self, kit, compare):
        class Forecast(pydantic.BaseModel):
            degrees: int

        options = {"response_format": Forecast}
        compare(kit, lambda _: kit.agent(default_options=options), ["go"], ['{"degrees":3}'])

    def test_arguments_that_do_not_fit_go_back_to_the_model(self, kit, compare):
        script = [ToolCall("note", {"wrong": 1}), NOTE, "Done."]
        assert compare(kit, lambda effects: kit.agent([noting(effects)]), ["go"], script)[1] == ["x"]


def test_a_history_in_a_database_of_its_own_is_not_doubled_by_a_passed_over_pause(kit, sim, served):
    stored = {}

    class Database(af.HistoryProvider):
        async def get_messages(self, session_id, **_):
            return list(stored.get(session_id, []))

        async def save_messages(self, session_id, messages, **_):
            stored.setdefault(session_id, []).extend(messages)

    sim.say("One.", "Two.", NOTE, "Fine.")
    chain = served(kit.agent(approved=[noting([])], context_providers=[Database("database")]))
    for text in ("a", "b", "note", "no"):
        chain.say(text)
    assert transcript(sim.asked[1]) == ["a", "One.", "b"]
    assert transcript(sim.asked[3]) == ["a", "One.", "b", "Two.", "note", "no"]


def test_a_failed_tool_shows_no_details(kit, sim, served):
    def fail() -> str:
        raise RuntimeError("sk-key")

    sim.say(ToolCall("fail", {}), "Sorry.")
    response = served(kit.agent([fail])).say("go")
    assert ([run["status"] for run in items(response, "mcp_call")], text_of(response)) == (
        ["failed"],
        "Sorry.",
    )
    assert "sk-key" not in json.dumps(response)


def test_reasoning_is_shown(kit, sim, served):
    sim.say([Reasoning("Hm."), "Hi."])
    model = OpenAIChatClient(model="m", async_client=client_for(kit.url))
    thought, message = served(kit.agent(model=model)).say("hi")["output"]
    assert (thought["summary"][0]["text"], message["content"][0]["text"]) == ("Hm.", "Hi.")


def test_a_tool_of_its_own_without_a_function_asks_for_its_result(kit, sim, served):
    sim.say(ToolCall("weigh", {}), "Heavy.")
    chain = served(kit.agent([af.FunctionTool(name="weigh", input_model={"type": "object"})]))
    assert text_of(answer(chain.server, chain.say("go"), weigh="9 kg").json()) == "Heavy."
    assert transcript(sim.asked[1])[-1] == "9 kg"


def test_a_custom_agent_keeps_its_session(served):
    class Counter(af.BaseAgent):
        async def run(self, messages, *, session):
            session.state["turns"] = session.state.get("turns", 0) + 1
            text = f"{session.state['turns']}: {' '.join(message.text for message in messages)}"
            used = {"input_token_count": 2, "output_token_count": 1}
            return af.AgentResponse(messages=[af.Message("assistant", [text])], usage_details=used)

    chain = served(Counter(name="counter"))
    assert [text_of(chain.say(text)) for text in "ab"] == ["1: a", "2: b"]
    assert chain.last["usage"]["total_tokens"] == 3


def test_a_workflow_can_be_built_for_each_turn(kit, sim, served):
    async def pipeline(ctx):
        workflow = af.WorkflowBuilder(start_executor=kit.agent()).build()
        return (await workflow.as_agent().run(await ctx.input_text())).text

    sim.say("Done.")
    assert text_of(served(pipeline).say("go")) == "Done."


def test_a_tool_that_the_models_service_ran_is_shown(kit, sim, served):
    sim.say([ToolRun("search", {"q": "tea"}, output="Found."), "Tea."], "Yes.")
    chain = served(
        kit.agent(
            model=OpenAIChatClient(model="m", async_client=client_for(kit.url)),
            default_options={"store": False},
        )
    )
    response = chain.say("go")
    assert [(run["name"], run["output"]) for run in items(response, "mcp_call")] == [("search", "Found.")]
    chain.say("sure?")
    assert transcript(sim.asked[1]).count("Tea.") == 1 and "search()" not in transcript(sim.asked[1])[-3:]
