"""What a background stream costs on PostgreSQL, beside the same stream in the foreground on SQLite."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks import processes
from benchmarks.load import CONNECTIONS, ask, load, measure_in_turns
from benchmarks.postgres import Cluster, commits_and_wal_bytes
from benchmarks.scale import new_conversation, respond
from benchmarks.tables import Table

STREAMS = {
    "echo": ("echo", "hello there"),
    "200 deltas at once": ("burst", "x"),
    "200 deltas, 2 ms apart": ("paced", "x"),
    "1 s at 50 deltas a second": ("clock", "0.02 50"),
}


async def background(options):
    rows = []
    with Cluster() as postgres:
        for name, (model, input) in STREAMS.items():
            for in_conversation in (False, True):
                if options.case in (case := name + ", in a conversation" * in_conversation):
                    sqlite, ours, database = await _cpu_ms(postgres, model, input, in_conversation, options)
                    rows.append([case, sqlite, [ours, database], (ours + database) / sqlite])
    columns = ["stream", "foreground, SQLite", "background, PostgreSQL: gateway / PostgreSQL", "ratio"]
    yield Table("A background stream: CPU ms", columns, rows)
    with Cluster() as postgres:
        yield await _writes(postgres, options)


async def _cpu_ms(postgres, model, input, in_conversation, options):
    async with AsyncExitStack() as stack:
        foreground = processes.gateway("hypercorn", name="foreground")
        background = processes.gateway("hypercorn", "--store", postgres.new_database(), postgres=postgres)
        targets = []
        for server in (foreground, background):
            await stack.enter_async_context(server)
            requests = [
                respond(
                    *(model, input),
                    stream=True,
                    background=server is background,
                    conversation=await new_conversation(server) if in_conversation else None,
                )
                for _ in range(CONNECTIONS)
            ]
            body = (await ask(server.port, requests[0])).body
            assert b"event: response.completed" in body, body[-500:]
            targets.append((server, requests.__getitem__, len(body)))
        loads = await measure_in_turns(targets, options.seconds)
    ours = loads[background.name]
    return loads[foreground.name].cpu_ms, ours.cpu_ms - ours.postgres_ms, ours.postgres_ms


async def _writes(postgres, options):
    url, rows, paced = postgres.new_database(), [], ("clock", "0.02 50")
    async with processes.gateway("uvicorn", "--store", url, postgres=postgres) as server:
        await ask(server.port, respond("echo"))
        # The slow ones first, or they would pay for vacuuming and indexing the thousands of quick ones.
        for name, request in [
            ("background stream, 1 s at 50 deltas a second", respond(*paced, stream=True, background=True)),
            ("foreground stream, 1 s", respond(*paced, stream=True)),
            ("background stream of one delta", respond("echo", stream=True, background=True)),
            ("background, not streamed", respond("echo", background=True)),
            ("plain", respond("echo")),
        ]:
            before, cpu = await commits_and_wal_bytes(url), postgres.cpu_seconds()
            count = len((await load(server, request, 2 * options.seconds)).lasts)
            await asyncio.sleep(0.5)
            cpu = postgres.cpu_seconds() - cpu
            commits, wal = (
                (a - b) / count for a, b in zip(await commits_and_wal_bytes(url), before, strict=True)
            )
            rows.append([name, commits, wal / 1000, 1000 * cpu / count])
    return Table(
        "What one response costs PostgreSQL", ["response", "commits", "WAL, KB", "its CPU, ms"], rows
    )
