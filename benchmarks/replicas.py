"""Two replicas of one store: how fast one hears of the other, and how much more two can serve."""

import asyncio
import json
import re
import tempfile
import time

from benchmarks import processes
from benchmarks.load import Connection, ask, get, load, percentile_ms, post
from benchmarks.postgres import Cluster
from benchmarks.scale import respond
from benchmarks.tables import Table

STREAMS = 20


async def replicas(options):
    with Cluster() as postgres, tempfile.TemporaryDirectory(dir=processes.PEERS) as folder:
        stores = {"SQLite": f"sqlite:///{folder}/store.db", "PostgreSQL": postgres.new_database()}
        rows = [[name, *await _delays(store)] for name, store in stores.items()]
    columns = [
        "store",
        "delta to follower, ms: P50 / P95",
        "cancel to handler, ms: P50 / worst",
        "kill to resumed output, s",
    ]
    yield Table(f"Across two replicas, {STREAMS} background streams of 50 deltas a second", columns, rows)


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


async def throughput(options):
    """With two cores, the second replica shares one with PostgreSQL and the load."""
    rows = []
    with Cluster() as postgres:
        url = postgres.new_database()
        async with (
            processes.gateway("hypercorn", "--store", url) as first,
            processes.gateway("hypercorn", "--store", url, core=processes.LOAD_CORE) as second,
        ):
            for name, request in {
                "echo, stored": respond("echo"),
                "a background stream": respond("echo", stream=True, background=True),
                "the same, from an agent that takes 5 ms": respond("busy", stream=True, background=True),
            }.items():
                await _rate_and_cost([first, second], postgres, request, options.seconds / 3)  # a warm-up
                one = await _rate_and_cost([first], postgres, request, options.seconds)
                two = await _rate_and_cost([first, second], postgres, request, options.seconds)
                rows.append([name, [one[0], two[0]], two[0] / one[0], [one[1], two[1]], [one[2], two[2]]])
    columns = ["case", "requests/s: one / two", "two ÷ one", "the replicas' CPU ms", "PostgreSQL's CPU ms"]
    yield Table("One replica and two on one PostgreSQL, with 25 connections to each", columns, rows)


async def _rate_and_cost(servers, postgres, request, seconds):
    cpu = postgres.cpu_seconds()
    loads = await asyncio.gather(*(load(server, request, seconds) for server in servers))
    count = sum(len(each.lasts) for each in loads)
    replicas_ms = 1000 * sum(each.cpu_seconds for each in loads) / count
    return round(sum(each.rate for each in loads)), replicas_ms, 1000 * (postgres.cpu_seconds() - cpu) / count
