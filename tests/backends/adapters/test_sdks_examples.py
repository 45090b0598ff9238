"""The support examples of pydantic-ai and the OpenAI Agents SDK as real processes, killed twice."""

import pytest

from gateway import Delay, ToolCall
from tests.background import ended
from tests.durable.support import text_of
from tests.support import ROOT, eventually


@pytest.mark.slow
@pytest.mark.parametrize("file", ["pydantic_ai_agent.py", "openai_agent.py"])
def test_the_cart_and_the_question_outlive_crashes_and_the_refund_is_made_once(
    file, spawn, store_url, gateway_simulator
):
    sim = gateway_simulator
    env = {"OPENAI_BASE_URL": f"{sim.url}/v1", "OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1"}

    def start():
        return spawn(ROOT / "examples/support" / file, "--store", store_url, "--lease", 2, env=env)

    def refund(amount):
        return ToolCall("refund", {"order": "A1", "amount": amount})

    first = start()
    link = {"model": "support", "conversation": first.post("/conversations").json()["id"]}
    sim.say(ToolCall("add_to_cart", {"product": "tea"}), "Added.")
    assert text_of(first.post("/responses", input="Tea, please.", **link).json()) == "Added."
    sim.say(ToolCall("add_to_cart", {"product": "cup"}), refund(4), refund(80))
    request = first.post("/responses", input="A cup, and two refunds.", **link).json()["output"][-1]
    assert (request["type"], request["name"]) == ("mcp_approval_request", "refund")
    first.kill()

    second = start()
    sim.say(Delay(600_000), "Never said.", "Refunded.", "Tea and a cup.")
    approval = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": True}
    id = second.post("/responses", input=[approval], background=True, **link).json()["id"]
    eventually(lambda: len(sim.asked) == 6, 30)
    second.kill()

    third = start()
    response = ended(third, id, 30)
    assert ([item["type"] for item in response["output"]], text_of(response)) == (
        ["mcp_call", "message"],
        "Refunded.",
    )
    third.post("/responses", input="What is in my cart?", **link)
    assert "['tea', 'cup']" in sim.asked[-1].instructions
    assert [server.log.count("Refunding") for server in (first, second, third)] == [1, 1, 0]
    assert "Refunding 80 of order A1" in second.log
