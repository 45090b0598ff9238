"""A LangGraph graph on the gateway, on Aegra and on LangGraph's own saver."""

import asyncio
import json
import subprocess
import tempfile
from contextlib import AsyncExitStack

from benchmarks import processes
from benchmarks.load import ROUNDS, Connection, ask, post
from benchmarks.postgres import Cluster, vacuum
from benchmarks.scale import new_conversation, respond
from benchmarks.storage import prose, stored_bytes
from benchmarks.tables import Table

THREADS = TURNS = 10
STORED_TURNS = 100
APP = (processes.SERVERS / "graph_app.py",)


async def turns(options):
    with Cluster() as postgres:
        async with AsyncExitStack() as stack:
            aegra = processes.aegra(postgres.new_database(), postgres=postgres)
            ours = processes.gateway(
                "hypercorn", "--store", postgres.new_database(), target=APP, postgres=postgres
            )
            rounds = {await stack.enter_async_context(server): [] for server in (aegra, ours)}
            for number in range(1 + ROUNDS):
                for server, thread in ((aegra, _aegra_thread), (ours, _our_thread)):
                    cpu, count = server.cpu_seconds(), TURNS if number else 2  # the first is a warm-up
                    await asyncio.gather(*(thread(server, count) for _ in range(THREADS)))
                    rounds[server].append(1000 * (server.cpu_seconds() - cpu) / (THREADS * count))
    theirs, our = (sorted(each[1:])[ROUNDS // 2] for each in rounds.values())
    title = "A background turn of a graph on PostgreSQL: CPU ms, with PostgreSQL's"
    yield Table(title, ["Aegra", "gateway", "Aegra ÷ gateway"], [[theirs, our, theirs / our]])


async def _aegra_thread(server, count):
    thread = json.loads((await ask(server.port, post("/threads", {}))).body)["thread_id"]
    body = {"assistant_id": "graph", "stream_mode": ["messages-tuple"]}
    requests = [
        post(
            f"/threads/{thread}/runs/stream",
            body | {"input": {"messages": [{"role": "user", "content": text}]}},
        )
        for text in _questions(count)
    ]
    await _take_turns(server, requests, b"event: messages")


async def _our_thread(server, count):
    options = {"conversation": await new_conversation(server), "background": True, "stream": True}
    requests = [respond("graph", text, **options) for text in _questions(count)]
    await _take_turns(server, requests, b"event: response.output_text.delta")


def _questions(count):
    return [prose(number, 100) for number in range(count)]


async def _take_turns(server, requests, delta):
    connection = await Connection.open(server.port)
    for request in requests:
        body = (await connection.ask(request)).body
        assert body.count(delta) >= 50 and b"END" in body, body[-500:]
    connection.close()


async def thread_bytes(options):
    rows = []
    with Cluster() as postgres, tempfile.TemporaryDirectory(dir=processes.PEERS) as home:
        for name, theirs, ours in [
            ("SQLite", f"sqlite:///{home}/saver.db", f"sqlite:///{home}/gateway.db"),
            ("PostgreSQL", postgres.new_database(), postgres.new_database()),
        ]:
            _run_on_saver(theirs, 0, home)
            empty_saver = await stored_bytes(theirs)
            _run_on_saver(theirs, STORED_TURNS, home)
            async with processes.gateway("hypercorn", "--store", ours, target=APP) as server:
                await server.until_ok("/readiness")
                empty = await stored_bytes(ours)
                await _our_thread(server, STORED_TURNS)
            rows.append([name, *await _growth({theirs: empty_saver, ours: empty})])
            if name == "PostgreSQL":
                await asyncio.gather(vacuum(theirs), vacuum(ours))
                rows.append(["… after VACUUM FULL", *await _growth({theirs: empty_saver, ours: empty})])
    title = f"MB that a thread of {STORED_TURNS} turns adds to an empty store, with indexes"
    yield Table(title, ["store", "LangGraph's saver", "gateway", "saver ÷ gateway"], rows)


def _run_on_saver(url, count, home):
    command = [processes.PEERS / "aegra/bin/python", processes.SERVERS / "graph.py", url]
    lines = "".join(f"{text}\n" for text in _questions(count))
    subprocess.run(command, input=lines, text=True, env={"HOME": home}, cwd=home, check=True)


async def _growth(empty_sizes):
    saver, gateway = [(await stored_bytes(url) - empty) / 1e6 for url, empty in empty_sizes.items()]
    return saver, gateway, saver / gateway
