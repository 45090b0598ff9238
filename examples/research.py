"""A research agent whose parallel steps survive a crash, and a receiver for the webhook that tells its end.

export GATEWAY_WEBHOOK_SECRET=whsec_$(openssl rand -base64 24)
uvicorn --app-dir examples research:receiver --port 9000 &
gateway serve examples/research.py --webhook http://127.0.0.1:9000/

Ask with `background=True`. Kill the server and start it again: no source is searched twice.
"""

import asyncio
import os
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway import Context, Events, Gateway, Progress

app = Gateway()
app.simulator("writer")  # or app.upstream(...)

SECONDS_BY_SOURCE = {"news": 0.1, "papers": 0.5, "filings": 2}


@dataclass
class Finding:
    source: str
    text: str


async def search(source: str, topic: str) -> Finding:
    """Put your search service here."""
    print(f"Searching {source}", flush=True)
    await asyncio.sleep(SECONDS_BY_SOURCE[source])
    return Finding(source, f"What {source} say about {topic}.")


@app.agent("research", resumable=True)
async def research(ctx: Context) -> Events:
    topic = await ctx.input_text()
    searches = [
        ctx.step(f"search {source}", search, source, topic, retries=2, timeout=60)
        for source in SECONDS_BY_SOURCE
    ]
    findings = []
    for next_finding in asyncio.as_completed(searches):
        findings.append(finding := await next_finding)
        yield Progress(f"Searched {finding.source}.")
    notes = "\n".join(finding.text for finding in findings)
    async for part in ctx.generate("writer", notes, instructions="Write a short report from these notes."):
        yield part


async def on_webhook(request: Request) -> Response:
    from openai import InvalidWebhookSignatureError, OpenAI

    webhooks = OpenAI(api_key="unused", webhook_secret=os.environ["GATEWAY_WEBHOOK_SECRET"]).webhooks
    try:
        event = webhooks.unwrap(await request.body(), request.headers)
    except (InvalidWebhookSignatureError, ValueError):
        return Response(status_code=400)
    if event.type == "response.completed":
        print(f"The report {event.data.id} is ready.", flush=True)
    return Response()


receiver = Starlette(routes=[Route("/", on_webhook, methods=["POST"])])
