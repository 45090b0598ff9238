"""The agents that made these stores. They use only what every release has."""

import asyncio
import json

from gateway import Citation, Gateway, GatewayError, Message, Reasoning, Refusal, ToolCall, ToolRun, Usage


def add_agents(app):
    # From format 3 on, an agent has to say that it writes summaries.
    @app.agent("echo", honours=["compaction"] if hasattr(app, "hook") else [])
    async def echo(ctx):
        items = await ctx.history() + await ctx.input_items()
        return json.dumps([item.text for item in items if isinstance(item, Message)])

    @app.agent("rich")
    async def rich(ctx):
        yield Reasoning("Let me think.")
        yield ToolRun("tides", '{"port":"Brest"}', output="18:04")
        yield "High tide "
        yield "is at 18:04 — «demain».\n\nevent: response.completed\ndata: {}\n\n"
        yield Citation("https://example.com/tides", "Tides")
        yield Refusal("No more.")
        yield ToolCall("book", {"at": "18:04"})
        yield Usage(input_tokens=7, output_tokens=11)

    @app.agent("failing")
    async def failing(ctx):
        yield "So far, "
        raise GatewayError("No such order.", status=json.loads(await ctx.input_text()))

    @app.agent("endless")
    async def endless(ctx):
        yield "Waiting"
        await asyncio.Event().wait()

    @app.agent("steps", resumable=True)
    async def steps(ctx):
        for step in range(ctx.state.get("next", 0), 4):
            yield "step "
            if step == 2 and not ctx.resumed:
                await asyncio.Event().wait()
            yield f"{step} of {await ctx.input_text()} for {ctx.headers['x-client-name']}"
            await ctx.checkpoint(next=step + 1)

    return app


app = add_agents(Gateway())
