"""The agents that the inspector's tests look at."""

import asyncio

from gateway import Gateway, GatewayError, Progress, Reasoning, ToolCall, ToolResult, Usage, tool

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def make_app(**settings):
    """`app.paid` has the amounts that its tools have paid."""
    app = Gateway(**{"store": "memory", "drain": 0, **settings})
    app.paid = []

    @app.agent("echo")
    async def echo(ctx):
        text = await ctx.input_text()
        if ctx.conversation.has_state:
            ctx.conversation.state.setdefault("heard", []).append(text)
        yield Reasoning("thinking")
        yield f"{len(await ctx.history())} before {text}"
        yield Usage(1234, 56)

    @app.agent("parrot")
    async def parrot(ctx):
        yield await ctx.input_text()

    @app.agent("waiter", resumable=True)
    async def waiter(ctx):
        yield "so far"
        yield Progress("Waiting for a word")
        yield f", and {await ctx.receive('word')}"

    @app.agent("caller")
    async def caller(ctx):
        if results := [item for item in await ctx.input_items() if isinstance(item, ToolResult)]:
            yield " and ".join(f"{result.call_id} is {result.text}" for result in results)
        else:
            yield ToolCall("weather", {"at": MARKUP}, "sky")
            yield ToolCall("clock", {}, "hour")

    @app.agent("asker")
    async def asker(ctx):
        name, size = await asyncio.gather(
            ctx.ask("name", "Who is it for?"), ctx.ask("size", "How many?", int)
        )
        if size == 13:
            raise GatewayError("Not thirteen.")
        yield f"{size} for {name}"

    def convert(currency):
        return {"eur": 1}[f"{currency}-secret"]

    @app.agent("billing")
    async def billing(ctx):
        await ctx.step("load", asyncio.sleep, 0.05)
        async for _ in ctx.generate("brain", "hi", max_output_tokens=3):
            pass
        yield str(await ctx.step("convert", convert, "usd"))

    @tool(approval=True)
    async def pay(amount: int) -> str:
        app.paid.append(amount)
        return "paid"

    app.simulator("brain", fast=True, private=True, price={"input": 1000, "output": 1000})
    calls = [ToolCall("pay", {"amount": 5}), ToolCall("pay", {"amount": 7})]
    app.simulator("payer", fast=True, script=[calls, "Paid.", "Paid."], tools=[pay])

    @app.agent("clerk")
    async def clerk(ctx):
        async for part in ctx.generate("payer"):
            yield part

    return app


def say(server, text, model="echo", **fields):
    answer = server.post("/responses", model=model, input=text, **fields)
    assert answer.status_code == 200, answer.text
    return answer.json()["id"]
