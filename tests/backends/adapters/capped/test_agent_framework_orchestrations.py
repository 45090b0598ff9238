"""The workflows that Agent Framework's own builders make."""

# ruff: noqa: F811 (the fixture is imported)

import asyncio

import pytest

pytest.importorskip("agent_framework_orchestrations")

import agent_framework as af
from agent_framework_orchestrations import (
    ConcurrentBuilder,
    GroupChatBuilder,
    HandoffBuilder,
    SequentialBuilder,
)

from gateway import ToolCall
from tests.backends.adapters.capped.kits import Chain, approvals, prompt_of, transcript
from tests.backends.adapters.capped.test_agent_framework_workflows import kit, note, noting  # noqa: F401
from tests.durable.support import text_of


def test_a_sequence(kit, compare):
    def build(effects):
        return SequentialBuilder(
            participants=[kit.agent(approved=[noting(effects)]), kit.agent(name="b")]
        ).build()

    assert compare(kit, build, ["a", "b"], [note("x"), "1", "2", "3", "4"]) == (["2", "4"], ["x"])


def test_a_group_chat(kit, compare):
    def build(effects):
        return GroupChatBuilder(
            participants=[kit.agent([noting(effects)]), kit.agent(name="b")],
            selection_func=lambda state: ["shop", "b"][state.current_round % 2],
            max_rounds=2,
        ).build()

    assert compare(kit, build, ["a"], [note("x"), "1", "2"])[1] == ["x"]


def test_agents_side_by_side_each_keep_their_history(kit, sim, served):
    sim.say(*["Yes."] * 4)
    chain = served(ConcurrentBuilder(participants=[kit.agent(), kit.agent(name="b")]).build())
    assert [text_of(chain.say(text)) for text in "ab"] == ["Yes.Yes."] * 2
    assert [transcript(turn) for turn in sim.asked[2:]] == [["a", "Yes.", "b"]] * 2


@pytest.mark.parametrize("has_provider", [False, True])
def test_a_handoff_lasts_into_the_next_turn_on_another_replica(has_provider, kit, sim, replicas):
    def build(effects):
        options = {"require_per_service_call_history_persistence": True}
        options["context_providers"] = [af.InMemoryHistoryProvider()] if has_provider else None
        front, clerk = kit.agent(**options), kit.agent(approved=[noting(effects)], name="clerk", **options)
        return HandoffBuilder(participants=[front, clerk]).with_start_agent(front).build()

    async def directly(workflow):
        [request] = (await workflow.run([af.Message("user", ["a"])])).get_request_info_events()
        result = await workflow.run(responses={request.request_id: [af.Message("user", ["b"])]})
        [request] = result.get_request_info_events()
        await workflow.run(responses={request.request_id: request.data.to_function_approval_response(True)})

    script, effects = [ToolCall("handoff_to_clerk", {}), "Hello.", note("x"), "Noted."], []
    sim.say(*script, *script)
    asyncio.run(directly(build([])))
    fleet = replicas(lambda: build(effects))
    with fleet.one() as server:
        first = Chain(server).say("a")
    with fleet.one() as server:
        chain = Chain(server, first)
        second = chain.say(approvals(chain.say("b")))
    assert ([item["type"] for item in first["output"]], text_of(first)) == (["message"], "Hello.")
    assert (text_of(second), effects) == ("Noted.", ["x"])
    assert [prompt_of(turn) for turn in sim.asked[4:]] == [prompt_of(turn) for turn in sim.asked[:4]]
