"""The gateway's side of the hosting cases."""

import asyncio
import time

from starlette.responses import JSONResponse

from gateway import Gateway

app = Gateway()
app.simulator("simulator", fast=True)


@app.agent("echo")
async def echo(ctx):
    return await ctx.input_text()


@app.agent("burst")
async def burst(ctx):
    for number in range(200):
        yield f"t{number} "


@app.agent("paced")
async def paced(ctx):
    for number in range(200):
        await asyncio.sleep(0.002)
        yield f"t{number} "


@app.agent("items")
async def items(ctx):
    return f"{len(await ctx.history() + await ctx.input_items())} items"


@app.agent("history")
async def history(ctx):
    return f"{len(await ctx.history())} earlier"


@app.agent("long")
async def long(ctx):
    for number in range(int(await ctx.input_text())):
        yield f"t{number} "


@app.agent("steps", resumable=True)
async def steps(ctx):
    for number in range(ctx.state.get("next", 0), int(await ctx.input_text())):
        yield "lorem ipsum dolor " * 111
        await ctx.checkpoint(next=number + 1)


@app.agent("clock")
@app.agent("resumable", resumable=True)
async def clock(ctx):
    """Says the time, at the interval in its input, and prints when it is stopped."""
    interval, count = map(float, (await ctx.input_text()).split())
    try:
        for _ in range(int(count)):
            yield f"{time.time()} "
            await asyncio.sleep(interval)
    except asyncio.CancelledError:
        if interval < 1:
            print(f"stopped {ctx.id} {time.time()}", flush=True)
        raise


@app.invocation
async def invoke(request):
    return JSONResponse(await request.json())


async def identity(number):
    return number


@app.agent("many-steps", resumable=True)
async def many_steps(ctx):
    for number in range(count := int(await ctx.input_text())):
        await ctx.step(f"step {number}", identity, number)
    return f"{count} steps"


@app.agent("sleeper", resumable=True)
async def sleeper(ctx):
    await ctx.sleep("a day", 86400)
