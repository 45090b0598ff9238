"""What a history takes on disk when each turn sends all of it again."""

import json
import random
import sqlite3
import tempfile
from contextlib import closing

from benchmarks import agent_turn, processes
from benchmarks.load import Connection
from benchmarks.postgres import Cluster, table_bytes
from benchmarks.scale import respond
from benchmarks.tables import Table

TURNS = 300
HISTORY_BYTES = 1_000_000


def prose(seed, size):
    """Random words, so that compression gains little."""
    rng = random.Random(seed)
    return "".join(rng.choices("etaoinshrdlucmfwyp    ", k=size))


async def stored_bytes(url):
    """For SQLite, the file once its WAL is in it."""
    if not url.startswith("sqlite:"):
        return await table_bytes(url)
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
        return database.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


async def history(options):
    rows = []
    with Cluster() as postgres, tempfile.TemporaryDirectory(dir=processes.PEERS) as folder:
        for name, url in [
            ("SQLite", f"sqlite:///{folder}/store.db"),
            ("PostgreSQL", postgres.new_database()),
        ]:
            async with processes.gateway("hypercorn", "--store", url) as server:
                await server.until_ok("/readiness")
                empty, sent = await stored_bytes(url), await _take_turns(server)
                rows.append([name, sent / 1e6, empty / 1e6, await stored_bytes(url) / 1e6])
    title = f"{TURNS} stored turns that each resend a history that grows to 1 MB, with tools and instructions"
    yield Table(title, ["store", "MB sent", "MB on disk, empty", "MB on disk"], rows)


async def _take_turns(server):
    """As in a coding agent: answers come back with their ids, and each turn adds a call and its result."""
    template = agent_turn.responses("")[1]
    options = {"tools": template["tools"], "instructions": template["instructions"]}
    connection, items, sent, rng = await Connection.open(server.port), [], 0, random.Random(0)
    for turn in range(TURNS):
        size = int((HISTORY_BYTES / TURNS - 400) * rng.uniform(0.05, 1.95))
        items += [
            {
                "type": "function_call",
                "id": f"fc_{turn}",
                "call_id": f"c{turn}",
                "name": "tool_0",
                "arguments": "{}",
            },
            {"type": "function_call_output", "call_id": f"c{turn}", "output": prose(turn, size)},
        ]
        answer = await connection.ask(request := respond("coder", items, **options))
        assert answer.status == 200, answer.body
        items += json.loads(answer.body)["output"]
        sent += len(request)
    connection.close()
    return sent
