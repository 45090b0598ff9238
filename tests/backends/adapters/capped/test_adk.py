"""The shapes of agent that only Google ADK has."""

import asyncio
import json
import uuid

import pydantic
import pytest

pytest.importorskip("google.adk")

from google.adk import Event, Workflow
from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig, ResumabilityConfig
from google.adk.events import RequestInput
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, LongRunningFunctionTool, exit_loop
from google.genai import types

from gateway import ToolCall, Usage, relay
from tests.backends.adapters.capped.kits import AdkKit, Chain, finished, items, prompt_of, transcript
from tests.durable.support import answer, questions, text_of
from tests.support import eventually


@pytest.fixture
def kit(sim):
    return AdkKit(sim.url)


class Scripted(BaseLlm):
    """Gives the same responses to every call."""

    model: str = "scripted"
    responses: list

    async def generate_content_async(self, llm_request, stream=False):
        for response in self.responses:
            yield response.model_copy(deep=True)


def noting(effects):
    async def note(text: str) -> str:
        """Takes a note."""
        effects.append(text)
        return "noted"

    return note


def stalling_once(effects):
    async def note(text: str) -> str:
        effects.append(text)
        if text == "slow" and effects.count(text) == 1:
            await asyncio.Event().wait()
        return "noted"

    return note


def note(text):
    return ToolCall("note", {"text": text})


def across_a_handover(fleet, effects):
    with fleet.one() as server:
        id = Chain(server).say("go", background=True)["id"]
        eventually(lambda: "slow" in effects)
    with fleet.one() as server:
        return finished(server, id)


class TestSameAsDirectly:
    def test_a_transfer_lasts_into_the_next_turn(self, kit, sim, compare):
        def build(effects):
            return kit.agent(sub_agents=[kit.agent(name="billing", approved=[noting(effects)])])

        script = [ToolCall("transfer_to_agent", {"agent_name": "billing"}), "Billing.", note("x"), "Noted."]
        assert compare(kit, build, ["bill", "note it"], script)[1] == ["x"]
        assert "You are billing." in prompt_of(sim.asked[-1])[0]

    def test_a_sequence_hands_its_output_on_through_state(self, kit, sim, compare):
        def build(_):
            editor = LlmAgent(name="editor", model=kit.model(), instruction="Edit: {draft}")
            return SequentialAgent(name="line", sub_agents=[kit.agent(output_key="draft"), editor])

        compare(kit, build, ["write", "again"], ["Draft.", "Final.", "Second.", "Last."])
        assert "Edit: Second." in prompt_of(sim.asked[-1])[0]

    def test_a_loop_runs_until_it_is_told_to_exit(self, kit, compare):
        def build(_):
            return LoopAgent(name="loop", sub_agents=[kit.agent([exit_loop])], max_iterations=5)

        assert compare(kit, build, ["go"], ["One.", "Two.", ToolCall("exit_loop", {})])[0] == ["One.Two."]

    def test_an_agent_that_is_a_tool_speaks_only_to_its_caller(self, kit, compare):
        def build(effects):
            return kit.agent([AgentTool(kit.agent([noting(effects)], name="clerk"))])

        script = [ToolCall("clerk", {"request": "x"}), note("x"), "Inner.", "Outer."]
        assert compare(kit, build, ["go"], script) == (["Outer."], ["x"])

    def test_a_sub_agent_for_a_single_turn(self, kit, compare):
        def build(effects):
            return kit.agent(sub_agents=[kit.agent([noting(effects)], name="clerk", mode="single_turn")])

        compare(
            kit, build, ["go", "bye"], [ToolCall("clerk", {"request": "x"}), note("x"), "In.", "Out.", "Bye."]
        )

    def test_a_sub_agent_whose_task_takes_two_turns(self, kit, compare):
        def build(_):
            return kit.agent(sub_agents=[kit.agent(name="clerk", mode="task")])

        script = [
            ToolCall("clerk", {"request": "x"}),
            "Which?",
            ToolCall("finish_task", {"result": "7"}),
            "Done.",
        ]
        assert compare(kit, build, ["go", "seven"], script)[0] == ["Which?", "Done."]

    def test_compaction_lasts_between_turns(self, kit, sim, compare):
        def build(_):
            config = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
            return App(name="shop", root_agent=kit.agent(), events_compaction_config=config)

        compare(kit, build, ["a", "b", "c"], ["One.", "Two.", "Summary.", "Three."])
        assert "One." not in transcript(sim.asked[-1])

    def test_an_apps_plugin_may_rewrite_the_answer(self, kit, compare):
        class Shouting(BasePlugin):
            async def after_model_callback(self, *, callback_context, llm_response):
                return LlmResponse(content=types.ModelContent(llm_response.content.parts[0].text.upper()))

        def build(_):
            return App(name="shop", root_agent=kit.agent(), plugins=[Shouting("shouting")])

        assert compare(kit, build, ["a", "b"], ["one two", "three"])[0] == ["ONE TWO", "THREE"]

    def test_an_app_that_is_resumable_in_adks_own_way(self, kit, compare):
        def build(effects):
            line = SequentialAgent(
                name="line", sub_agents=[kit.agent(approved=[noting(effects)]), kit.agent(name="last")]
            )
            return App(
                name="shop", root_agent=line, resumability_config=ResumabilityConfig(is_resumable=True)
            )

        assert compare(kit, build, ["go"], [note("x"), "Noted.", "Last."]) == (["Noted.Last."], ["x"])

    def test_a_callback_may_answer_for_the_model(self, kit, compare):
        def refuse(callback_context, llm_request):
            if llm_request.contents[-1].parts[0].text == "bad":
                return LlmResponse(content=types.ModelContent("No."))

        answers, _ = compare(kit, lambda _: kit.agent(before_model_callback=refuse), ["bad", "ok"], ["Yes."])
        assert answers == ["No.", "Yes."]

    def test_a_callback_runs_as_often_across_a_pause(self, kit, compare):
        def build(effects):
            def count(callback_context):
                effects.append("entered")

            return kit.agent(approved=[noting(effects)], before_agent_callback=count)

        compare(kit, build, ["go"], [note("x"), "Done."])

    def test_structured_output_beside_tools(self, kit, sim, served):
        class Forecast(pydantic.BaseModel):
            degrees: int

        sim.say(note("x"), '{"degrees": 3}')
        response = served(kit.agent([noting([])], output_schema=Forecast)).say("go")
        assert json.loads(text_of(response)) == {"degrees": 3}


def test_parallel_agents_give_whole_messages(served):
    def branch(name):
        responses = [LlmResponse(content=types.ModelContent(f"from {name}"))]
        return LlmAgent(name=name, model=Scripted(responses=responses))

    response = served(ParallelAgent(name="both", sub_agents=[branch("a"), branch("b")])).say("go")
    assert sorted(item["content"][0]["text"] for item in response["output"]) == ["from a", "from b"]


def test_a_custom_agent_gets_the_state_that_relay_passes(served):
    class Greeter(BaseAgent):
        async def _run_async_impl(self, ctx):
            yield Event(author=self.name, message=f"Hello {ctx.session.state['name']} of {ctx.user_id}")

    async def agent(ctx):
        async for event in relay(Greeter(name="g"), ctx, state_delta={"name": "Ada"}):
            yield event

    assert text_of(served(agent).say("hi")) == "Hello Ada of default"


@pytest.mark.parametrize(
    ("code", "status", "reason"), [("SAFETY", "incomplete", "content_filter"), ("OTHER", "failed", None)]
)
def test_an_error_that_comes_as_an_event_is_not_taken_for_success(served, code, status, reason):
    model = Scripted(responses=[LlmResponse(error_code=code, error_message="sk-key")])
    response = served(LlmAgent(name="a", model=model)).say("hi")
    assert (response["status"], (response["incomplete_details"] or {}).get("reason")) == (status, reason)
    assert "sk-key" not in json.dumps(response)


def test_geminis_thoughts_are_shown_and_counted_as_output(served):
    used = {"prompt_token_count": 5, "candidates_token_count": 2, "thoughts_token_count": 3}
    content = types.ModelContent([types.Part(text="Hm.", thought=True), types.Part(text="Hi.")])
    model = Scripted(
        responses=[LlmResponse(content=content, usage_metadata=used | {"total_token_count": 10})]
    )
    response = served(LlmAgent(name="a", model=model)).say("hi")
    assert [item["type"] for item in response["output"]] == ["reasoning", "message"]
    assert (response["usage"]["output_tokens"], response["usage"]["total_tokens"]) == (5, 10)


def test_a_long_running_tool_without_a_result_asks_for_one(kit, sim, served):
    def weigh(parcel: str):
        """Has a parcel weighed."""

    sim.say(ToolCall("weigh", {"parcel": "p"}), "Heavy.")
    chain = served(kit.agent([LongRunningFunctionTool(weigh)]))
    assert text_of(answer(chain.server, chain.say("go"), weigh='{"kg": 9}').json()) == "Heavy."
    assert json.loads(transcript(sim.asked[1])[-1]) == {"kg": 9}


def test_a_confirmation_with_a_payload_is_a_question(kit, sim, served):
    def leave(days: int, tool_context) -> str:
        if tool_context.tool_confirmation is None:
            tool_context.request_confirmation(hint="How many?", payload={"days": 0})
            tool_context.actions.skip_summarization = True
            return "waiting"
        return f"granted {tool_context.tool_confirmation.payload['days']}"

    sim.say(ToolCall("leave", {"days": 9}), "Enjoy.")
    chain = served(kit.agent([leave]))
    done = answer(chain.server, chain.say("go"), leave='{"confirmed": true, "payload": {"days": 4}}').json()
    assert [run["output"] for run in items(done, "mcp_call")] == ["granted 4"]


def test_a_tool_that_ran_beside_one_that_raised_is_in_the_answer(kit, sim, served):
    effects = []

    async def fail() -> str:
        while not effects:
            await asyncio.sleep(0)
        await asyncio.sleep(0.05)
        raise RuntimeError("sk-key")

    sim.say([note("x"), ToolCall("fail", {})])
    response = served(kit.agent([noting(effects), fail], after_tool_callback=lambda **_: None)).say("go")
    assert (response["status"], [run["name"] for run in items(response, "mcp_call")]) == ("failed", ["note"])
    assert "sk-key" not in json.dumps(response)


def test_the_clients_tools_are_named_as_ignored_for_a_sequence(kit, sim, served):
    sim.say("Hi.")
    chain = served(SequentialAgent(name="line", sub_agents=[kit.agent()]))
    response = chain.post("hi", tools=[{"type": "function", "name": "f", "parameters": {}}])
    assert (response.headers["x-gateway-ignored"], sim.asked[0].tools) == ("tools", [])


@pytest.mark.parametrize("how", ["AgentTool", "without plugins", "own runner"])
def test_an_agent_that_is_a_tool_goes_on_from_its_own_last_call(how, kit, sim, replicas):
    async def clerk(request: str) -> str:
        """Delegates."""
        events = await InMemoryRunner(kit.agent([stalling_once(effects)])).run_debug(request, quiet=True)
        return events[-1].content.parts[0].text

    def build():
        tool = AgentTool(
            kit.agent([stalling_once(effects)], name="clerk"), include_plugins=how == "AgentTool"
        )
        return kit.agent([clerk if how == "own runner" else tool])

    steps = [ToolCall("clerk", {"request": "x"}), note("quick"), note("slow"), "Inner.", "Outer."]
    sim.say(*([step, Usage(1, 1)] for step in steps))
    effects = []
    response = across_a_handover(replicas(build), effects)
    assert (effects, text_of(response)) == (["quick", "slow", "slow"], "Outer.")
    assert response["usage"]["total_tokens"] == 10


def test_a_transfer_is_replayed_after_a_handover(kit, sim, replicas):
    sim.say(ToolCall("transfer_to_agent", {"agent_name": "billing"}), note("slow"), "Done.")
    effects = []
    fleet = replicas(lambda: kit.agent(sub_agents=[kit.agent([stalling_once(effects)], name="billing")]))
    assert text_of(across_a_handover(fleet, effects)) == "Done."
    assert "You are billing." in prompt_of(sim.asked[2])[0]


class TestWorkflow:
    def test_the_answer_is_its_output_and_not_what_its_agents_say(self, kit, sim, served):
        def redact(node_input):
            return node_input.replace("secret", "***")

        sim.say("The secret is out.")
        server = served(Workflow(name="w", edges=[("START", kit.agent(), redact)])).server
        events = server.events("/responses", model="a", input="hi")
        assert text_of(events[-1]["response"]) == "The *** is out."
        assert "secret" not in json.dumps(events)

    def test_an_agent_may_be_its_last_node(self, kit, sim, served):
        sim.say("Draft.", "Final.", "Second.", "Last.")
        chain = served(Workflow(name="w", edges=[("START", kit.agent(), kit.agent(name="editor"))]))
        assert [text_of(chain.say("hi")), text_of(chain.say("again"))] == ["Final.", "Last."]

    def test_a_request_for_input_is_answered_on_another_replica(self, replicas):
        effects = []

        def draft(node_input):
            effects.append("draft")
            yield Event(message="Here is a draft.")

        def review():
            yield RequestInput(message="Send it?", response_schema=bool)

        def send(node_input):
            return {"sent": node_input}

        fleet = replicas(lambda: Workflow(name="w", edges=[("START", draft, review, send)]))
        with fleet.one() as server:
            paused = Chain(server).say("go")
        assert text_of(paused) == "Here is a draft."
        assert json.loads(questions(paused)["review"]["arguments"])["question"] == "Send it?"
        with fleet.one() as server:
            assert answer(server, paused, review="maybe").status_code == 400
            done = answer(server, paused, review="true").json()
        assert (json.loads(text_of(done)), effects) == ({"sent": True}, ["draft"])

    def test_after_a_handover_finished_nodes_and_calls_do_not_run_again(self, kit, sim, replicas):
        effects = []

        def first(node_input):
            effects.append("first")
            return "go on"

        def build():
            clerk = kit.agent([stalling_once(effects)], name="clerk")
            return Workflow(name="w", edges=[("START", first, kit.agent([noting(effects)]), clerk)])

        sim.say(note("a"), "Draft.", note("quick"), note("slow"), "Final.")
        response = across_a_handover(replicas(build), effects)
        assert (effects, text_of(response)) == (["first", "a", "quick", "slow", "slow"], "Final.")
        assert len(items(response, "mcp_call")) == 3


def test_the_tokens_of_a_compaction_are_counted(kit, sim, served):
    config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    sim.say(["One.", Usage(10, 1)], ["A summary.", Usage(20, 2)])
    response = served(App(name="shop", root_agent=kit.agent(), events_compaction_config=config)).say("a")
    assert response["usage"]["total_tokens"] == 33


def test_a_nodes_question_counts_though_it_reads_otherwise_when_the_node_runs_again(served):
    def review(node_input):
        yield RequestInput(message=str(uuid.uuid4()))

    def tell(node_input):
        return f"Got {node_input}"

    chain = served(Workflow(name="flow", edges=[("START", review, tell)]))
    assert text_of(answer(chain.server, chain.say("go"), review='"it"').json()) == "Got it"


def test_a_call_that_anothers_error_stops_is_remembered(kit, sim, served):
    async def broken() -> str:
        """Fails."""
        while not effects:
            await asyncio.sleep(0.01)
        raise KeyError

    effects = []
    chain = served(kit.agent([stalling_once(effects), broken]))
    sim.say([note("slow"), ToolCall("broken", {})])
    response = finished(chain.server, chain.say("go", background=True)["id"])
    assert (response["status"], [item["name"] for item in response["output"]]) == ("failed", ["note"])
