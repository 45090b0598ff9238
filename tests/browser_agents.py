"""Agents for the tests of the protocols that browsers speak."""

import asyncio
import os
from pathlib import Path

from gateway import (
    Citation,
    Gateway,
    GatewayError,
    Picture,
    Progress,
    Reasoning,
    ToolCall,
    ToolResult,
    ToolRun,
)


def make_app(**settings):
    app = Gateway(**settings)

    @app.agent("echo")
    async def echo(ctx):
        """Says all that it is given, and counts its turns."""
        if status := {"fail": 400, "break": 503}.get(await ctx.input_text()):
            raise GatewayError("It went wrong.", status=status)
        turns = ctx.conversation.state["turns"] = ctx.conversation.state.get("turns", 0) + 1
        items = await ctx.history() + await ctx.input_items()
        if await ctx.input_text() == "pay":
            yield ToolRun("pay", {}, output="paid")
        yield f"{turns}: " + " ".join(
            item.text if getattr(item, "role", "") == "user" else "*" for item in items
        )

    @app.agent("everything")
    async def everything(ctx):
        *_, last = await ctx.input_items()
        if isinstance(last, ToolResult):
            yield f"The page said {last.text}."
            return
        yield Progress("thinking")
        yield Reasoning("Hmm.")
        yield ToolRun("search", {"for": "tea"}, "call_0", output='{"hits": 2}')
        yield ToolRun("search", {"for": "cups"}, "call_0", output="It failed.", is_error=True)
        yield "Tea is good."
        yield Citation("https://example.com/tea", "Tea")
        yield Picture(b"png")
        if await ctx.ask("more", "How many?", schema=int) > 1:
            ctx.conversation.state["ag_ui"] = {"cups": 2}
            yield ToolCall("locate", {"exact": True})

    @app.agent("slow", resumable=True)
    async def slow(ctx):
        """It stops in mid-sentence until there is a file named `go`. Asked to, each process words it anew."""
        yield "First."
        await ctx.step("work", asyncio.sleep, 0)
        yield " Half" + (f" {os.getpid()}" if await ctx.input_text() == "vary" else "")
        while not Path("go").exists():
            await asyncio.sleep(0.02)
        yield " and whole."

    return app


app = make_app()
