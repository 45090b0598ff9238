"""The official clients. They run the support example, whose replica is killed while its approval is open."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from gateway import ToolCall
from tests.isolation import isolated
from tests.manual import DEFAULT_URL, blocks
from tests.support import ROOT

HERE = Path(__file__).parent
QUESTION = 'Run refund with {"order":"A1","amount":80}?'
INPUTS = ["Tea, please.", "Refund my kettle.", "What have I got?"]
ANSWERS = ["Added.", "Refunded.", "Tea."]


@pytest.fixture
def replicas(spawn, gateway_simulator):
    tea, refund = (
        ToolCall("add_to_cart", {"product": "tea"}),
        ToolCall("refund", {"order": "A1", "amount": 80}),
    )
    gateway_simulator.say(tea, ANSWERS[0], refund, *ANSWERS[1:])
    env = {"OPENAI_BASE_URL": f"{gateway_simulator.url}/v1", "OPENAI_API_KEY": "none"}
    return [spawn(ROOT / "examples/support/native_agent.py", env=env) for _ in range(2)]


def check_work(replicas, model):
    assert [replica.log.count("Refunding 80 of order A1") for replica in replicas] == [0, 1]
    assert "The cart holds ['tea']" in repr(model.asked[-1])


@isolated()
@pytest.mark.parametrize("mode, version", [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_python_client_approves_a_refund_after_a_crash(mode, version, replicas, gateway_simulator):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.types import ElicitResult

    asked = []

    async def approve(context, params):
        asked.append(params.message)
        replicas[0].kill()
        return ElicitResult(action="accept", content={"approve": True})

    class Balancer(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            request.url = request.url.copy_with(port=httpx2.URL(replicas[len(asked)].url).port)
            return await super().handle_async_request(request)

    async def talk():
        async with httpx2.AsyncClient(transport=Balancer(), timeout=60) as http:
            transport = streamable_http_client(f"{replicas[0].url}/mcp", http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=approve) as client:
                assert client.protocol_version == version
                assert [tool.name for tool in (await client.list_tools()).tools] == ["support"]
                return [await client.call_tool("support", {"input": i, "conversation": "c"}) for i in INPUTS]

    results = asyncio.run(talk())
    assert [part.text for result in results for part in result.content] == ANSWERS
    assert asked == [QUESTION] and not any(result.is_error for result in results)
    check_work(replicas, gateway_simulator)


@isolated(HERE)
def test_the_javascript_client_approves_a_refund_after_a_crash(replicas, gateway_simulator):
    command = ["node", HERE / "client.js", *(replica.url for replica in replicas), *INPUTS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
        assert json.loads(node.stdout.readline()) == QUESTION
        replicas[0].kill()
        answers, _ = node.communicate("approve\n")
    assert json.loads(answers) == ANSWERS
    check_work(replicas, gateway_simulator)


@isolated()
def test_the_guides_example_prints_what_the_guide_shows(spawn, tmp_path):
    guide = ROOT / "docs/mcp.md"
    (tmp_path / "shop.py").write_text(blocks(guide, "python")[0])
    program = blocks(guide, "py")[0].replace(DEFAULT_URL, spawn("shop.py").url)
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == blocks(guide, "text")[0]
