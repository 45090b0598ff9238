"""Agents whose work grows with the number that they are sent."""

from gateway import Gateway

app = Gateway()


@app.agent("hooked")
@app.agent("talker", resumable=True)
async def talker(ctx):
    for number in range(int(await ctx.input_text())):
        yield f"t{number} "


@app.hook(models=["hooked"])
async def pass_on(ctx, proceed):
    async for part in proceed():
        yield part


@app.agent("asker")
async def asker(ctx):
    for number in range(int(await ctx.input_text())):
        await ctx.step(f"step {number}", _kilobyte)
    return await ctx.ask("go", "Go on?")


async def _kilobyte():
    return "lorem ipsum dolor " * 56
