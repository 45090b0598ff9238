"""What one key or one tenant has left, as this process knows it.

Requests are taken from the store before they are served, a second's worth at a time, so replicas cannot
overshoot together. Tokens and dollars are known only when a call ends: the ledger adds them here at once, and
to the store with its next batch, from where the other replicas read them.
"""

import math
import time
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Literal

from gateway.core.rates import RateLeft
from gateway.runtime.capacity import Capacity
from gateway.store.accounts import buckets, usage
from gateway.store.accounts.directory import Directory
from gateway.store.accounts.records import AccountLimits
from gateway.store.accounts.shared_query import SharedQuery
from gateway.store.database import Database, Transaction

FRESH_SECONDS = 0.5


class Bucket:
    """This process's copy of a bucket in the store. Other replicas can only have filled it further."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._used = 0.0
        self._used_at = monotonic()

    @property
    def used(self) -> float:
        return buckets.drained(self._used, monotonic() - self._used_at, self.limit)

    def add(self, amount: float) -> None:
        self._used, self._used_at = self.used + amount, monotonic()

    def raise_to(self, used: float) -> None:
        self.add(max(0, used - self.used))

    def seconds_until_room(self, amount: float) -> float:
        return max(0, self.used + amount - self.limit) * 60 / self.limit


class Allowance:
    def __init__(self, scope: str, limits: AccountLimits, database: Database, directory: Directory) -> None:
        self.scope = scope
        self.limits = limits
        self.requests = Bucket(limits.rpm) if limits.rpm else None
        self.tokens = Bucket(limits.tpm) if limits.tpm else None
        self.permits = 0  # requests that were taken from the store, and are not used yet
        self.prompts = Capacity(0, "tokens", has_tenants=False)  # only counts those of the runs under way
        self.was_read = False
        self._database = database
        self._directory = directory
        self._month, self._spent = "", 0.0
        self._read_at = -FRESH_SECONDS
        self._waiting = 0
        self._reading = SharedQuery(self._read)
        self._taking = SharedQuery(self._take_permits)

    @property
    def spent(self) -> float:
        """Dollars in this month."""
        return self._spent if self._month == usage.month_of(time.time()) else 0.0

    def spend(self, month: str, cost: float) -> None:
        if month >= self._month:
            self._month, self._spent = month, cost + (self._spent if month == self._month else 0)

    async def refresh(self) -> None:
        """Learn what the other replicas have spent."""
        is_stale = monotonic() - self._read_at > FRESH_SECONDS
        if is_stale and (self.tokens or self.limits.budget is not None) and self._directory.is_reachable:
            await self._reading.succeeds()

    async def take_request(self) -> bool:
        """Whether there was one left. While the store is away, this process counts by itself."""
        assert self.requests
        self._waiting += 1
        try:
            while not self.permits:
                if self.requests.seconds_until_room(1):
                    return False
                is_shared = self._directory.is_reachable and await self._taking.succeeds()
                if not (is_shared or self.requests.seconds_until_room(1)):
                    self.requests.add(1)
                    self.permits += 1
        finally:
            self._waiting -= 1
        self.permits -= 1
        return True

    async def _take_permits(self) -> None:
        assert self.requests
        limit = self.requests.limit
        wanted = max(self._waiting, limit // 60)
        take = partial(buckets.take_requests, scope=self.scope, per_minute=limit, wanted=wanted)
        taken, used = await self._database.write(take)
        self.permits += taken
        self.requests.raise_to(used)

    async def _read(self) -> None:
        asked_at, month, tpm = monotonic(), usage.month_of(time.time()), self.limits.tpm

        async def read(tx: Transaction) -> tuple[float, float]:
            tokens = await buckets.level(tx, self.scope, "tokens", tpm) if tpm else 0
            return tokens, await usage.spent_by(tx, self.scope, month)

        tokens, spent = await self._database.read(read)
        # The larger of the two, since the store lacks what this process has not written yet.
        if self.tokens:
            self.tokens.raise_to(tokens)
        self.spend(month, max(0, spent - self.spent))
        self._read_at, self.was_read = asked_at, True


def rates_left(allowances: Sequence[Allowance]) -> list[RateLeft]:
    """For each unit, of the key or the tenant that has less left."""
    requests = [_left(each.requests, -each.permits, "requests") for each in allowances if each.requests]
    tokens = [_left(each.tokens, each.prompts.used, "tokens") for each in allowances if each.tokens]
    return [min(rates) for rates in (requests, tokens) if rates]


def _left(bucket: Bucket, more: int, unit: Literal["requests", "tokens"]) -> RateLeft:
    used = max(0, bucket.used + more)
    return RateLeft(max(0, int(bucket.limit - used)), bucket.limit, math.ceil(used * 60 / bucket.limit), unit)
