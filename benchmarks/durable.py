"""What steps cost beside DBOS's, how soon runs go on after a crash, and what waiting runs hold."""

import asyncio
import json
import sqlite3
import tempfile
import time
from contextlib import closing

from benchmarks import processes
from benchmarks.load import CONNECTIONS, Connection, ask, measure, measure_in_turns, percentile_ms
from benchmarks.postgres import Cluster
from benchmarks.scale import respond
from benchmarks.tables import Table

STEPS = 100
INTERRUPTED = 10_000
WAITING = 100_000


async def steps(options):
    rows = []
    with Cluster() as postgres:
        for store, cluster in {"SQLite": None, "PostgreSQL": postgres}.items():
            urls = [cluster.new_database() if cluster else "sqlite:///store.db" for _ in range(2)]
            theirs = processes.dbos(urls[0], postgres=cluster)
            ours = processes.gateway("hypercorn", "--store", urls[1], postgres=cluster)
            if options.case not in store:
                continue
            async with theirs, ours:
                request = respond("many-steps", str(STEPS), background=True, stream=True)
                targets = [(each, request, await _checked_size(each, request)) for each in (theirs, ours)]
                for runs in (1, CONNECTIONS):
                    loads = await measure_in_turns(targets, options.seconds, runs)
                    dbos, gateway = (loads[each.name].cpu_ms / STEPS for each in (theirs, ours))
                    rates = [round(loads[each.name].rate * STEPS) for each in (theirs, ours)]
                    rows.append([store, runs, dbos, gateway, dbos / gateway, rates])
    columns = ["store", "runs at once", "DBOS", "gateway", "DBOS ÷ gateway", "steps/s: DBOS / gateway"]
    yield Table(f"A committed step of 1 KB, in runs of {STEPS}: CPU ms, with PostgreSQL's", columns, rows)


async def _checked_size(server, request):
    body = (await ask(server.port, request)).body
    assert f"{STEPS} steps".encode() in body, body
    return len(body)


async def recovery(options):
    rows = []
    with Cluster() as postgres, tempfile.TemporaryDirectory(dir=processes.PEERS) as folder:
        for name, url in [
            ("SQLite", f"sqlite:///{folder}/store.db"),
            ("PostgreSQL", postgres.new_database()),
        ]:
            if options.case in name:
                rows.append([name, *await _kill_and_wait(url)])
    columns = ["store", "s from the kill until all go again", "resumes", "the survivor's CPU, s"]
    yield Table(f"{INTERRUPTED} resumable runs after one kill -9, with a lease of 10 s", columns, rows)


async def _kill_and_wait(url):
    arguments = ("--store", url, "--max-runs", 2 * INTERRUPTED)

    async def count(server):
        answer = json.loads((await ask(server.port, respond("count-going", store=False))).body)
        return json.loads(answer["output"][0]["content"][0]["text"])

    async with (
        processes.gateway("hypercorn", *arguments) as doomed,
        processes.gateway("hypercorn", *arguments) as survivor,
    ):
        await _start_runs(doomed, "going", INTERRUPTED)
        while (await count(doomed))["runs"] < INTERRUPTED:
            await asyncio.sleep(0.1)
        doomed.process.kill()
        killed_at, cpu = time.monotonic(), survivor.cpu_seconds()
        while (going := await count(survivor))["runs"] < INTERRUPTED:
            await asyncio.sleep(0.1)
        assert going["steps"] == 0, "a finished step ran again"
        return time.monotonic() - killed_at, going["starts"], survivor.cpu_seconds() - cpu


async def _start_runs(server, model, count):
    async def start():
        connection = await Connection.open(server.port)
        for _ in range(count // 50):
            assert (await connection.ask(respond(model, background=True))).status == 200
        connection.close()

    await asyncio.gather(*(start() for _ in range(50)))


async def waiting(options):
    def parked():
        with closing(sqlite3.connect(server.home / "gateway.db")) as store:
            return store.execute("SELECT count(*) FROM gw_runs WHERE owner = 'waiting'").fetchone()[0]

    async with processes.gateway("uvicorn", "--no-access-log") as server:
        rows, total = [], 0
        for count in (WAITING // 100, WAITING // 10, WAITING):
            await _start_runs(server, "sleeper", count - total)
            while (total := parked()) < count:
                await asyncio.sleep(0.1)
            megabytes, echo = server.megabytes(), await measure(server, respond("echo"), 1, connections=1)
            rows.append([total, megabytes, percentile_ms(echo.lasts, 50)])
    yield Table(
        "Runs that sleep for a day", ["runs", "the server's MB", "ms for an echo, by the median"], rows
    )
