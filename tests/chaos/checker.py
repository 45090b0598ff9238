"""Holds what the clients were told against what the store has at the end."""

import asyncio
import re
from collections import Counter

import asyncpg

from tests.agents import texts
from tests.chaos.clients import TERMINAL

CRASHES_SURVIVED = 3


async def check(front, cluster, ledger):
    """The faults, and a count of the final statuses."""
    store, faults, statuses = cluster.store, list(ledger.faults), Counter()
    if left := await _unfinished(store, cluster.lease):
        faults.append(f"{left} runs were left in progress")
    elif kept := await _kept_rows(store):
        faults.append(f"{kept} checkpoints, steps or pauses outlived their runs")
    entries, lives = iter(ledger.entries), await _lives_of_failures(store)

    async def work():
        for entry in entries:
            status, stored = await front.call(entry.tenant, "GET", f"/responses/{entry.id}")
            statuses[stored.get("status", "lost")] += 1
            log = None
            if status == 200 and entry.request.get("background") and entry.request.get("stream") and not left:
                log = [
                    e async for e in front.stream(entry.tenant, "GET", f"/responses/{entry.id}?stream=true")
                ]
            faults.extend(
                f"{entry.id}: {fault}" for fault in _faults(entry, stored if status == 200 else None, log)
            )
            if entry.id in lives:
                harms = [harm for harm in cluster.harms if harm.overlaps(*lives[entry.id])]
                faults.extend(f"{entry.id}: {fault}" for fault in _unexplained(entry, stored, harms))

    await asyncio.gather(*(work() for _ in range(8)))
    return faults, statuses


async def _lives_of_failures(store):
    """When each failed response began and ended."""
    connection = await asyncpg.connect(store)
    try:
        sql = (
            "SELECT id, created_at, (result::json ->> 'ended_at')::float FROM gw_responses WHERE status = $1"
        )
        return {id: life for id, *life in await connection.fetch(sql, "failed")}
    finally:
        await connection.close()


async def _kept_rows(store):
    connection = await asyncpg.connect(store)
    try:
        tables = ("gw_kept_output", "gw_steps", "gw_pauses")
        return sum([await connection.fetchval(f"SELECT count(*) FROM {table}") for table in tables])
    finally:
        await connection.close()


async def _unfinished(store, lease):
    connection = await asyncpg.connect(store)
    for _ in range(int((lease + 2) * 10)):
        left = await connection.fetchval(
            "SELECT count(*) FROM gw_responses WHERE status IN ('queued', 'in_progress')"
        )
        if not left:
            break
        await asyncio.sleep(0.1)
    await connection.close()
    return left


def _unexplained(entry, stored, harms):
    """The faults of a failed response, given the harm that was done during its life."""
    message = stored["error"]["message"]
    crashes = sum(harm.kind != "SIGTERM" for harm in harms)  # a handover is no crash
    if not harms:
        yield f"it failed, and no harm was done meanwhile: {message}"
    if entry.request["model"] not in ("echo", "fragile") and entry.request["background"]:
        if not (times := re.search(r"stopped (\d+) times", message)):
            yield f"a resumable run failed: {message}"
        elif not CRASHES_SURVIVED < int(times[1]) <= crashes:
            yield f"it was given up after {crashes} crashes at most: {message}"


def _faults(entry, stored, log):
    if stored is None:
        yield "acknowledged response lost"
        return
    if any(told != stored for told in entry.told):
        yield f"acknowledged response changed: it is {stored['status']}, and a client was told otherwise"
    if stored["status"] == "completed" and texts(stored) != entry.expected:
        yield f"its output is {texts(stored)}, not {entry.expected}"
    if stored["status"] == "cancelled" and not entry.cancel_asked:
        yield "it was cancelled, and nobody asked for that"
    if entry.told_of_failure and stored["status"] != "failed":
        yield f"its client heard that it failed, and it is {stored['status']}"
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
