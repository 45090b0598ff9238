"""One kill -9 of a replica that holds thousands of resumable runs, with PostgreSQL a millisecond away.

For the figures at any size: RUNS=6000 pytest -m slow -n0 -s tests/store/test_mass_recovery.py
"""

import asyncio
import os
import statistics
import time

import aiohttp
import asyncpg
import pytest

from tests.store.proxy import Proxy

RUNS = int(os.environ.get("RUNS", 1000))
LEASE = RUNS / 600  # shorter than the recovery, so a claimed run that waits in a queue would lose it

APP = """
import asyncio
from gateway import Gateway

app = Gateway()


@app.agent("waiting", resumable=True)
async def waiting(ctx):
    await ctx.checkpoint(starts=ctx.state.get("starts", 0) + 1)
    await asyncio.sleep(600)


@app.agent("echo")
async def echo(ctx):
    return "x"
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_each_run_resumes_once_and_other_requests_stay_quick(postgres, spawn, tmp_path):
    url = postgres.new_database()
    (tmp_path / "app.py").write_text(APP)
    database = await asyncpg.connect(url)

    async def started(times):
        starts = "(checkpoint::json #>> '{point,state,starts}')::int"
        sql = f"SELECT count(*) FROM gw_resume_points WHERE {starts} = $1"
        return await database.fetchval(sql, times)

    async def create(server, **body):
        async with session.post(f"{server.url}/responses", json={"input": "x"} | body) as answer:
            assert answer.status == 200, await answer.text()

    with Proxy(url, delay=0.001) as far:
        options = ["app.py", "--lease", LEASE, "--max-runs", 2 * RUNS, "--no-access-log", "--store"]
        doomed = spawn(*options, url)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=16)) as session:
            await asyncio.gather(*(create(doomed, model="waiting", background=True) for _ in range(RUNS)))
            while await database.fetchval("SELECT count(*) FROM gw_resume_points") < RUNS:
                await asyncio.sleep(0.1)
            survivors = [spawn(*options, far.url) for _ in range(2)]
            doomed.kill()
            killed_at, waits, progress = time.monotonic(), [], set()
            while left := await started(1):
                progress.add(left)
                for server in survivors:
                    began = time.monotonic()
                    await create(server, model="echo")
                    waits.append(time.monotonic() - began)
                await asyncio.sleep(0.01)
        took = time.monotonic() - killed_at
        await asyncio.sleep(min(LEASE, 1))
        crashes = await database.fetch("SELECT crashes, count(*) FROM gw_runs GROUP BY 1")
        print(
            f"{took:.1f} s; other requests: median {statistics.median(waits):.3f} s, most {max(waits):.3f} s"
        )
        assert (dict(crashes), await started(2)) == ({1: RUNS}, RUNS)
        assert len(progress - {RUNS}) > 1  # requests were answered in the middle of the recovery
    await database.close()
