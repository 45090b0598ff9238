"""The inspector's search, over responses that were stored before there was an index."""

import asyncio
import json
import random
import statistics
import tempfile
import time
from itertools import accumulate
from urllib.parse import urlencode

from benchmarks import processes
from benchmarks.load import ask, get
from benchmarks.postgres import Cluster
from benchmarks.tables import Table
from gateway.core.items import Message, Text, user_message
from gateway.store import Store
from gateway.store.records import INSERT, EncodedRequest, Record, to_row

SIZES = (100_000, 1_000_000)
VOCABULARY = [f"w{rank}x" for rank in range(50_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))
START = 1.7e9


def record_of(number, rng):
    """15 words in and 60 out, a second apart. One in a hundred failed. `left` and `right` never meet."""
    words = rng.choices(VOCABULARY, cum_weights=ZIPF, k=73)
    asked = " ".join([*words[:13], f"order{number}", "left" if number % 2 else "right"])
    return Record(
        tenant="default",
        id=f"resp_{number:032x}",
        status="failed" if number % 100 == 7 else "completed",
        created_at=START + number,
        response_template={"model": "rare" if number == 5 else f"model{number % 3}"},
        input=[user_message(asked)],
        output=[Message("assistant", [Text(" ".join(words[13:]))])],
    )


async def fill(url, count):
    store, rng = Store(url), random.Random(0)
    for start in range(0, count, 2000):
        records = [record_of(number, rng) for number in range(start, start + 2000)]
        rows = [to_row(record, EncodedRequest.of(record)) for record in records]
        await store.database.write(lambda tx, rows=rows: tx.many(INSERT, rows))
    await store.database.close()


def queries(count):
    return {
        "the newest, with no filter": {},
        "an id": {"q": f"resp_{3:032x}"},
        "a common word": {"q": "w1x"},
        "a word of 1 response in 5,000": {"q": "w33000x"},
        "a word of the oldest response": {"q": "order0"},
        "a word of none": {"q": "absent"},
        "a model of one old response": {"model": "rare"},
        "a model, a status and a word": {"model": "model1", "status": "failed", "q": "w20x"},
        "a word, in one old hour": {
            "q": "w1x",
            "since": START + count / 4,
            "before": START + count / 4 + 3600,
        },
        "two common words that never meet": {"q": "left right"},
    }


async def read(server, query):
    answer = await ask(server.port, get(f"/ui/api/responses?{urlencode(query)}"))
    assert answer.status == 200, answer.body
    return json.loads(answer.body)


async def page_ms(server, query):
    """Until there are 30 rows or no more, as the page asks."""
    started, found = time.perf_counter(), 0
    while True:
        page = await read(server, query)
        found, query = found + len(page["data"]), query | {"before": page["next"]}
        if found >= 30 or not page["next"]:
            return (time.perf_counter() - started) * 1000


async def measure(url, count, postgres=None):
    await fill(url, count)
    async with processes.gateway("uvicorn", "--no-access-log", "--store", url, postgres=postgres) as server:
        await server.until_ok("/readiness")
        cpu = server.cpu_seconds()
        while not (await read(server, {"q": "w1x"}))["is_indexed"]:
            await asyncio.sleep(0.05)
        column = {"CPU seconds to make the index": server.cpu_seconds() - cpu}
        for name, query in queries(count).items():
            column[name] = statistics.median([await page_ms(server, query) for _ in range(5)])
    return column


async def search(options):
    columns = {}
    processes.PEERS.mkdir(parents=True, exist_ok=True)
    for count in SIZES:
        with tempfile.TemporaryDirectory(dir=processes.PEERS) as folder:
            columns[f"SQLite, {count:,}"] = await measure(f"sqlite:///{folder}/store.db", count)
        with Cluster() as cluster:
            columns[f"PostgreSQL, {count:,}"] = await measure(cluster.new_database(), count, cluster)
    names = next(iter(columns.values()))
    rows = [[name, *(column[name] for column in columns.values())] for name in names]
    yield Table("Searching stored responses, ms for a page", ["search", *columns], rows)
