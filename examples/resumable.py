"""A long job that survives a crash. Ask with `background=True`, kill the server, and start it again.

gateway serve examples/resumable.py
"""

import asyncio

from gateway import Context, Events, Gateway

app = Gateway()

SECTIONS = ["Summary", "Market", "Risks", "Plan"]


async def research(section: str, topic: str) -> str:
    await asyncio.sleep(0.25)
    return f"{section} of {topic}.\n"


@app.agent("report", resumable=True)
async def report(ctx: Context) -> Events:
    topic = await ctx.input_text()
    for step in range(ctx.state.get("next", 0), len(SECTIONS)):
        yield await research(SECTIONS[step], topic)
        await ctx.checkpoint(next=step + 1)
