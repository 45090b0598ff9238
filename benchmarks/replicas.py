"""Two replicas of one store: how fast one hears of the other, and what a response writes."""

import asyncio
import json
import re
import tempfile
import time
from pathlib import Path

import asyncpg

from benchmarks import processes
from benchmarks.load import Connection, ask, get, load, percentile_ms, post
from benchmarks.scale import respond
from benchmarks.tables import table
from tests.support import Postgres

STREAMS = 20


async def replicas(options):
    postgres, rows = Postgres(), []
    try:
        with tempfile.TemporaryDirectory(dir=processes.PEERS) as folder:
            for name, store in [
                ("SQLite", f"sqlite:///{folder}/store.db"),
                ("PostgreSQL", postgres.new_database()),
            ]:
                rows.append([name, *await _delays(store)])
        columns = [
            "store",
            "delta to follower, ms: P50 / P95",
            "cancel to handler, ms: P50 / worst",
            "kill to resumed output, s",
        ]
        table(f"Across two replicas, {STREAMS} background streams of 50 deltas a second", columns, rows)
        await _writes(postgres.new_database(), options.seconds)
    finally:
        postgres.remove()


async def _started(server, request):
    connection, heard = await Connection.open(server.port), asyncio.Event()
    connection.ask(request, lambda _: heard.set())
    await heard.wait()
    connection.close()
    return re.search(rb'"id":"(resp_\w+)"', connection.chunks[0])[1].decode()


async def _delays(store):
    async with (
        processes.gateway("hypercorn", "--store", store) as owner,
        processes.gateway("hypercorn", "--store", store, core=processes.LOAD_CORE) as other,
    ):
        delays, cancels, since = [], {}, time.time() + 3

        def heard(data):
            now = time.time()
            delays.extend(
                now - float(said) for said in re.findall(rb'"delta":"([\d.]+) "', data) if float(said) > since
            )

        ids = [
            await _started(owner, respond("clock", "0.02 9999", stream=True, background=True))
            for _ in range(STREAMS)
        ]
        for id in ids:
            (await Connection.open(other.port)).ask(get(f"/responses/{id}?stream=true"), heard)
        await asyncio.sleep(8)
        for id in ids:
            cancels[id] = time.time()
            assert (
                json.loads((await ask(other.port, post(f"/responses/{id}/cancel", {}))).body)["status"]
                == "cancelled"
            )
        stops = [float(at) - cancels[id] for id, at in re.findall(r"stopped (\w+) ([\d.]+)", owner.log)]

        id = await _started(owner, respond("resumable", "0.02 9999", stream=True, background=True))
        owner.process.kill()
        since, lags, delays = time.time(), delays, []
        (follower := await Connection.open(other.port)).ask(get(f"/responses/{id}?stream=true"), heard)
        while not delays:
            await asyncio.sleep(0.005)
        follower.close()
        return (
            [percentile_ms(lags, p) for p in (50, 95)],
            [percentile_ms(stops, 50), 1000 * max(stops)],
            time.time() - since,
        )


async def _writes(store, seconds):
    database, rows = await asyncpg.connect(store), []
    counters = "SELECT txid_snapshot_xmax(txid_current_snapshot()), pg_current_wal_insert_lsn() - '0/0'"
    async with processes.gateway("uvicorn", "--store", store) as server:
        await ask(server.port, respond("echo"))
        for name, request in [
            ("plain", respond("echo")),
            ("foreground stream, 1 s", respond("clock", "0.02 50", stream=True)),
            ("background, not streamed", respond("echo", background=True)),
            (
                "background stream, 1 s at 50 deltas a second",
                respond("clock", "0.02 50", stream=True, background=True),
            ),
        ]:
            before, cpu = await database.fetchrow(counters), _postgres_cpu()
            count = len((await load(server, request, seconds)).lasts)
            await asyncio.sleep(0.5)
            after = await database.fetchrow(counters)
            commits, log = (float(a - b) / count for a, b in zip(after, before, strict=True))
            rows.append([name, commits, log / 1000, 1000 * (_postgres_cpu() - cpu) / count])
    await database.close()
    table("What one response costs PostgreSQL", ["response", "commits", "WAL, KB", "its CPU, ms"], rows)


def _postgres_cpu():
    """Of the PostgreSQL processes in this network namespace."""
    own, seconds = Path("/proc/self/ns/net").readlink(), 0.0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_text() == "postgres\n" and (process / "ns/net").readlink() == own:
                seconds += int((process / "schedstat").read_text().split()[0]) / 1e9
        except OSError:
            continue
    return seconds
