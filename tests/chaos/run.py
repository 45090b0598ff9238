import asyncio
from contextlib import aclosing, nullcontext
from random import Random

from tests.chaos.balancer import polling_balancer
from tests.chaos.checker import check
from tests.chaos.clients import Client, Front, Ledger
from tests.chaos.cluster import Cluster, ClusterWithExamples
from tests.chaos.refunds import check_effects
from tests.chaos.with_examples.checker import check_jobs, check_webhooks
from tests.chaos.with_examples.clients import ExampleClient

CLIENTS = 30


async def run(folder, postgres, seed, responses, kills, deploys=0, sabotages=(), examples=False):
    """First the deploys, in which no request may fail. Then harm, until both counts are reached.

    The seed fixes each actor's choices, though not their timing.
    """
    ledger, tally = Ledger(), {}
    make_cluster, make_client = (ClusterWithExamples, ExampleClient) if examples else (Cluster, Client)

    async def work(phase, front, meanwhile, responses=0):
        async def act(name):
            client = make_client(name, front, Random(f"{seed} {name}"), ledger)
            while len(ledger.entries) < responses or not task.done():
                await client.act()

        async with asyncio.TaskGroup() as group:
            task = group.create_task(meanwhile)
            for number in range(CLIENTS):
                group.create_task(act(f"{phase}{number}"))

    async def deploy():
        for _ in range(deploys):
            await cluster.restart_in_turn()

    async with make_cluster(folder, postgres, sabotages) as cluster:
        balancers = {"nginx": nullcontext(cluster.port), "poller": polling_balancer(cluster.ports)}
        for name, balancer in balancers.items() if deploys else ():
            before = len(ledger.entries)
            async with balancer as port, aclosing(Front(port)) as front:
                await work(name, front, deploy())
            ledger.faults += [f"a deploy behind {name} failed {failure}" for failure in front.failures]
            tally[f"in deploys behind {name}"] = len(ledger.entries) - before
        async with aclosing(Front(cluster.port)) as front:
            await work("harmed", front, cluster.suffer(Random(seed), kills), responses)
            faults, statuses = await check(front, cluster, ledger)
        if examples:
            wrong_webhooks, tally["webhooks"] = await check_webhooks(folder, ledger.entries)
            wrong_jobs, jobs = check_jobs(folder, ledger.jobs, cluster.harms + cluster.restarts)
            faults += wrong_webhooks + wrong_jobs
            tally |= jobs
    wrong_effects, steps = check_effects(folder, ledger.refunds, cluster.harms)
    faults += wrong_effects
    tally |= {"refunds": len(ledger.refunds), "steps": steps}
    logs = "".join(file.read_text() for file in cluster.folder.glob("*.log"))
    if not sabotages and "Traceback" in logs:
        faults.append("a replica logged a traceback")
    tally |= {"responses": len(ledger.entries), **statuses, "resumed": logs.count("was resumed")}
    return faults, tally | {"snoops": ledger.snoops} | cluster.harm_counts
