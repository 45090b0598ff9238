"""An agent that asks before it pays, and pays once.

gateway serve examples/refund.py
"""

from gateway import Context, Events, Gateway

app = Gateway()


async def pay(order: str) -> None:
    print(f"Paying back {order}")


@app.agent("refund", resumable=True)
async def refund(ctx: Context) -> Events:
    order = await ctx.input_text()
    if await ctx.ask("confirm", f"Refund {order}?", schema=bool):  # it can wait for days, through restarts
        await ctx.step("pay", pay, order)  # once this has finished, it never runs again
        yield "Refunded."
    else:
        yield "Cancelled."
