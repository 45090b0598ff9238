"""What steps cost, and what waiting runs hold."""

import asyncio
import sqlite3
import time
from contextlib import closing

from benchmarks import processes
from benchmarks.load import Connection, ask, measure, percentile_ms
from benchmarks.scale import respond
from benchmarks.tables import table
from tests.support import Postgres

WAITING = 100_000


async def steps(options):
    postgres, rows = Postgres(), []
    try:
        for store, arguments in {"SQLite": (), "PostgreSQL": ("--store", postgres.new_database())}.items():
            async with processes.gateway("hypercorn", *arguments) as server:
                await ask(server.port, _steps(10))
                each = [await _ms_for_each_step(server, count) for count in (100, 1000, 10_000)]
                together = await measure(server, _steps(100), options.seconds)
                rows.append([store, each, together.rate * 100])
    finally:
        postgres.remove()
    columns = ["store", "ms for each step, in one run of 100 / 1,000 / 10,000", "steps/s in 25 runs"]
    table("Committed steps", columns, rows)


def _steps(count):
    return respond("many-steps", str(count), background=True, stream=True)


async def _ms_for_each_step(server, count):
    started = time.perf_counter()
    assert f"{count} steps".encode() in (await ask(server.port, _steps(count))).body
    return (time.perf_counter() - started) * 1000 / count


async def waiting(options):
    async def start(count):
        connection = await Connection.open(server.port)
        for _ in range(count):
            assert (await connection.ask(respond("sleeper", background=True))).status == 200
        connection.close()

    def parked():
        with closing(sqlite3.connect(server.home / "gateway.db")) as store:
            return store.execute("SELECT count(*) FROM gw_runs WHERE owner = 'waiting'").fetchone()[0]

    async with processes.gateway("uvicorn", "--no-access-log") as server:
        rows, total = [], 0
        for count in (WAITING // 100, WAITING // 10, WAITING):
            await asyncio.gather(*(start((count - total) // 50) for _ in range(50)))
            while (total := parked()) < count:
                await asyncio.sleep(0.1)
            megabytes, echo = server.megabytes(), await measure(server, respond("echo"), 1, connections=1)
            rows.append([total, megabytes, percentile_ms(echo.lasts, 50)])
    table("Runs that sleep for a day", ["runs", "the server's MB", "ms for an echo, by the median"], rows)
