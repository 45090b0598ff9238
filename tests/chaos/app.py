"""The replicas' app. CHAOS_SABOTAGE names the faults to put into it, to prove the checker."""

import asyncio
import os

from gateway import Gateway, Message
from tests.chaos.refunds import add_refunds
from tests.chaos.sabotage import SABOTAGES
from tests.chaos.with_examples.agents import add_examples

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
add_refunds(app)
if os.environ.get("CHAOS_EXAMPLES"):
    add_examples(app)

for name in os.environ.get("CHAOS_SABOTAGE", "").split():
    SABOTAGES[name]()
