"""Three hooks around a model: an audit file, a cache for each tenant, and redaction of e-mail addresses.

gateway serve examples/hooks.py
"""

import asyncio
import hashlib
import json
import re
import string
import time
from collections import OrderedDict
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway import Context, Events, Gateway, GatewayError, Item, Message, Proceed, Progress, Text, ToolResult

app = Gateway()
app.simulator("assistant")  # or app.upstream(...)

AUDIT_FILE = "audit.jsonl"


def append_to_audit_file(entry: dict[str, Any]) -> None:
    with open(AUDIT_FILE, "a") as file:
        file.write(json.dumps(entry) + "\n")


@app.hook  # The first hook is the outermost, so this one also sees the answers from the cache.
async def audit(ctx: Context, proceed: Proceed) -> Events:
    entry = {"time": time.time(), "id": ctx.id, "tenant": ctx.tenant, "model": ctx.request.model}
    completed = False
    try:
        async for part in proceed():
            yield part
        completed = True
    finally:
        await asyncio.to_thread(append_to_audit_file, entry | {"completed": completed})


MAX_ANSWERS = 1000
answers: OrderedDict[tuple[str, bytes], list[Any]] = OrderedDict()


@app.hook(models=["assistant"])
async def cache(ctx: Context, proceed: Proceed) -> Events:
    # Each request's items have ids of their own, which say nothing about the question.
    question = replace(ctx.request, wire=None, input=[replace(item, id=None) for item in ctx.request.input])
    key = ctx.tenant, hashlib.sha256(msgspec.json.encode(question)).digest()
    if key in answers:
        answers.move_to_end(key)
        for part in answers[key]:
            yield part
        return
    parts = []
    async for part in proceed():
        parts.append(part)
        yield part
    # A call must not be repeated, and a sampled answer should differ each time.
    if ctx.request.temperature == 0 and all(isinstance(part, str) for part in parts):
        answers[key] = parts
        if len(answers) > MAX_ANSWERS:
            answers.popitem(last=False)


ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})+", re.ASCII)
ADDRESS_CHARACTERS = string.ascii_letters + string.digits + "_.+-@"


def redacted(text: str) -> str:
    return ADDRESS.sub("[address]", text)


def redacted_item(item: Item) -> Item:
    if not isinstance(item, Message | ToolResult):
        return item
    content = [replace(p, text=redacted(p.text)) if isinstance(p, Text) else p for p in item.content]
    return replace(item, content=content)


@app.hook(models=["assistant"])
async def redact(ctx: Context, proceed: Proceed) -> Events:
    """The model sees no address in the conversation, and the client none in the answer's text."""
    if ctx.request.logprobs is not None:
        raise GatewayError("This model gives no logprobs, since they spell out the text.", param="logprobs")
    held = ""  # an address may be split between two parts
    async for part in proceed(replace(ctx.request, input=[redacted_item(i) for i in ctx.request.input])):
        if isinstance(part, str):
            text = held + part
            whole = text.rstrip(ADDRESS_CHARACTERS)
            held = text[len(whole) :]
            yield redacted(whole)
        elif isinstance(part, Progress):
            yield part
        else:
            yield redacted(held)
            held = ""
            yield part
    yield redacted(held)
