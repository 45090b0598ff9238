"""The two durable examples as real processes, killed at the worst time."""

import runpy

import pytest

from gateway import ToolCall
from tests.background import ended
from tests.durable.support import text_of
from tests.support import ROOT, eventually, iter_events

SECRET = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0"


@pytest.mark.parametrize(
    ("file", "cart"),
    [
        ("native_agent.py", '["tea","cup"]'),
        pytest.param("langgraph_agent.py", "tea, cup", marks=pytest.mark.slow),
    ],
)
def test_the_support_agent_keeps_its_cart_and_its_question_across_a_crash(
    file, cart, spawn, store_url, gateway_simulator
):
    url = f"{gateway_simulator.url}/v1"
    env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "LANGSMITH_TRACING": "false"}

    def start():
        return spawn(ROOT / "examples/support" / file, "--store", store_url, env=env)

    first = start()
    link = {"model": "support", "conversation": first.openai.conversations.create().id}
    gateway_simulator.say(ToolCall("add_to_cart", {"product": "tea"}), "Added.")
    assert first.openai.responses.create(input="Tea, please.", **link).output_text == "Added."
    gateway_simulator.say(ToolCall("refund", {"order": "A1", "amount": 80}))
    request = first.openai.responses.create(input="Refund my kettle.", **link).output[-1]
    assert (request.type, request.name) == ("mcp_approval_request", "refund")
    first.kill()

    second = start()
    gateway_simulator.say("Refunded.", ToolCall("add_to_cart", {"product": "cup"}), "Added.")
    approval = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": True}
    assert second.openai.responses.create(input=[approval], **link).output_text == "Refunded."
    assert second.openai.responses.create(input="A cup.", **link).output[0].output == cart
    assert (first.log.count("Refunding"), second.log.count("Refunding 80 of order A1")) == (0, 1)


@pytest.mark.slow
def test_the_research_agent_repeats_only_the_search_in_flight(spawn, serve, store_url, monkeypatch, capfd):
    monkeypatch.setenv("GATEWAY_WEBHOOK_SECRET", SECRET)
    example = ROOT / "examples/research.py"
    receiver = serve(runpy.run_path(str(example))["receiver"])
    flags = [
        "--store",
        store_url,
        "--lease",
        1,
        "--fast",
        "--webhook",
        receiver.url,
        "--webhook-secret",
        SECRET,
    ]
    first = spawn(example, *flags)
    body = {"model": "research", "input": "tea", "background": True, "stream": True}
    with first.http.stream("POST", "/responses", json=body) as stream:
        id = next(events := iter_events(stream))["response"]["id"]
        next(event for event in events if "Searched papers." in str(event))
    first.kill()

    second = spawn(example, *flags)
    assert text_of(ended(second, id))
    assert [line for line in second.log.splitlines() if "Searching" in line] == ["Searching filings"]
    eventually(lambda: f"The report {id} is ready." in capfd.readouterr().out)
