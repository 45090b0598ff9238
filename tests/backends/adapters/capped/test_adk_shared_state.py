"""ADK's `user:` and `app:` state outlasts a conversation."""

import asyncio

import pytest

pytest.importorskip("google.adk")

from gateway import ToolCall, relay
from tests.backends.adapters.capped.kits import AdkKit, Chain, approvals, finished, items
from tests.durable.support import Replicas
from tests.support import eventually

COUNT = ToolCall("count", {})


def count(tool_context) -> str:
    """Counts."""
    keys = "here", "user:visits", "app:visits"
    for key in keys:
        tool_context.state[key] = tool_context.state.get(key, 0) + 1
    return " ".join(str(tool_context.state[key]) for key in keys)


def counted(response):
    return items(response, "mcp_call")[-1]["output"]


def test_keys_stay_with_their_tenant_their_agent_and_their_user(sim, store_url):
    agent = AdkKit(sim.url).agent([count])

    async def by_header(ctx):
        async for part in relay(agent, ctx, user_id=ctx.headers["x-user"]):
            yield part

    def declare(app):
        app.agent("a")(by_header)
        app.agent("b")(by_header)

    def visit(tenant, user="u", model="a"):
        sim.say(COUNT, "Done.")
        with fleet.one() as server:
            headers = {"authorization": f"Bearer {tenant}", "x-user": user}
            return counted(server.post("/responses", headers, model=model, input="hi").json())

    fleet = Replicas(store_url, declare, tenant_of=lambda request: request.headers["authorization"][7:])
    assert [visit("one"), visit("one"), visit("two")] == ["1 1 1", "1 2 2", "1 1 1"]
    assert [visit("one", user="other"), visit("one", model="b")] == ["1 1 3", "1 1 1"]


def test_a_paused_turn_sees_and_keeps_what_other_conversations_wrote(sim, served):
    def confirmed(tool_context) -> str:
        """Counts, once approved."""
        return count(tool_context)

    first = served(AdkKit(sim.url).agent([count], approved=[confirmed]))
    sim.say(COUNT, ToolCall("confirmed", {}), COUNT, "Done.", "Done.")
    paused = first.say("hi")
    assert counted(Chain(first.server).say("hi")) == "1 2 2"
    assert counted(first.say(approvals(paused))) == "2 3 3"


def test_a_replay_counts_once(sim, replicas):
    stalled = []

    async def slow() -> str:
        """Waits."""
        stalled.append(True)
        await asyncio.sleep(600 if len(stalled) == 1 else 0)
        return "Waited."

    def greet(callback_context):
        count(callback_context)

    fleet = replicas(lambda: AdkKit(sim.url).agent([count, slow], before_agent_callback=greet))
    sim.say(COUNT, ToolCall("slow", {}), "Done.", COUNT, "Done.")
    with fleet.one() as server:
        id = Chain(server).say("hi", background=True)["id"]
        eventually(lambda: stalled, 30)
    with fleet.one() as server:
        assert finished(server, id)["status"] == "completed"
        assert counted(Chain(server).say("hi")) == "2 4 4"


def test_deleting_the_tenants_responses_erases_the_keys(sim, served):
    chain = served(AdkKit(sim.url).agent([count]))
    sim.say(COUNT, "Done.", COUNT, "Done.")
    chain.server.http.delete(f"/responses/{chain.say('hi')['id']}").raise_for_status()
    assert counted(Chain(chain.server).say("hi")) == "1 1 1"
