"""An agent that uses another model twice: for a draft that it keeps, and an answer that it streams.

gateway serve examples/editor.py
"""

from gateway import Context, Events, Gateway

app = Gateway()
app.simulator("writer")  # or app.upstream("writer", url="http://127.0.0.1:8080/v1")


@app.agent("editor")
async def editor(ctx: Context) -> Events:
    draft = "".join([part async for part in ctx.generate("writer") if isinstance(part, str)])
    async for part in ctx.generate("writer", draft, instructions="Make this half as long."):
        yield part
