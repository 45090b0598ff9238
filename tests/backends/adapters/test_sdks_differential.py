"""Each shape of agent, run directly and through the gateway: the same answers, effects, prompts and usage."""

import json
from contextlib import ExitStack

import agents
import pydantic_ai
import pytest
from pydantic_ai.capabilities import HandleDeferredToolCalls

from gateway import Delay, Message, Reasoning, ToolCall, Usage
from tests.backends.adapters.sdk_shapes import SHAPES, Kit
from tests.background import ended
from tests.durable.support import Replicas, text_of
from tests.support import eventually

QUICK = ("pydantic_approvals", "openai_handoffs")


@pytest.fixture(autouse=True)
def no_tracing():
    agents.set_trace_processors([])


def with_usage(answers):
    return [[*(answer if isinstance(answer, list) else [answer]), Usage(10, 1)] for answer in answers]


def prompt(turn):
    def plain(item):
        if isinstance(item, ToolCall):
            return item.name, json.loads(item.arguments)
        if isinstance(item, Reasoning):
            return item.text, item.signature
        return item.role if isinstance(item, Message) else "result", item.text, len(item.content)

    return turn.instructions, [tool.name for tool in turn.tools], [plain(item) for item in turn.input]


def as_text(output):
    return output if isinstance(output, str) else output.model_dump_json()


async def directly_in_pydantic_ai(shape, sim):
    def decide(run, asked):
        approvals = {call.tool_call_id: shape.approve.get(call.args, True) for call in asked.approvals}
        return asked.build_results(approvals=approvals)

    history = []
    for number, answers in enumerate(shape.turns):
        sim.say(*with_usage(answers))
        capabilities = [HandleDeferredToolCalls(decide, id="supervisor")]
        result = await shape.agent.run(f"Turn {number}.", message_history=history, capabilities=capabilities)
        history = result.all_messages()
        yield as_text(result.output), result.usage.total_tokens


async def directly_in_the_agents_sdk(shape, sim):
    agent, history = shape.agent, []
    for number, answers in enumerate(shape.turns):
        sim.say(*with_usage(answers))
        result = await agents.Runner.run(agent, [*history, {"role": "user", "content": f"Turn {number}."}])
        while result.interruptions:
            state = result.to_state()
            for item in result.interruptions:
                (state.approve if shape.approve.get(item.arguments, True) else state.reject)(item)
            result = await agents.Runner.run(agent, state)
        agent, history = result.last_agent, result.to_input_list()
        yield as_text(result.final_output), result.context_wrapper.usage.total_tokens


def through_the_gateway(shape, sim, store, hand_over):
    """With `hand_over`, the replica stops in the middle of each turn's last model call."""
    replicas = Replicas(store, lambda app: app.agent("a", resumable=True)(shape.agent))
    with ExitStack() as serving:
        server = serving.enter_context(replicas.one())
        link = {"model": "a", "conversation": server.post("/conversations").json()["id"], "background": True}
        for number, answers in enumerate(shape.turns):
            *earlier, last = with_usage(answers)
            sim.say(*earlier, *[["A stump", Delay(600_000)]] * hand_over, last)
            cut_at = len(sim.asked) + len(answers) if hand_over else None
            input, responses = f"Turn {number}.", []
            while input:
                id = server.post("/responses", input=input, **link).json()["id"]
                eventually(lambda: len(sim.asked) == cut_at or has_ended(server, id), 30)  # noqa: B023
                if len(sim.asked) == cut_at:
                    serving.close()
                    sim.asked.pop()
                    server, cut_at = serving.enter_context(replicas.one()), None
                responses.append(response := ended(server, id, 30))
                assert response["status"] == "completed", response["error"]
                assert len(responses) <= len(answers), "it asks again and again"
                input = [
                    {
                        "type": "mcp_approval_response",
                        "approval_request_id": item["id"],
                        "approve": shape.approve.get(item["arguments"], True),
                    }
                    for item in response["output"]
                    if item["type"] == "mcp_approval_request"
                ]
            items = [item for response in responses for item in response["output"]]
            shown = [(item.get("name"), item.get("arguments"), text_of({"output": [item]})) for item in items]
            assert "secret" not in str(shown) and "stump" not in str(shown)
            texts = [text for item, (*_, text) in zip(items, shown, strict=True) if item["type"] == "message"]
            assert len(texts) == len(set(texts))
            runs = [item for item in items if item["type"] == "mcp_call" and item["name"] == "pay"]
            assert len(runs) <= str(answers).count("name='pay'")
            yield texts[-1], sum(response["usage"]["total_tokens"] for response in responses)


def has_ended(server, id):
    return server.http.get(f"/responses/{id}").json()["status"] not in ("queued", "in_progress")


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in SHAPES]
)
async def test_an_agent_does_the_same_through_the_gateway(name, gateway_simulator, tmp_path):
    sim = gateway_simulator
    sim.say()
    kit = Kit(sim)
    shape = SHAPES[name](kit)

    def observed(answers):
        seen = answers, sorted(kit.effects), [prompt(turn) for turn in sim.asked]
        kit.effects.clear()
        sim.asked.clear()
        return seen

    directly = (
        directly_in_pydantic_ai if isinstance(shape.agent, pydantic_ai.Agent) else directly_in_the_agents_sdk
    )
    expected = observed([answer async for answer in directly(shape, sim)])
    for hand_over in (False, True):
        store = f"sqlite:///{tmp_path}/{hand_over}.db"
        answers, effects, prompts = observed(list(through_the_gateway(shape, sim, store, hand_over)))
        assert answers == expected[0]
        assert effects == expected[1]
        assert prompts == expected[2]
