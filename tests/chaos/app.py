"""The replicas' app. With CHAOS_SABOTAGE set it acknowledges before it commits, to prove the checker."""

import asyncio
import os

from gateway import Gateway, Message
from gateway.store.runs import Runs

app = Gateway()


@app.agent("echo")
async def echo(ctx):
    """Says all that the user has said in this chain or conversation."""
    items = await ctx.history() + await ctx.input_items()
    for item in items:
        if isinstance(item, Message) and item.role == "user":
            yield item.text + " "
    await asyncio.sleep(0.01)


async def steps(ctx):
    word = await ctx.input_text()
    for step in range(ctx.state.get("next", 0), 4):
        yield f"{word} "
        await asyncio.sleep(0.08)
        yield str(step)
        await ctx.checkpoint(next=step + 1)


app.agent("resumable", resumable=True)(steps)
app.agent("fragile")(steps)

if os.environ.get("CHAOS_SABOTAGE"):
    commits = set()

    def late(commit):
        async def later(*args, **keywords):
            await asyncio.sleep(0.3)
            await commit(*args, **keywords)

        async def at_once(*args, **keywords):
            commits.add(asyncio.create_task(later(*args, **keywords)))

        return at_once

    Runs.save, Runs.finish = late(Runs.save), late(Runs.finish)
