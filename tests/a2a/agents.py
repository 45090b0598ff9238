"""The agents under test. `gateway serve` can run this file too."""

import asyncio
import json

import msgspec

from gateway import (
    Citation,
    File,
    Finish,
    Gateway,
    GatewayError,
    Picture,
    Progress,
    Reasoning,
    Refusal,
    ToolCall,
)


def declare(app):
    app.simulator("simulator", fast=True)

    @app.agent("echo", description="Says it back.")
    async def echo(ctx):
        turns = ctx.conversation.state["turns"] = ctx.conversation.state.get("turns", 0) + 1
        yield f"{turns}: "
        yield await ctx.input_text()

    app.agent("hidden", private=True)(echo)

    @app.agent("team/mirror")
    async def mirror(ctx):
        [item] = await ctx.input_items()
        return json.dumps({"parts": msgspec.to_builtins(item.content), "metadata": dict(ctx.metadata)})

    @app.agent("waiter", resumable=True)
    async def waiter(ctx):
        yield "Before. "
        yield Progress("Waiting.")
        await ctx.receive("go")
        yield "After."

    @app.agent("asker", resumable=True)
    async def asker(ctx):
        """Asks for each of the schemas in its message at once."""
        schemas = json.loads(await ctx.input_text())
        yield "Asking. "
        answers = await asyncio.gather(
            *(ctx.ask(name, f"{name}?", schema=each) for name, each in schemas.items())
        )
        yield json.dumps(answers)
        if answers == ["fail"]:
            raise GatewayError("No such thing.")
        if answers == ["wait"]:
            await asyncio.Event().wait()

    @app.agent("performer")
    async def performer(ctx):
        for word in (await ctx.input_text()).split():
            if word == "fail":
                raise GatewayError("No such order.", status=404)
            if word == "crash":
                raise RuntimeError("a secret")
            yield {
                "progress": Progress("Looking."),
                "thought": Reasoning("Hmm."),
                "file": File.from_bytes(b"a,b", "table.csv"),
                "picture": Picture(b"PNG"),
                "source": Citation("https://example.com/a", "A page"),
                "call": ToolCall("lookup", {"q": 1}),
                "refusal": Refusal("I will not."),
                "length": Finish("length"),
            }.get(word, f"{word} ")

    @app.agent("fragile")
    @app.agent("drafter", resumable=True)
    async def drafter(ctx):
        """Its first run stalls after output that is not committed."""
        yield "Kept. "
        await ctx.step("outline", str, "done")
        yield "Draft. "
        yield Picture(b"PNG")
        if not ctx.resumed:
            await asyncio.Event().wait()
        yield "End."

    return app


app = declare(Gateway())
