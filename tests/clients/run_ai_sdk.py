"""Serves a gateway, and runs the AI SDK against it. The test starts this in a network namespace."""

import subprocess
from pathlib import Path

from gateway import GatewayError, ToolCall, ToolResult
from gateway.testing import running
from tests.agents import make_app

app = make_app()


@app.agent("refuser")
async def refuser(ctx):
    raise GatewayError("No such order.", status=404)


@app.agent("tool-user")
async def tool_user(ctx):
    *_, last = await ctx.input_items()
    return f"It was {last.text}." if isinstance(last, ToolResult) else ToolCall("lookup", {})


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with running(app) as url:
    subprocess.run(["node", Path(__file__).with_name("ai_sdk.js"), url], check=True)
