"""Writes timelines in the background, a row for each attempt. No run waits for that.

So a crash loses what a timeline gained in its last moments, and nothing else.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from gateway.core.timeline import Attempt, Raised, Timeline
from gateway.store.database import Database, Priority, Row, StoreUnavailable, Transaction, to_json
from gateway.store.records import Record

WRITE_SECONDS = 0.5
BATCH = 200
MAX_UNWRITTEN = 10_000
MAX_ATTEMPTS = 50  # the latest of a response

_OF_RESPONSE = "FROM gw_timelines WHERE tenant = $1 AND response_id = $2"
_PUT = """
    INSERT INTO gw_timelines (tenant, response_id, started_at, attempt, exceptions)
    VALUES ($1, $2, $3, $4, $5) ON CONFLICT (response_id, tenant, started_at)
    DO UPDATE SET attempt = $4, exceptions = $5
"""
_TRIM = f"""
    DELETE {_OF_RESPONSE} AND started_at <= (
        SELECT started_at {_OF_RESPONSE} ORDER BY started_at DESC LIMIT 1 OFFSET {MAX_ATTEMPTS}
    )
"""

ResponseKey = tuple[str, str, float]  # the tenant, the id and the time: a client can use an id again


class Timelines:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: dict[Timeline, ResponseKey] = {}
        self._writing = asyncio.Lock()

    def start(self, record: Record, is_resumed: bool, answers: str | None) -> Timeline:
        return Timeline(
            Attempt(time.time(), is_resumed, answers),
            partial(self._note_change, (record.tenant, record.id, record.created_at), record.background),
        )

    async def write_forever(self) -> None:
        try:
            while True:
                await asyncio.sleep(WRITE_SECONDS)
                await self._write_all()
        finally:
            await self._write_all()

    async def attempts(self, tenant: str, id: str) -> list[Attempt]:
        return [msgspec.json.decode(text, type=Attempt) for text in await self._read("attempt", tenant, id)]

    async def exceptions(self, tenant: str, id: str) -> list[Raised]:
        texts = await self._read("exceptions", tenant, id)
        return [raised for text in texts for raised in msgspec.json.decode(text, type=list[Raised])]

    async def _read(self, column: str, tenant: str, id: str) -> list[str]:
        await self._write_all()
        rows = await self._database.rows(f"SELECT {column} {_OF_RESPONSE} ORDER BY started_at", tenant, id)
        return [text for (text,) in rows]

    def _note_change(self, key: ResponseKey, is_background: bool, timeline: Timeline) -> None:
        # Nobody can open a foreground response before it ends.
        if (is_background or timeline.attempt.ending) and len(self._unwritten) < MAX_UNWRITTEN:
            self._unwritten[timeline] = key

    async def _write_all(self) -> None:
        async with self._writing:
            with suppress(StoreUnavailable):
                for _ in range(0, len(self._unwritten), BATCH):
                    await self._write_batch()

    async def _write_batch(self) -> None:
        batch = {timeline: self._unwritten.pop(timeline) for timeline in list(islice(self._unwritten, BATCH))}
        rows = [
            (key, each.attempt.started_at, to_json(each.attempt), to_json(each.exceptions))
            for each, key in batch.items()
        ]
        resumed = [key[:2] for each, key in batch.items() if each.attempt.is_resumed]
        try:
            passed_over = await self._database.write(
                partial(_put, rows=rows, resumed=resumed), Priority.BACKGROUND
            )
        except StoreUnavailable:
            self._unwritten |= batch
            raise
        self._unwritten |= {timeline: key for timeline, key in batch.items() if key in passed_over}


async def _put(tx: Transaction, rows: Sequence[Row], resumed: Sequence[Row]) -> set[tuple[Any, ...]]:
    """The responses are locked, so that nothing is left of one that is being deleted.

    Returns those that another holds: waiting for them could deadlock with a commit that several runs share.
    """
    sql = "SELECT tenant, id, created_at FROM gw_responses WHERE id IN {each $1}"
    ids = to_json([key[1] for key, *_ in rows])
    locked = {tuple(row) for row in await tx.rows(sql + " {unless_locked}", ids)}
    await tx.many(_PUT, [(*key[:2], *rest) for key, *rest in rows if key in locked])
    if resumed:
        await tx.many(_TRIM, resumed)
    return {tuple(row) for row in await tx.rows(sql, ids)} - locked
