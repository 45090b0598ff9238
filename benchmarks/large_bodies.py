"""`python -m benchmarks.large_bodies`: what the worst bodies that the default limits accept cost a server.

This file is also the app that it serves. The app reports the most CPU that its loop spent in one pass.
"""

import asyncio
import json
import os
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from starlette.responses import JSONResponse
from websockets.sync.client import connect

from gateway import Gateway
from gateway.fields.unknown import MAX_UNKNOWN_FIELDS
from gateway.http.body_limits import NUMBERS_PER_VALUE
from tests.support import Process

app = Gateway(no_access_log=True)
app.simulator("simulator", fast=True)
if url := os.environ.get("LARGE_BODIES_UPSTREAM"):
    app.upstream("upstream", url)
passes, watchers = [0.0], []


@app.agent("agent")
async def agent(ctx):
    await asyncio.sleep(float(ctx.headers.get("x-client-wait", 0)))
    return "ok"


async def watch():
    while True:
        before = time.thread_time()
        await asyncio.sleep(0.001)
        passes.append(time.thread_time() - before)


@app.invocation
async def longest_pass(request):
    if not watchers:
        watchers.append(asyncio.create_task(watch()))
    await asyncio.sleep(0.01)
    longest, passes[:] = max(passes), [0.0]
    return JSONResponse(round(longest * 1000))


def cases():
    values = app.settings.max_body_values - 100
    items = [{"role": "user", "content": "x"}] * app.settings.max_items

    def parts(kind):
        return [{"role": "user", "content": [{"type": kind, "text": "x"}] * (values // 5)}]

    def with_schema(schema):
        return {"input": "x", "tools": [{"type": "function", "name": "f", "parameters": schema}]}

    tools = [{"type": "function", "name": f"f{n}"} for n in range(values // 5)]
    yield "items", "/responses", {"input": items}
    yield "items in the background", "/responses", {"input": items, "background": True, "stream": True}
    yield "parts", "/responses", {"input": parts("input_text")}
    yield "tools", "/responses", {"input": "x", "tools": tools}
    yield "arrays in a schema", "/responses", with_schema({"x": [[]] * values})
    yield "numbers in a schema", "/responses", with_schema({"x": [1.5] * values * NUMBERS_PER_VALUE})
    yield "unknown fields", "/responses", {"input": "x", **{f"k{n}": 1 for n in range(MAX_UNKNOWN_FIELDS)}}
    yield "30 MB of text", "/responses", {"input": "word " * 6_000_000}
    yield "items", "socket", {"input": items}
    yield "items", "/chat/completions", {"messages": items}
    yield "items", "/messages", {"messages": items, "max_tokens": 9}
    yield "items", "/messages/count_tokens", {"messages": items}
    yield "token ids", "/completions", {"prompt": [1] * values * NUMBERS_PER_VALUE}
    yield "token ids", "/embeddings", {"input": [[1] * (values * NUMBERS_PER_VALUE // 2048)] * 2000}
    yield "parts", "/conversations", {"items": parts("input_text")}


def send(server, path, body):
    if path != "socket":
        return server.post(path, **body).status_code
    with connect(f"ws{server.url[4:]}/responses", proxy=None, max_size=None) as socket:
        socket.send(json.dumps({"type": "response.create", **body}))
        while (kind := json.loads(socket.recv())["type"]) not in ("response.completed", "error"):
            pass
    return kind


def one_at_a_time(server):
    for name, path, body in cases():
        for model in [None] if path == "/conversations" else ["agent", "simulator", "upstream"]:
            status = send(server, path, body | ({"model": model} if model else {}))
            print(f"{path}, {name}, {model}: {status}, {server.post('/invocations').json()} ms", flush=True)


def twenty_at_once(server):
    items = [{"role": "user", "content": "x" * 570}] * app.settings.max_items
    body, wait = json.dumps({"model": "agent", "input": items}).encode(), {"x-client-wait": "3"}
    with ThreadPoolExecutor(20) as pool:
        answers = pool.map(lambda _: server.http.post("/responses", content=body, headers=wait), range(20))
        statuses = dict(Counter(answer.status_code for answer in answers))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
    print(f"twenty of 30 MB: {statuses}, {server.post('/invocations').json()} ms, peak {peak // 1024} MiB")


def main():
    with tempfile.TemporaryDirectory() as folder:
        upstream = Process("--store=memory", "--fast", "--max-body-values=10000000", cwd=folder)
        env = {"LARGE_BODIES_UPSTREAM": f"{upstream.url}/v1", "PYTHONPATH": str(Path(__file__).parents[1])}
        try:
            for measure in (one_at_a_time, twenty_at_once):
                server = Process(__file__, cwd=folder, env=env)
                try:
                    server.post("/invocations")
                    measure(server)
                finally:
                    server.kill()
        finally:
            upstream.kill()


if __name__ == "__main__":
    main()
