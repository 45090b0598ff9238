"""A first agent. It asks the client to run a tool, then answers with the result.

gateway serve examples/agent.py
"""

from gateway import Context, Events, Gateway, Reasoning, ToolCall, ToolResult

app = Gateway()


@app.agent("helper")
async def helper(ctx: Context) -> Events:
    results = [item.text for item in await ctx.input_items() if isinstance(item, ToolResult)]
    question = await ctx.input_text()
    offered = {tool.name for tool in ctx.request.tools}

    if results and not question:
        yield f"The forecast: {results[-1]}"
    elif "weather" in question.lower() and "get_weather" in offered:
        yield Reasoning("The client has a tool for this.")
        yield ToolCall("get_weather", {"city": "Oslo"})
    else:
        yield f"You said: {question}"
