"""Some model servers number each answer's calls from 0, so parallel agents make calls with the same id."""

import asyncio
import json

import pytest

from gateway import ToolCall
from tests.backends.adapters.capped.kits import KITS, AdkKit, approvals, items, transcript


@pytest.fixture(params=KITS)
def kit(request, sim):
    return request.param(sim.url)


def in_parallel(kit, agents):
    if isinstance(kit, AdkKit):
        from google.adk.agents import ParallelAgent

        return ParallelAgent(name="both", sub_agents=agents)
    import agent_framework as af

    @af.executor
    async def start(messages: list[af.Message], ctx: af.WorkflowContext[list[af.Message]]) -> None:
        await ctx.send_message(messages)

    return af.WorkflowBuilder(start_executor=start).add_fan_out_edges(start, agents).build()


def buying(*names):
    return [ToolCall("buy", {"item": name}, "call_0") for name in names]


def bought(response):
    return sorted(
        (json.loads(run["arguments"])["item"], run["output"]) for run in items(response, "mcp_call")
    )


def test_each_agents_run_is_listed_with_its_own_result(kit, sim, served):
    both = asyncio.Barrier(2)

    async def buy(item: str) -> str:
        """Buys."""
        await both.wait()
        return f"A secret {item}."

    agents = [kit.agent([buy], name=name) for name in "ab"]
    if isinstance(kit, AdkKit):  # its run is then known only from a later event
        agents[0].after_tool_callback = lambda **_: None
    sim.say(*buying("tea", "jam"), "Done.", "Done.")
    response = served(in_parallel(kit, agents)).say("go")
    assert bought(response) == [("jam", "A secret jam."), ("tea", "A secret tea.")]


@pytest.mark.parametrize("approves_both", [True, False])
def test_each_decision_stays_with_its_call(approves_both, kit, sim, served):
    async def buy(item: str) -> str:
        """Buys."""
        return f"Bought {item}."

    sim.say(*buying("tea", "jam"), "Done.", "Done.")
    chain = served(in_parallel(kit, [kit.agent(approved=[buy], name=name) for name in "ab"]))
    asked = items(paused := chain.say("go"), "mcp_approval_request")
    first, second = approvals(paused)
    ended = chain.say(
        [first, second if approves_both else second | {"approve": False, "reason": "Too dear."}]
    )
    assert {run["approval_request_id"]: json.loads(run["arguments"]) for run in items(ended, "mcp_call")} == {
        request["id"]: json.loads(request["arguments"]) for request in asked[: 1 + approves_both]
    }
    told = [said for turn in sim.asked[2:] for said in transcript(turn) if "Too dear." in said]
    assert ["Bought" in said for said in told] == [False] * (not approves_both)
