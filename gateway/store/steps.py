"""Journals: the finished steps of a turn. One lasts through the turn's crashes, and through its pauses.

A journal's id is that of the turn's first response.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.core.events import Usage
from gateway.store.database import Database, Transaction, to_json
from gateway.store.groups import GroupWriter
from gateway.store.lease import Lease

JOURNAL = "tenant = $1 AND journal_id = $2"
_INSERT = "INSERT INTO gw_steps (tenant, journal_id, number, step)"


class SavedError(Struct, omit_defaults=True):
    classes: list[str]  # as `module:name`, its own first and then its bases
    args: list[Any] = []
    attributes: dict[str, Any] = {}


class StepRecord(Struct, omit_defaults=True):
    name: str
    number: int  # in the order in which they finished
    value: Raw
    fingerprint: str = ""  # of its arguments
    error: SavedError | None = None
    usage: Usage | None = None
    # In the conversation's state: the owner of a part, a key in it, and its new value.
    changed: list[tuple[str, str, Any]] = []
    removed: list[tuple[str, str]] = []
    beside: list[str] = []  # the unfinished steps whose changes are in those values too


StepRow = tuple[str, str, int, str]

_decode_steps = msgspec.json.Decoder(list[StepRecord]).decode


def to_step_row(tenant: str, journal_id: str, step: StepRecord) -> StepRow:
    return tenant, journal_id, step.number, to_json(step)


async def insert_steps(tx: Transaction, rows: Sequence[StepRow]) -> None:
    if rows:
        await tx.many(f"{_INSERT} VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING", rows)


async def delete_steps(tx: Transaction, tenant: str, journal_id: str, numbers: list[int]) -> None:
    rows = [(tenant, journal_id, number) for number in numbers]
    if rows:
        await tx.many(f"DELETE FROM gw_steps WHERE {JOURNAL} AND number = $3", rows)


async def delete_journal(tx: Transaction, tenant: str, journal_id: str) -> None:
    """With the pause and the messages that belong to it."""
    tables = ("gw_pauses", "gw_steps", "gw_inbox")
    await tx.run_all([(f"DELETE FROM {table} WHERE {JOURNAL}", (tenant, journal_id)) for table in tables])


class Journals:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._groups = GroupWriter(database, f"{_INSERT} SELECT $2, $3, $4, $5")

    def add(self, lease: Lease, row: StepRow) -> asyncio.Future[None]:
        return self._groups.write(lease, *row)

    async def read(self, tenant: str, journal_id: str) -> list[StepRecord]:
        sql = f"SELECT {{concat}}(step, ',') FROM gw_steps WHERE {JOURNAL}"
        [(text,)] = await self._database.rows_together(sql, tenant, journal_id)
        return sorted(_decode_steps(f"[{text or ''}]"), key=lambda step: step.number)
