import asyncio
from random import Random

import aiohttp

from tests.chaos.checker import check
from tests.chaos.clients import Client, Ledger
from tests.chaos.cluster import Cluster

CLIENTS = 30


async def run(folder, postgres, seed, responses, kills, sabotage=False):
    """Goes on until both counts are reached. The seed fixes each actor's choices, though not their timing."""
    ledger = Ledger()
    async with (
        Cluster(folder, postgres, sabotage) as cluster,
        aiohttp.ClientSession(
            f"http://127.0.0.1:{cluster.port}", timeout=aiohttp.ClientTimeout(30)
        ) as session,
    ):

        async def work(number):
            client = Client(number, session, Random(f"{seed} {number}"), ledger)
            while len(ledger.entries) < responses or not harm.done():
                await client.act()

        async with asyncio.TaskGroup() as group:
            harm = group.create_task(cluster.suffer(Random(seed), kills))
            for number in range(CLIENTS):
                group.create_task(work(number))
        faults, statuses = await check(session, cluster.store, ledger)
    logs = "".join(file.read_text() for file in cluster.folder.glob("*.log"))
    if not sabotage and "Traceback" in logs:
        faults.append("a replica logged a traceback")
    tally = {
        "responses": len(ledger.entries),
        **statuses,
        "resumed": logs.count("was resumed"),
        "snoops": ledger.snoops,
    }
    return faults, tally | cluster.harm
