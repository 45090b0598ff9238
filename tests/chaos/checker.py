"""Holds what the clients were told against what the store has at the end."""

import asyncio
from collections import Counter

import asyncpg

from tests.agents import texts
from tests.chaos.clients import TERMINAL, call, stream
from tests.chaos.cluster import LEASE


async def check(session, store, ledger):
    """The faults, and a count of the final statuses."""
    faults, statuses = list(ledger.faults), Counter()
    if left := await _unfinished(store):
        faults.append(f"{left} runs were left in progress")
    elif kept := await _kept_rows(store):
        faults.append(f"{kept} checkpoints outlived their runs")
    entries = iter(ledger.entries)

    async def work():
        for entry in entries:
            status, stored = await call(session, entry.tenant, "GET", f"/responses/{entry.id}")
            statuses[stored.get("status", "lost")] += 1
            log = None
            if status == 200 and entry.request.get("background") and entry.request.get("stream") and not left:
                log = [
                    e
                    async for e in stream(session, entry.tenant, "GET", f"/responses/{entry.id}?stream=true")
                ]
            faults.extend(
                f"{entry.id}: {fault}" for fault in _faults(entry, stored if status == 200 else None, log)
            )

    await asyncio.gather(*(work() for _ in range(8)))
    return faults, statuses


async def _kept_rows(store):
    connection = await asyncpg.connect(store)
    try:
        return await connection.fetchval("SELECT count(*) FROM gw_kept_output")
    finally:
        await connection.close()


async def _unfinished(store):
    connection = await asyncpg.connect(store)
    for _ in range(int((LEASE + 2) * 10)):
        left = await connection.fetchval(
            "SELECT count(*) FROM gw_responses WHERE status IN ('queued', 'in_progress')"
        )
        if not left:
            break
        await asyncio.sleep(0.1)
    await connection.close()
    return left


def _faults(entry, stored, log):
    if stored is None:
        yield "acknowledged response lost"
        return
    if any(told != stored for told in entry.told):
        yield f"acknowledged response changed: it is {stored['status']}, and a client was told otherwise"
    if stored["status"] == "completed" and texts(stored) != entry.expected:
        yield f"its output is {texts(stored)}, not {entry.expected}"
    if (
        stored["status"] == "failed"
        and entry.request["model"] == "resumable"
        and "times" not in stored["error"]["message"]
    ):
        yield f"a resumable run failed: {stored['error']}"
    for events in filter(None, (entry.events, log)):
        if [event["sequence_number"] for event in events] != list(range(len(events))):
            yield "its stream has a gap or a repeat"
    if log is not None:
        if log[: len(entry.events)] != entry.events:
            yield "its replay differs from what was streamed"
        if [event["response"] for event in log if event["type"] in TERMINAL] != [stored]:
            yield "its stream does not end once, in the stored response"
        added, done = (
            [e["output_index"] for e in log if e["type"].endswith(f"item.{x}")] for x in ("added", "done")
        )
        if not added == done == list(range(len(added))):
            yield "its items do not open and close in turn"
