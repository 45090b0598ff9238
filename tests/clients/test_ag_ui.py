"""AG-UI's own client, which checks the order of the events and warns of fields that it does not know."""

import json
from pathlib import Path

from gateway import ToolCall
from tests.browser_agents import make_app
from tests.isolation import isolated
from tests.support import eventually

HERE = Path(__file__).parent


def open_thread(js, server, model):
    js(f"void (globalThis.agent = new HttpAgent({{url: '{server.url}/ag-ui/{model}', threadId: 't1'}}))")


def say(js, text):
    js(f"agent.addMessage({{id: crypto.randomUUID(), role: 'user', content: '{text}'}})")


def run(js, **parameters):
    """Its events."""
    code = f"agent.runAgent({json.dumps(parameters)}, {{onEvent: ({{event}}) => void events.push(event)}})"
    events = js(f"globalThis.events = []; {code}.then(() => events)")
    assert js("warnings") == []
    return events


def resolve(js, payload):
    [interrupt] = js("agent.pendingInterrupts")
    return run(js, resume=[{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}])


def assert_a_reload_shows_the_same(js, server, model):
    seen = "[agent.messages, agent.state, agent.pendingInterrupts]"
    before = js(seen)
    open_thread(js, server, model)
    run(js)
    after = js(seen)
    for message in before[0] + after[0]:
        if message["role"] == "tool":  # the page chose the ids of its own
            del message["id"]
    assert after == before


@isolated(HERE)
def test_the_support_example_is_approved_after_a_crash(js, start_support, gateway_simulator):
    open_thread(js, first := start_support(), "support")
    gateway_simulator.say(ToolCall("add_to_cart", {"product": "tea"}), "Added.")
    say(js, "Tea, please.")
    run(js)
    assert js("agent.state") == {}  # the example keeps its cart to itself
    gateway_simulator.say(ToolCall("refund", {"order": "A1", "amount": 80}))
    say(js, "Refund my kettle.")
    [interrupt] = run(js)[-1]["outcome"]["interrupts"]
    assert js("agent.messages.at(-1).toolCalls[0].id") == interrupt["toolCallId"]
    first.kill()

    assert_a_reload_shows_the_same(js, second := start_support(), "support")
    gateway_simulator.say("Refunded.", ToolCall("refund", {"order": "A2", "amount": 90}), "As you wish.")
    events = resolve(js, {"approved": True})
    assert [event["type"] for event in events if "TOOL" in event["type"]] == ["TOOL_CALL_RESULT"]
    assert [message["content"] for message in js("agent.messages.slice(-2)")] == ["Refunded 80.", "Refunded."]
    say(js, "And the other.")
    run(js)
    resolve(js, {"approved": False, "reason": "Too much."})
    assert js("agent.messages.at(-2).content") == "The user declined this call. Too much."
    assert (first.log.count("Refunding"), second.log.count("Refunding")) == (0, 1)
    assert_a_reload_shows_the_same(js, second, "support")


@isolated(HERE)
def test_every_kind_of_output_arrives_and_a_reload_shows_the_same(js, serve):
    open_thread(js, server := serve(make_app(store="memory")), "everything")
    say(js, "Hi")
    events = run(js)
    assert [event["stepName"] for event in events if "STEP" in event["type"]] == ["thinking"] * 2
    assert events[-1]["outcome"]["interrupts"][0]["responseSchema"] == {"type": "integer"}
    assert resolve(js, "many")[-1]["code"] == "invalid_answer"
    [call] = resolve(js, 2)[-1]["outcome"]["pendingToolCallIds"]
    js(f"agent.addMessage({{id: 'result', role: 'tool', toolCallId: '{call}', content: 'Paris'}})")
    run(js)
    assert [message.get("activityType", message["role"]) for message in js("agent.messages")] == [
        *("user", "reasoning", "assistant", "tool", "assistant", "tool", "assistant", "source", "file"),
        *("assistant", "tool", "assistant"),
    ]
    assert js("[agent.messages.at(-1).content, agent.state]") == ["The page said Paris.", {"cups": 2}]
    assert_a_reload_shows_the_same(js, server, "everything")


@isolated(HERE)
def test_text_that_a_crash_abandoned_is_taken_back(js, start_replica, tmp_path):
    def answer():
        return js("agent.messages.slice(1).map((message) => message.content).join('')")

    open_thread(js, first := start_replica(), "slow")
    say(js, "vary")
    js("void agent.runAgent().catch(() => {})")
    eventually(lambda: "Half" in answer())
    open_thread(js, second := start_replica(), "slow")
    js("void (globalThis.running = agent.runAgent())")
    eventually(lambda: "Half" in answer())
    first.kill()
    (tmp_path / "go").touch()
    js("running")
    assert answer() == f"First. Half {second.process.pid} and whole."
    assert_a_reload_shows_the_same(js, second, "slow")
