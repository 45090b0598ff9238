"""A process's copy of the keys and the tenants' limits, so that no request has to ask the store."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from gateway.store.accounts import records
from gateway.store.accounts.records import NO_LIMITS, AccountLimits, ApiKey
from gateway.store.accounts.shared_query import SharedQuery
from gateway.store.database import Database

POLL_SECONDS = 0.4
FRESH_SECONDS = 0.02  # wrong keys cause at most one query in this time


class Directory:
    def __init__(self, database: Database, on_change: Callable[[], None]) -> None:
        self.was_read = False
        self.is_reachable = False
        self.by_digest: dict[str, ApiKey] = {}  # revoked and expired ones too
        self.by_id: dict[str, ApiKey] = {}
        self.limits: dict[str, AccountLimits] = {}  # by scope, of those that have any
        self._database = database
        self._on_change = on_change
        self._revision = 0
        self._asked_at = 0.0
        self._reading = SharedQuery(self._read)

    async def refresh(self) -> None:
        self.is_reachable = await self._reading.succeeds()

    async def refresh_for_unknown_key(self) -> None:
        """It may have been made just now."""
        if self.is_reachable:
            await asyncio.sleep(max(0, self._asked_at + FRESH_SECONDS - monotonic()))
            await self.refresh()

    async def _read(self) -> None:
        self._asked_at = monotonic()
        changes = await self._database.read(partial(records.changed_since, revision=self._revision))
        for revision, record in changes:
            self._revision = revision
            if isinstance(record, ApiKey) and record.is_deleted:
                self.by_digest.pop(record.digest, None)
                self.by_id.pop(record.id, None)
            elif isinstance(record, ApiKey):
                self.by_digest[record.digest] = self.by_id[record.id] = record
            if record.limits == NO_LIMITS:
                self.limits.pop(record.scope, None)
            else:
                self.limits[record.scope] = record.limits
        self.was_read = True
        if changes:
            self._on_change()
