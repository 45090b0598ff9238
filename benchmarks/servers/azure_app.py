"""Azure AgentServer's side of the hosting cases, with its memory store and no telemetry or access log."""

import asyncio
import sys

from azure.ai.agentserver.invocations import InvocationAgentServerHost
from azure.ai.agentserver.responses import InMemoryResponseProvider, ResponsesAgentServerHost, TextResponse
from starlette.responses import JSONResponse


class Host(InvocationAgentServerHost, ResponsesAgentServerHost):
    pass


app = Host(store=InMemoryResponseProvider(), access_log=None, configure_observability=None)


async def deltas(gap):
    for number in range(200):
        if gap:
            await asyncio.sleep(gap)
        yield f"t{number} "


@app.response_handler
async def respond(request, context, cancellation_signal):
    match request["model"]:
        case "burst":
            text = deltas(0)
        case "paced":
            text = deltas(0.002)
        case "items":
            text = f"{len(await context.get_input_items())} items"
        case "history":
            text = f"{len(await context.get_history())} earlier"
        case _:
            text = await context.get_input_text()
    return TextResponse(context, request, text=text)


@app.invoke_handler
async def invoke(request):
    return JSONResponse(await request.json())


app.run("127.0.0.1", int(sys.argv[1]))
