"""What each newer interface costs, on a small input and on one that is ten times as large."""

import os
import statistics
import time
from uuid import uuid4

import aiohttp

from benchmarks import processes
from benchmarks.tables import Table

REPEATS = 9
MCP_REVISION = "2026-07-28"


async def read(client, method, path, **options):
    async with client.request(method, path, **options) as answer:
        body = await answer.read()
        assert answer.status == 200, (path, body[:500])
        return answer if answer.content_type == "application/json" else body


async def stream(client, path, deltas, body, headers=None):
    answer = await read(client, "POST", path, json=body, headers=headers)
    text = answer.decode() if isinstance(answer, bytes) else await answer.text()
    assert f"t{deltas - 1} " in text, text[-500:]


async def responses(client, deltas, model="talker", background=True):
    body = {"model": model, "input": str(deltas), "stream": True, "background": background}
    await stream(client, "/responses", deltas, body)


async def foreground(client, deltas):
    await responses(client, deltas, background=False)


async def hooked(client, deltas):
    await responses(client, deltas, "hooked", background=False)


async def ai_sdk(client, deltas, earlier=0):
    texts = ["lorem ipsum dolor " * 28] * earlier + [str(deltas)]
    messages = [
        {"id": f"m{n}", "role": ("user", "assistant")[n % 2], "parts": [{"type": "text", "text": text}]}
        for n, text in enumerate(texts)
    ]
    await stream(client, "/ai-sdk/talker", deltas, {"id": (id := uuid4().hex), "messages": messages})
    return id


async def long_chat(client, messages):
    await read(client, "GET", f"/ai-sdk/talker/{await ai_sdk(client, 1, messages)}/messages")


async def ag_ui(client, deltas):
    messages = [{"id": "m", "role": "user", "content": str(deltas)}]
    await stream(
        client, "/ag-ui/talker", deltas, {"threadId": uuid4().hex, "runId": "r", "messages": messages}
    )


async def a2a(client, deltas):
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [{"text": str(deltas)}]}
    await stream(client, "/a2a/talker/message:stream", deltas, {"message": message}, {"a2a-version": "1.0"})


async def mcp(client, deltas):
    meta = {
        "io.modelcontextprotocol/protocolVersion": MCP_REVISION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "talker", "arguments": {"input": str(deltas)}, "_meta": meta}
    headers = {"mcp-protocol-version": MCP_REVISION, "mcp-method": "tools/call", "mcp-name": "talker"}
    await stream(
        client, "/mcp", deltas, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers
    )


async def pause(client, steps):
    asked = await (
        await read(client, "POST", "/responses", json={"model": "asker", "input": str(steps)})
    ).json()
    answer = {"type": "function_call_output", "call_id": asked["output"][-1]["call_id"], "output": "yes"}
    body = {"model": "asker", "input": [answer], "previous_response_id": asked["id"]}
    assert (await (await read(client, "POST", "/responses", json=body)).json())["status"] == "completed"


async def file(client, megabytes):
    form = aiohttp.FormData({"purpose": "user_data"})
    form.add_field("file", content := os.urandom(megabytes * 2**20), filename="data.bin")
    id = (await (await read(client, "POST", "/files", data=form)).json())["id"]
    assert await read(client, "GET", f"/files/{id}/content") == content
    await read(client, "DELETE", f"/files/{id}")


CASES = {
    "Responses in the foreground, deltas": (foreground, 200),
    "… through a hook": (hooked, 200),
    "Responses in the background, deltas": (responses, 200),
    "`useChat`, deltas": (ai_sdk, 200),
    "AG-UI, deltas": (ag_ui, 200),
    "A2A, deltas": (a2a, 200),
    "MCP, deltas": (mcp, 200),
    "`useChat` brings a chat and loads it, messages": (long_chat, 100),
    "a question and its answer, steps before it": (pause, 20),
    "a file's upload, download and deletion, MB": (file, 2),
}


async def measure(server, client, case, size):
    """The medians of the server's CPU and of the client's wait, in ms."""
    samples = []
    for _ in range(REPEATS):
        cpu, started = server.cpu_seconds(), time.perf_counter()
        await case(client, size)
        samples.append((server.cpu_seconds() - cpu, time.perf_counter() - started))
    return [statistics.median(column) * 1000 for column in zip(*samples, strict=True)]


async def interfaces(options):
    rows = []
    async with (
        processes.gateway("hypercorn", target=[processes.SERVERS / "interfaces_app.py"]) as server,
        aiohttp.ClientSession(f"http://127.0.0.1:{server.port}") as client,
    ):
        for name, (case, size) in CASES.items():
            small, large = [await measure(server, client, case, each) for each in (size, 10 * size)]
            rows.append([name, [size, 10 * size], small, large, large[0] / small[0]])
    columns = ["case", "sizes", "small, ms: CPU / wait", "large, ms: CPU / wait", "CPU, large ÷ small"]
    yield Table("Other interfaces, one request at a time", columns, rows)
