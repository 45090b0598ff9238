"""What each of the other features costs, beside the plain request that it adds to."""

import asyncio
import json
import time

from websockets.asyncio.client import connect

from benchmarks import cases, processes
from benchmarks.load import CONNECTIONS, Load, ask, measure, percentile_ms, post
from benchmarks.scale import respond
from benchmarks.tables import Table
from tests.support import Postgres

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "array", "items": {"type": "integer"}}},
}
FORMAT = {"format": {"type": "json_schema", "name": "trip", "strict": True, "schema": SCHEMA}}
TRIP = json.dumps({"city": "Oslo", "days": list(range(50))})
ENDED = b"response.completed"
BATCH = {"model": "simulator", "max_tokens": 16, "ignore_eos": True}


async def features(options):
    postgres, rows = Postgres(), []
    try:
        async with processes.upstream() as collector:
            traced = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}"}
            on_postgres = ("--store", postgres.new_database())
            for name, request, expected, arguments, env in [
                ("echo, stored", respond("echo"), b"completed", (), {}),
                ("… on PostgreSQL", respond("echo"), b"completed", on_postgres, {}),
                (
                    "… with the recorder",
                    respond("echo"),
                    b"completed",
                    ("--record-requests", "rows.jsonl"),
                    {},
                ),
                ("… with tracing", respond("echo"), b"completed", (), traced),
                ("… with enforced JSON", respond("echo", TRIP, text=FORMAT), b'"status":"completed"', (), {}),
                ("echo, streamed", respond("echo", stream=True), ENDED, (), {}),
                ("… on a WebSocket", None, None, (), {}),
                ("… in the background", respond("echo", stream=True, background=True), ENDED, (), {}),
                (
                    "… in the background, on PostgreSQL",
                    respond("echo", stream=True, background=True),
                    ENDED,
                    on_postgres,
                    {},
                ),
                ("200 deltas, 2 ms apart", respond("paced", stream=True), ENDED, (), {}),
                ("… in the background", respond("paced", stream=True, background=True), ENDED, (), {}),
                (
                    "… in the background, on PostgreSQL",
                    respond("paced", stream=True, background=True),
                    ENDED,
                    on_postgres,
                    {},
                ),
                (
                    "a completion of 16 tokens",
                    post("/completions", BATCH | {"prompt": "Go"}),
                    b"length",
                    (),
                    {},
                ),
                (
                    "… a batch of 32",
                    post("/completions", BATCH | {"prompt": ["Go"] * 32}),
                    b'"index":31',
                    (),
                    {},
                ),
            ]:
                if options.case not in name:
                    continue
                async with processes.gateway("hypercorn", *arguments, env=env) as server:
                    if request:
                        body = (await ask(server.port, request)).body
                        assert expected in body, body
                        load = await measure(server, request, options.seconds, len(body))
                    else:
                        load = await _on_sockets(server, options.seconds / 2)
                rows.append(
                    [
                        name,
                        load.cpu_ms,
                        round(load.rate),
                        [percentile_ms(load.lasts, p) for p in (50, 95, 99)],
                    ]
                )
    finally:
        postgres.remove()
    yield Table(
        "Features, on hypercorn", ["case", "CPU ms", "requests/s", "last byte, ms: P50 / P95 / P99"], rows
    )


async def _on_sockets(server, seconds):
    frame, result = (
        json.dumps({"type": "response.create", "model": "echo", "input": cases.HELLO}),
        Load(seconds=seconds),
    )

    async def work(seconds):
        async with connect(f"ws://127.0.0.1:{server.port}/responses", compression=None) as socket:
            deadline = time.perf_counter() + seconds
            while (sent := time.perf_counter()) < deadline:
                await socket.send(frame)
                while not (event := await socket.recv()).startswith('{"type":"response.completed"'):
                    assert not event.startswith('{"type":"error"'), event
                result.lasts.append(time.perf_counter() - sent)

    await work(0.2)
    result.lasts.clear()
    cpu = server.cpu_seconds()
    await asyncio.gather(*(work(seconds) for _ in range(CONNECTIONS)))
    result.cpu_seconds = server.cpu_seconds() - cpu
    return result
