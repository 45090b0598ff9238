"""Agent Framework's workflows, and the agents that its tools run."""

import asyncio
import dataclasses
import datetime
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("agent_framework")

import agent_framework as af

from gateway import GatewayError, ToolCall, Usage, relay
from gateway.backends.adapters.agent_framework.workflow import _EXECUTOR_STATES, LatestCheckpoint
from tests.backends.adapters.capped.kits import (
    AgentFrameworkKit,
    Chain,
    finished,
    items,
    prompt_of,
    transcript,
)
from tests.durable.support import answer, questions, rows, text_of
from tests.support import eventually


class WorkflowKit(AgentFrameworkKit):
    def direct_answers(self, workflow, prompts, approve=True):
        async def run():
            agent, answers = workflow.as_agent(), []
            for messages in prompts:
                answers.append("")
                while messages:
                    response = await agent.run(messages)
                    answers[-1] += "".join(message.text for message in response.messages)
                    messages = [
                        af.Message("user", [request.to_function_approval_response(approve)])
                        for request in response.user_input_requests
                    ]
            return answers

        return asyncio.run(run())


@pytest.fixture
def kit(sim):
    return WorkflowKit(sim.url)


def note(text):
    return ToolCall("note", {"text": text})


def noting(effects):
    async def note(text: str) -> str:
        """Takes a note."""
        effects.append(text)
        await asyncio.sleep(600 if text == "slow" and effects.count(text) == 1 else 0)
        return f"noted {text}"

    return note


def line(*steps, **options):
    builder = af.WorkflowBuilder(start_executor=steps[0], **options)
    return (builder.add_chain(list(steps)) if steps[1:] else builder).build()


@dataclasses.dataclass
class Order:
    item: str
    day: datetime.date


class Counting(af.Executor):
    turns = 0

    @af.handler
    async def count(self, messages: list[af.Message], ctx: af.WorkflowContext[Order]) -> None:
        self.turns += 1
        ctx.set_state("said", [*ctx.get_state("said", []), messages[-1].text])
        await ctx.send_message(Order(f"{self.turns}:{messages[-1].text}", datetime.date(2027, 1, 1)))

    async def on_checkpoint_save(self):
        return {"turns": self.turns}

    async def on_checkpoint_restore(self, state):
        self.turns = state["turns"]


@af.executor
async def telling(order: Order, ctx: af.WorkflowContext[None, str]) -> None:
    await ctx.yield_output(f"{order.item} {order.day.year} {'+'.join(ctx.get_state('said', []))}")


class Asking(af.Executor):
    @af.handler
    async def ask(self, order: Order, ctx: af.WorkflowContext) -> None:
        await ctx.request_info(order, list[int])

    @af.response_handler
    async def take(self, order: Order, sizes: list[int], ctx: af.WorkflowContext[Order]) -> None:
        await ctx.send_message(Order(f"{order.item}x{sum(sizes)}", order.day))


class TestSameAsDirectly:
    def test_agents_in_a_line_remember_their_turns(self, kit, compare):
        def build(effects):
            editor = kit.agent(name="editor")
            return line(kit.agent([noting(effects)]), editor, output_from=[editor])

        script = [["Noting.", note("x")], "Draft.", "One.", "Draft 2.", "Two."]
        assert compare(kit, build, ["a", "b"], script) == (["One.", "Two."], ["x"])

    @pytest.mark.parametrize("approve", [True, False])
    def test_an_approval_in_the_second_agent(self, kit, compare, approve):
        def build(effects):
            return line(kit.agent([noting(effects)]), kit.agent(approved=[noting(effects)], name="clerk"))

        script = [note("x"), "Over.", note("y"), "Done.", "Again.", "Yes."]
        assert compare(kit, build, ["a", "b"], script, approve)[1] == ["x", "y"][: 1 + approve]

    def test_executors_keep_their_own_state_and_the_shared_one(self, kit, compare):
        answers, _ = compare(kit, lambda _: line(Counting("count"), telling), ["a", "b"], [])
        assert answers == ["1:a 2027 a", "2:b 2027 a+b"]

    def test_a_workflow_inside_another(self, kit, compare):
        def build(effects):
            inner = line(kit.agent(approved=[noting(effects)]))
            return line(af.WorkflowExecutor(inner, "inner", allow_direct_output=True, propagate_request=True))

        assert compare(kit, build, ["a", "b"], [note("x"), "One.", "Two."]) == (["One.", "Two."], ["x"])

    def test_middleware_that_redacts(self, kit, compare):
        assert compare(kit, lambda _: line(kit.redacting_agent()), ["a"], ["A secret."])[0] == ["A ***."]


def test_conversations_share_nothing_and_forks_follow_their_own_state(served):
    chain = served(line(Counting("count"), telling).as_agent())
    first = chain.say("a")
    with ThreadPoolExecutor() as pool:
        forks = list(pool.map(lambda text: text_of(Chain(chain.server, first).say(text)), "bc"))
    assert forks == ["2:b 2027 a+b", "2:c 2027 a+c"]
    assert text_of(Chain(chain.server).say("d")) == "1:d 2027 d"


def test_a_request_is_a_typed_question_that_another_replica_takes_up(replicas):
    seen = []

    @af.executor
    async def noted(order: Order, ctx: af.WorkflowContext[Order, str]) -> None:
        seen.append(order.item)
        await ctx.yield_output("Noted.")
        await ctx.send_message(order)

    fleet = replicas(lambda: line(Counting("count"), noted, Asking("sizes"), telling))
    with fleet.one() as server:
        paused = Chain(server).say("tea")
    asked = json.loads(questions(paused)["sizes"]["arguments"])
    assert (asked["question"], asked["schema"]["type"]) == ('{"item":"1:tea","day":"2027-01-01"}', "array")
    with fleet.one() as server:
        assert answer(server, paused, sizes='["x"]').status_code == 400
        done = answer(server, paused, sizes="[1, 2]").json()
        Chain(server, done).say("cup")
    assert (text_of(paused), text_of(done), seen) == ("Noted.", "1:teax3 2027 tea", ["1:tea", "2:cup"])


def across_a_handover(fleet, effects):
    with fleet.one() as server:
        id = Chain(server).say("go", background=True)["id"]
        eventually(lambda: "slow" in effects, 30)
    with fleet.one() as server:
        return finished(server, id)


def test_only_the_call_in_flight_runs_again(kit, sim, replicas):
    effects = []

    @af.executor
    async def start(text: str, ctx: af.WorkflowContext[str]) -> None:
        effects.append("start")
        await ctx.send_message(text)

    @af.executor
    async def quick(text: str, ctx: af.WorkflowContext[None, str]) -> None:
        effects.append("quick")
        await ctx.yield_output("Quick.")

    def build():
        return (
            af.WorkflowBuilder(start_executor=start)
            .add_fan_out_edges(start, [quick, kit.agent([noting(effects)])])
            .build()
        )

    sim.say(*([each, Usage(10, 1)] for each in (note("x"), note("slow"), "Done.")))
    response = across_a_handover(replicas(build), effects)
    assert Counter(effects) == {"start": 1, "quick": 1, "x": 1, "slow": 2}
    assert [run["output"] for run in items(response, "mcp_call")] == ["noted x", "noted slow"]
    assert (text_of(response), response["usage"]["total_tokens"]) == ("Quick.Done.", 33)


@pytest.mark.parametrize("is_built_per_call", [False, True])
def test_an_agent_that_is_a_tool_goes_on_from_its_own_last_call(is_built_per_call, kit, sim, replicas):
    async def clerk(task: str) -> str:
        """Delegates."""
        return (await kit.agent([noting(effects)]).run(task)).text

    def build():
        return kit.agent(
            [clerk if is_built_per_call else kit.agent([noting(effects)], name="clerk").as_tool()]
        )

    effects, script = [], (ToolCall("clerk", {"task": "t"}), note("x"), note("slow"), "Inner.", "Outer.")
    sim.say(*([each, Usage(10, 1)] for each in script))
    response = across_a_handover(replicas(build), effects)
    assert (effects, [run["output"] for run in items(response, "mcp_call")]) == (
        ["x", "slow", "slow"],
        ["Inner."],
    )
    assert (text_of(response), response["usage"]["total_tokens"]) == ("Outer.", 55)


def test_a_tool_is_remembered_when_the_model_then_fails(kit, sim, served):
    chain = served(line(kit.agent([noting(effects := [])])))
    link = {"conversation": chain.server.post("/conversations").json()["id"], "instructions": "Be brief."}
    sim.say(note("x"), GatewayError("Busy.", status=429), "Yes.")
    assert chain.post("go", **link).json()["error"]["code"] == "rate_limit_exceeded"
    chain.post("well?", **link)
    assert (transcript(sim.asked[2]), effects) == (["go", "note()", "noted x", "well?"], ["x"])
    assert prompt_of(sim.asked[2])[0].count("Be brief.") == 1


def test_a_checkpoint_has_the_executors_states_under_the_key_that_we_read():
    storage, workflow = LatestCheckpoint(), line(Counting("count"), telling)

    async def run():
        await workflow.run([af.Message("user", ["a"])], checkpoint_storage=storage)

    asyncio.run(run())
    assert storage.latest.state[_EXECUTOR_STATES]["count"] == {"turns": 1}


@pytest.mark.parametrize("is_inner", [False, True])
def test_state_outlasts_a_deploy_that_changes_the_graph(is_inner, replicas):
    def build(last):
        workflow = line(Counting("count"), last)
        return (
            line(af.WorkflowExecutor(workflow, "inner", allow_direct_output=True)) if is_inner else workflow
        )

    with replicas(lambda: build(telling)).one() as server:
        first = Chain(server).say("a")

    @af.executor
    async def shouting(order: Order, ctx: af.WorkflowContext[None, str]) -> None:
        await ctx.yield_output(order.item.upper())

    with replicas(lambda: build(shouting)).one() as server:
        assert text_of(Chain(server, first).say("b")) == "2:B"


def test_each_turn_stores_the_same_amount(kit, sim, replicas):
    sim.say(*(f"Answer {number}." for number in range(8)))
    with replicas(lambda: line(kit.agent())).one() as server:
        chain = Chain(server)
        for number in range(8):
            chain.say(f"Turn {number}.")
        sizes = [size for (size,) in rows(server, "SELECT length(change) FROM gw_states ORDER BY number")]
    assert len(sizes) == 8 and sizes[-1] < 1.2 * sizes[1]


def test_a_workflow_that_cannot_be_copied_must_be_built_for_each_turn(app, served):
    class Logging(Counting):
        def __init__(self, log):
            super().__init__("count")
            self.log = log

    with pytest.raises(TypeError, match="executor 'count' holds a list in `log`"):
        app.agent("shared")(line(Logging([]), telling))
    shared = line(Logging([]), telling)

    async def agent(ctx):
        is_shared = await ctx.input_text() == "shared"
        async for part in relay(shared if is_shared else line(Logging([]), telling), ctx):
            yield part

    chain = served(agent)
    assert [text_of(chain.say(text)) for text in "ab"] == ["1:a 2027 a", "2:b 2027 a+b"]
    assert [Chain(chain.server).say("shared")["status"] for _ in range(2)] == ["completed", "failed"]


def test_the_agents_inside_a_class_of_the_users_own_go_on_from_their_last_calls(kit, sim, replicas):
    class Manager(af.BaseAgent):
        def __init__(self, clerk):
            super().__init__(name="manager")
            self.clerk = clerk

        async def run(self, messages, *, session):
            return await self.clerk.run(messages)

    effects = []
    sim.say(*([each, Usage(10, 1)] for each in (note("x"), note("slow"), "Done.")))
    response = across_a_handover(replicas(lambda: Manager(kit.agent([noting(effects)]))), effects)
    assert (effects, text_of(response), response["usage"]["total_tokens"]) == (
        ["x", "slow", "slow"],
        "Done.",
        33,
    )


def test_a_history_that_is_saved_at_each_call_is_whole_after_a_handover(kit, sim, replicas):
    effects = []
    sim.say(note("x"), note("slow"), "Done.", "Yes.")
    fleet = replicas(lambda: kit.agent([noting(effects)], require_per_service_call_history_persistence=True))
    response = across_a_handover(fleet, effects)
    with fleet.one() as server:
        Chain(server, response).say("sure?")
    assert transcript(sim.asked[3]) == ["go", "note()", "noted x", "note()", "noted slow", "Done.", "sure?"]
