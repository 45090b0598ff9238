"""The agents that tests run in processes of their own: `gateway serve tests/agents.py`."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from gateway import Gateway, Message, Reasoning, ToolCall, ToolResult


async def file_go():
    """Waits until the test makes a file named `go` in the process's folder."""
    while not Path("go").exists():
        await asyncio.sleep(0.02)


def add_agents(app):
    @app.agent("echo", honours=["compaction"])
    async def echo(ctx):
        if ctx.request.instructions == "pause":  # ends while its first commit is under way
            await asyncio.sleep(0)
        earlier = [item.text for item in await ctx.history() if isinstance(item, Message)]
        return json.dumps([earlier, await ctx.input_text()])

    @app.agent("slow")
    async def slow(ctx):
        """Says "0 1 2 …", as many as the input asks for."""
        try:
            for number in range(int(await ctx.input_text())):
                yield f"{number} "
                await asyncio.sleep(0.02)
        finally:
            await asyncio.sleep(0.01)
            if path := ctx.headers.get("x-client-cleanup"):
                Path(path).write_text(str(time.time()))

    @app.agent("held")
    async def held(ctx):
        yield "before "
        await file_go()
        yield "after"

    @app.agent("steps", resumable=True)
    async def steps(ctx):
        for step in range(ctx.state.get("next", 0), 5):
            yield Reasoning(f"thinking of {step}")
            yield "step "
            if step == 2 and not ctx.resumed:
                await file_go()
            yield str(step)
            await ctx.checkpoint(next=step + 1)

    @app.agent("blocker", resumable=True)
    async def blocker(ctx):
        yield f"resumed={ctx.resumed}"
        await ctx.checkpoint()
        time.sleep(float(await ctx.input_text()))

    @app.agent("killer", resumable=True)
    async def killer(ctx):
        await ctx.checkpoint(tries=ctx.state.get("tries", 0) + 1)
        os.kill(os.getpid(), signal.SIGKILL)

    @app.agent("caller")
    async def caller(ctx):
        items = await ctx.input_items()
        if isinstance(items[0], ToolResult):
            yield " ".join(item.text for item in items)
        else:
            yield ToolCall("lookup", {})
            await asyncio.sleep(30)

    @app.agent("broken")
    async def broken(ctx):
        raise KeyError

    return app


def make_app(**settings):
    return add_agents(Gateway(**{"store": "memory", "drain": 0} | settings))


def texts(response):
    return [item["content"][0]["text"] for item in response["output"] if item["type"] == "message"]


def said(response):
    return json.loads(texts(response)[-1])


app = add_agents(Gateway())
