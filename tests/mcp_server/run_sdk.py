"""Runs the support example for the official client, and kills its replica while the approval is open.

The test starts this in a network namespace, with the client's mode and a folder. It prints what it saw.
"""

import asyncio
import json
import sys
from contextlib import ExitStack

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from gateway import ToolCall
from gateway.testing.sdk import simulated
from tests.support import ROOT, Process


class Balancer(httpx2.AsyncHTTPTransport):
    """Sends each request to the first replica that is alive."""

    def __init__(self, replicas):
        super().__init__()
        self.replicas = replicas

    async def handle_async_request(self, request):
        alive = next(replica for replica in self.replicas if replica.process.poll() is None)
        request.url = request.url.copy_with(port=httpx2.URL(alive.url).port)
        return await super().handle_async_request(request)


async def talk(mode, replicas, model):
    seen = {"asked": [], "answers": []}

    async def approve(context, params):
        seen["asked"].append(params.message)
        replicas[0].kill()
        return ElicitResult(action="accept", content={"approve": True})

    async with httpx2.AsyncClient(transport=Balancer(replicas), timeout=60) as http:
        transport = streamable_http_client(f"{replicas[0].url}/mcp", http_client=http)
        async with Client(transport, mode=mode, elicitation_callback=approve) as client:
            seen["version"] = client.protocol_version
            seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
            for text, script in [
                ("Tea, please.", [ToolCall("add_to_cart", {"product": "tea"}), "Added."]),
                ("Refund my kettle.", [ToolCall("refund", {"order": "A1", "amount": 80}), "Refunded."]),
                ("What have I got?", ["Tea."]),
            ]:
                model.say(*script)
                result = await client.call_tool("support", {"input": text, "conversation": "shopping"})
                seen["answers"].append([result.is_error, *(part.text for part in result.content)])
    seen["refunds"] = [replica.log.count("Refunding 80 of order A1") for replica in replicas]
    seen["last_prompt"] = repr(model.asked[-1])
    return seen


mode, folder = sys.argv[1:]
with ExitStack() as stack:
    model = stack.enter_context(simulated())
    env = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "none"}
    arguments = (ROOT / "examples/support/native_agent.py", "--store", f"sqlite:///{folder}/store.db")
    replicas = []
    for _ in range(2):
        replicas.append(Process(*arguments, cwd=folder, env=env))
        stack.callback(replicas[-1].kill)
    print(json.dumps(asyncio.run(asyncio.wait_for(talk(mode, replicas, model), 80))))
