"""The gateway's side of the hosting cases."""

import asyncio
import json
import time
from collections import Counter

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


@app.agent("coder", honours=["tools"])
async def coder(ctx):
    return f"{len(await ctx.history() + await ctx.input_items())} items"


@app.agent("busy")
async def busy(ctx):
    """Takes 5 ms of CPU, as an agent's own code may."""
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        pass
    return "done"


async def kilobyte(number):
    return f"{number:08} " + "lorem ipsum dolor " * 56


@app.agent("many-steps", resumable=True)
async def many_steps(ctx):
    for number in range(count := int(await ctx.input_text())):
        await ctx.step(f"step {number}", kilobyte, number)
    return f"{count} steps"


starts, steps_run = Counter(), Counter()


async def first_step(id):
    steps_run[id] += 1


@app.agent("going", resumable=True)
async def going(ctx):
    await ctx.step("first", first_step, ctx.id)
    starts[ctx.id] += 1
    await asyncio.sleep(3600)


@app.agent("count-going")
async def count_going(ctx):
    return json.dumps({"runs": len(starts), "starts": starts.total(), "steps": steps_run.total()})


@app.agent("sleeper", resumable=True)
async def sleeper(ctx):
    await ctx.sleep("a day", 86400)
