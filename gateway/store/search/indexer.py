"""Keeps the index complete, in the background. Storing a response costs only a note in memory.

Notes are lost in a crash, and dropped when too many wait. So a sweep looks for responses that have no entry:
through the whole store when the process starts, which also finds those of earlier formats, and later through
the recent ones.
"""

import asyncio
import math
import time
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from operator import itemgetter

from msgspec import Struct

from gateway.core.outcome import RUNNING
from gateway.store.database import Database, Priority, StoreUnavailable, to_json
from gateway.store.search import blocks
from gateway.store.search.entries import ReadRecords, summary_of, terms_of
from gateway.store.search.tables import BLOCK_ENTRIES, CAN_BE_OPENED, LACKS_POSTINGS, WAS_RUNNING

MAX_NOTES = 10_000
TENANTS_AT_ONCE = 4
SWEEP_ROWS = 2048  # that one query looks at
SWEEP_EVERY_SECONDS = 600
IDLE_SECONDS = 1.0
QUIET_SECONDS = 30  # with no new response for this long, the indexer may take half of the time
BUSY_PAUSE_FACTOR = 30  # until then it takes a thirtieth
LONGEST_PAUSE_SECONDS = 10
LATE_SECONDS = 3600  # beyond the longest run, for a commit that waited and for replicas' clocks
CATCH_UP_SECONDS = 0.2  # that a search spends on the index first

_UNINDEXED = "(SELECT 1 FROM gw_search_entries e WHERE e.response_id = r.id AND e.tenant = r.tenant) IS NULL"
# A sweep goes down the index of (tenant, created_at) in parts.
_UNSWEPT = "FROM gw_responses r WHERE created_at > $1 AND created_at > 0 AND (tenant, created_at) < ($2, $3)"
_DOWNWARDS = "ORDER BY tenant DESC, created_at DESC"
_PART_END = f"SELECT tenant, created_at {_UNSWEPT} {_DOWNWARDS} LIMIT 1 OFFSET {SWEEP_ROWS - 1}"
# By a limit, with room for rows that have come since, and then the rows that share the part's last time.
# Given both ends of the range instead, PostgreSQL reads the whole primary key for it.
_MISSING = f"""
    SELECT tenant, id FROM (
        SELECT * FROM (
            SELECT tenant, created_at, id {_UNSWEPT} {_DOWNWARDS} LIMIT {SWEEP_ROWS + BLOCK_ENTRIES}
        ) part
        UNION
        SELECT tenant, created_at, id FROM gw_responses
        WHERE tenant = $4 AND created_at = $5 AND created_at > 0
    ) r WHERE {_UNINDEXED} {_DOWNWARDS}
"""
_LAST_TENANT = "SELECT max(tenant) FROM gw_responses WHERE created_at > 0"
_BOTTOM = ("", 0.0)
# What no note in this process tells of: the tenant's newest responses and its running ones, if they have no
# entry, and those that have moved on since they got theirs.
_RECENT = f"""
    SELECT id FROM (
        SELECT tenant, id FROM gw_responses r WHERE tenant = $1 AND created_at > 0 AND {CAN_BE_OPENED}
        ORDER BY created_at DESC LIMIT {BLOCK_ENTRIES}
    ) r WHERE {_UNINDEXED}
    UNION
    SELECT response_id FROM gw_runs run WHERE run.tenant = $1 AND (
        SELECT {CAN_BE_OPENED} AND {_UNINDEXED}
        FROM gw_responses r WHERE r.tenant = $1 AND r.id = run.response_id
    )
    UNION
    SELECT response_id FROM gw_search_entries e WHERE tenant = $1 AND {WAS_RUNNING}
        AND status != (SELECT r.status FROM gw_responses r WHERE r.tenant = $1 AND r.id = e.response_id)
    LIMIT {BLOCK_ENTRIES}
"""


class _Sweep(Struct):
    began_at: float
    is_routine: bool  # no response is known to be missing
    position: tuple[str, float] | None = None
    batches: list[tuple[str, list[str]]] = []  # that it has found, each with its tenant


class Indexer:
    def __init__(self, database: Database, read_records: ReadRecords) -> None:
        self._database = database
        self._read_records = read_records
        self._notes: dict[str, list[str]] = {}  # the ids of ended responses, by tenant
        self._note_count = 0
        self._noted_at = 0.0
        self._has_dropped_notes = False
        self._sweep: _Sweep | None = _Sweep(time.time(), is_routine=False)
        self._swept_at = 0.0  # when the last finished sweep began
        self._longest_run_seconds = math.inf
        self._sweeping = asyncio.Lock()

    def note(self, tenant: str, id: str) -> None:
        """This response's end has been committed."""
        self._noted_at = time.time()
        if self._note_count < MAX_NOTES:
            self._note_count += 1
            self._notes.setdefault(tenant, []).append(id)
        else:
            self._has_dropped_notes = True

    async def index_forever(self, longest_run_seconds: float) -> None:
        self._longest_run_seconds, pause = longest_run_seconds, IDLE_SECONDS
        while True:
            await asyncio.sleep(pause)
            started, is_idle = time.monotonic(), True
            with suppress(StoreUnavailable):
                await self._step()
                is_idle = not (self._sweep or self._notes)
            factor = 1 if time.time() - self._noted_at > QUIET_SECONDS else BUSY_PAUSE_FACTOR
            pause = min((time.monotonic() - started) * factor, LONGEST_PAUSE_SECONDS)
            pause = max(pause, IDLE_SECONDS if is_idle else 0)

    async def catch_up(self, tenant: str) -> bool:
        """Work on the index for a moment. Returns whether it should now have all the tenant's responses."""
        deadline = time.monotonic() + CATCH_UP_SECONDS
        recent = [id for (id,) in await self._database.rows(_RECENT, tenant)]
        await self._index(tenant, recent)
        while await self._index_noted(tenant):
            if time.monotonic() > deadline:
                return False
        while self._has_dropped_notes or (self._sweep and not self._sweep.is_routine):
            if time.monotonic() > deadline:
                return False
            await self._sweep_on()
        return len(recent) < BLOCK_ENTRIES

    async def _step(self) -> None:
        await asyncio.gather(*map(self._index_noted, list(islice(self._notes, TENANTS_AT_ONCE))))
        await self._sweep_on()
        sql = f"SELECT tenant, number, added + removed FROM gw_search_blocks WHERE {LACKS_POSTINGS} LIMIT 4"
        for tenant, number, changes in await self._database.rows(sql):
            await blocks.build_postings(self._database, tenant, number, changes)

    async def _index_noted(self, tenant: str) -> bool:
        """One batch. Returns whether the tenant has more, which then wait behind the other tenants'."""
        ids = self._notes.get(tenant, [])[:BLOCK_ENTRIES]
        await self._index(tenant, ids)
        # Only now, so that a search that comes meanwhile does not take them for indexed.
        noted, done = self._notes.pop(tenant, []), set(ids)
        if rest := [id for id in noted if id not in done]:
            self._notes[tenant] = rest
        self._note_count -= len(noted) - len(rest)
        return len(ids) == BLOCK_ENTRIES and bool(rest)

    async def _sweep_on(self) -> None:
        """Index one batch of the sweep, or look for more. Begins a sweep if one is due."""
        async with self._sweeping:
            is_due = self._has_dropped_notes or time.time() - self._swept_at > SWEEP_EVERY_SECONDS
            if is_due and not self._sweep:
                self._sweep = _Sweep(time.time(), is_routine=not self._has_dropped_notes)
                self._has_dropped_notes = False
            if not (sweep := self._sweep):
                return
            if sweep.batches:
                await self._index(*sweep.batches[0])
                del sweep.batches[0]
            elif sweep.position != _BOTTOM:
                await self._find_missing(sweep)
            if sweep.position == _BOTTOM and not sweep.batches:
                self._sweep, self._swept_at = None, sweep.began_at

    async def _find_missing(self, sweep: _Sweep) -> None:
        # A foreground response is stored at its end, under the time of its start.
        since, rows = max(0.0, self._swept_at - self._longest_run_seconds - LATE_SECONDS), self._database.rows
        start = sweep.position or ((await rows(_LAST_TENANT))[0][0] or "", math.inf)
        [(tenant, created_at)] = await rows(_PART_END, since, *start) or [_BOTTOM]
        missing = await rows(_MISSING, since, *start, tenant, created_at)
        sweep.position = (tenant, created_at)
        for tenant, group in groupby(missing, itemgetter(0)):
            ids = [id for _, id in group]
            sweep.batches += [
                (tenant, ids[at : at + BLOCK_ENTRIES]) for at in range(0, len(ids), BLOCK_ENTRIES)
            ]

    async def _index(self, tenant: str, ids: list[str]) -> None:
        if not ids:
            return
        entries = [
            blocks.Entry(
                record.id, record.created_at, record.status, to_json(summary_of(record)), terms_of(record)
            )
            async for record in self._read_records(tenant, ids)
            if not record.is_transient and (record.background or record.status not in RUNNING)
        ]
        write = partial(blocks.add, tenant=tenant, entries=entries)
        if block := await self._database.write(write, Priority.BACKGROUND):
            await blocks.build_postings(self._database, tenant, *block)
