"""How cost grows with streams, size, history, stored responses and time."""

import asyncio
import json
import sqlite3
import time
from contextlib import AsyncExitStack, closing

from benchmarks import cases, processes
from benchmarks.compare import KINDS
from benchmarks.load import Connection, ask, get, measure, measure_in_turns, percentile_ms, post
from benchmarks.tables import Table

STREAMS = 5000
REQUESTS = 200_000
STORED = 1_000_000


def respond(model, input=cases.HELLO, **more):
    return post("/responses", {"model": model, "input": input, **more})


async def created(server, request):
    answer = await ask(server.port, request)
    assert answer.status == 200, answer.body
    return json.loads(answer.body)["id"]


async def new_conversation(server):
    return await created(server, post("/conversations", {}))


async def streams(options):
    """Stored streams that each send a delta every two seconds."""
    rows = []
    for kind in KINDS:
        async with processes.gateway(kind) as server:
            await cases.STREAMED_ECHO.checked(server)
            before, connections = server.megabytes(), []
            for _ in range(STREAMS):
                connections.append(await Connection.open(server.port))
                connections[-1].ask(respond("clock", "2 1000", stream=True))
                if len(connections) % 10 == 0:
                    await asyncio.sleep(0.004)
            await asyncio.sleep(3)
            probes = []
            for _ in range(500):
                probes.append((await ask(server.port, get("/health"))).last)
                await asyncio.sleep(0.02)
            assert all(len(each.chunks) > 3 and not each.answer.done() for each in connections)
            each_kb = 1000 * (server.megabytes() - before) / STREAMS
            rows.append(
                [
                    server.name,
                    each_kb,
                    [percentile_ms(probes, 50), percentile_ms(probes, 99), 1000 * max(probes)],
                ]
            )
            for connection in connections:
                connection.close()
    yield Table(f"{STREAMS} open streams", ["server", "KB each", "/health, ms: P50 / P99 / worst"], rows)


async def growth(options):
    async def chain(server, turns):
        id = None
        for _ in range(turns):
            id = await created(server, respond("echo", previous_response_id=id))
        return respond("history", previous_response_id=id)

    async def input(server, count):
        return respond("items", cases.messages(count))

    async def output(server, count):
        return respond("long", str(count), stream=True)

    async def checkpoints(server, count):
        return respond("steps", str(count), stream=True, background=True)

    rows = []
    for name, make, sizes in [
        ("input, messages of 2 KB", input, (50, 500, 5000)),
        ("output, deltas", output, (1000, 10_000, 100_000)),
        ("output, checkpoints of 2 KB", checkpoints, (10, 100, 1000)),
        ("history, turns", chain, (50, 500, 5000)),
    ]:
        if options.case not in name:
            continue
        async with AsyncExitStack() as stack:
            targets = []
            for size in sizes:
                server = await stack.enter_async_context(processes.gateway("hypercorn"))
                server.name = size
                targets.append((server, await make(server, size), 0))
            loads = await measure_in_turns(targets, options.seconds, connections=1)
        # The mean of a round: its median would leave out SQLite's checkpoints.
        times = [1000 / loads[size].rate for size in sizes]
        rows.append([name, list(sizes), times, [times[1] / times[0], times[2] / times[1]]])
    sizes = []
    for turns in (50, 500, 5000):
        async with processes.gateway("hypercorn") as server:
            await server.until_ok("/health")
            empty = _stored_kb(server)
            await chain(server, turns)
            sizes.append(_stored_kb(server) - empty)
    rows.append(["stored KB, turns", [50, 500, 5000], sizes, [sizes[1] / sizes[0], sizes[2] / sizes[1]]])
    yield Table(
        "Ten times the size", ["what grows", "sizes", "mean ms for a request, or KB", "each step"], rows
    )


def _stored_kb(server):
    with closing(sqlite3.connect(server.home / "gateway.db")) as database:
        return database.execute(
            "SELECT page_count * page_size / 1e3 FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


async def million(options):
    async with processes.gateway("uvicorn", "--no-access-log") as server:
        id = None
        for _ in range(10):
            id = await created(server, respond("echo", previous_response_id=id))
        requests = {
            "create": respond("echo"),
            "get": get(f"/responses/{id}"),
            "a turn on 10 turns": respond("history", previous_response_id=id),
            "item reference": respond("items", [{"id": f"msg_{id[5:]}0000"}]),
            "the inspector's list": get("/ui/api/responses"),
        }

        async def times():
            loads = [
                await measure(server, request, options.seconds / 3, connections=1)
                for request in requests.values()
            ]
            return [percentile_ms(load.lasts, 50) for load in loads]

        async def fill():
            connection = await Connection.open(server.port)
            for _ in range(STORED // 100):
                assert (await connection.ask(requests["create"])).status == 200

        few = await times()
        await asyncio.gather(*(fill() for _ in range(100)))
        many = await times()
        rows = [[name, a, b, b / a] for name, a, b in zip(requests, few, many, strict=True)]
        title = f"A million stored responses ({_stored_kb(server) / 1e6:.1f} GB)"
        yield Table(title, ["request", "ms, nearly empty", "ms, with a million", "ratio"], rows)


async def memory(options):
    """A third stored and plain, a third streamed, a third left at their first byte."""
    plain, streamed, endless = (
        respond("echo"),
        respond("echo", stream=True),
        respond("clock", "5 9", stream=True),
    )

    async def work(server, rounds):
        connection = await Connection.open(server.port)
        for _ in range(rounds):
            assert (await connection.ask(plain)).status == (await connection.ask(streamed)).status == 200
            leaver, heard = await Connection.open(server.port), asyncio.Event()
            leaver.ask(endless, lambda _, heard=heard: heard.set())
            await heard.wait()
            leaver.close()
        connection.close()

    rows = []
    for kind in KINDS:
        async with processes.gateway(kind) as server:
            sizes, started = [], time.perf_counter()
            for _ in range(5):
                await asyncio.gather(*(work(server, REQUESTS // (5 * 25 * 3) + 1) for _ in range(25)))
                await asyncio.sleep(0.5)
                sizes.append(server.megabytes())
            rows.append([server.name, sizes, time.perf_counter() - started])
    yield Table(
        f"Memory over {REQUESTS} requests, a third disconnected",
        ["server", "MB after each fifth", "seconds"],
        rows,
    )
