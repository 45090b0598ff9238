"""Counts the examples' side effects, and the webhooks."""

import asyncio
import time
from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos.refunds import read_effects

WEBHOOK_SECONDS = 40  # a delivery that a dead replica had taken is due again after 10 s and a lease


def check_jobs(folder, jobs, interruptions):
    """The faults, and a tally. `check_effects` looks for finished steps that ran again."""
    runs = defaultdict(lambda: defaultdict(list))
    for line in read_effects(folder):
        if line["event"] == "ran":
            runs[line["word"]][line["step"]].append(line)
    faults, tally = [], Counter()
    for job in jobs:
        steps = runs[job.word]
        faults += [f"{job.word} of {job.agent}: {fault}" for fault in _faults(job, steps, interruptions)]
        tally[job.agent] += job.is_closed
        tally["examples' refunds"] += "refund" in steps
        tally["examples' steps repeated"] += sum(len(lines) - 1 for lines in steps.values())
    return faults, tally


def _faults(job, steps, interruptions):
    if unapproved := steps.keys() - job.allowed:
        yield f"{sorted(unapproved)} ran unapproved"
    if job.is_closed and (missing := job.allowed - steps.keys()):
        yield f"{sorted(missing)} never ran"
    for step, lines in steps.items():
        for before, after in pairwise(lines):
            if before.get("key") != after.get("key"):
                yield f"'{step}' ran again with another idempotency key"
            if not any(_explains(harm, before, after) for harm in interruptions):
                yield f"'{step}' ran again, and nothing had interrupted it"


def _explains(harm, before, after):
    # A paused replica may begin a step after the one that replaced it has done so.
    pids = (before["pid"], after["pid"]) if harm.kind == "SIGSTOP" else (before["pid"],)
    return (harm.kind == "database" or harm.pid in pids) and harm.overlaps(before["at"], after["at"])


async def check_webhooks(folder, entries):
    """The faults, and how many ends were announced. Each background response's must be, at least once."""
    ends = {
        (entry.id, f"response.{entry.told[-1].get('status')}")
        for entry in entries
        if entry.request.get("background") and entry.told
    }
    deadline = time.monotonic() + WEBHOOK_SECONDS
    while True:
        heard = {(e["word"], e["step"]) for e in read_effects(folder) if e["event"] == "announced"}
        if ends <= heard or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.5)
    faults = [f"{id}: no webhook said {kind}" for id, kind in ends - heard]
    ids = {id for id, _ in ends}
    faults += [f"{id}: a webhook wrongly said {kind}" for id, kind in heard - ends if id in ids]
    return faults, len(heard)
