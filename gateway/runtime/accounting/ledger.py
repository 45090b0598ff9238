"""Sums usage in memory, and writes it to the store in batches."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from gateway.core.events import Usage
from gateway.core.ids import new_key
from gateway.core.observer import AnswerInfo
from gateway.core.prices import NO_UNITS, ListPrice, Price, Units
from gateway.core.run_request import User
from gateway.core.tasks import TaskOwner
from gateway.fields.estimates import is_estimate
from gateway.runtime.accounting.limiter import Limiter, scopes_of
from gateway.runtime.accounting.list_prices import list_cost, may_be_listed
from gateway.runtime.registry import ANY
from gateway.store.accounts.usage import HOUR, Batch, UsageKey, month_of
from gateway.store.database import Database, Priority, StoreUnavailable

log = logging.getLogger("gateway")

WRITE_SECONDS = 0.5
CLOSE_SECONDS = 3
MAX_TOKENS = 2**32  # of one call. An upstream that reports more must not overflow a column
MAX_NAMES = 100  # that one tenant's clients can choose in an hour, for a model that takes any name

_is_plain_name = re.compile(r"[ -~]{1,128}").fullmatch


class Source(NamedTuple):
    """Who answered a call."""

    upstream: str
    model: str | None
    price: Price | ListPrice | None

    @classmethod
    def of(cls, info: AnswerInfo) -> "Source":
        return cls(info.upstream or "", info.model, info.price)


class Ledger:
    def __init__(self, database: Database, limiter: Limiter) -> None:
        self._database = database
        self._limiter = limiter
        self._open = Batch(new_key(), 1)
        self._sent: Batch | None = None  # until the store has confirmed it
        self._pricing = TaskOwner()
        self._names: dict[str, set[str]] = defaultdict(set)
        self._names_hour = 0

    def model_name(self, user: User, registered: str, asked: str) -> str:
        """Clients cannot make the ledger grow by inventing names."""
        if registered != ANY:
            return registered
        if (hour := _this_hour()) != self._names_hour:
            self._names_hour = hour
            self._names.clear()
        names = self._names[user.tenant]
        if asked not in names and len(names) < MAX_NAMES and _is_plain_name(asked):
            names.add(asked)
        return asked if asked in names else ANY

    def add_request(self, user: User, model: str) -> None:
        self._open.rows[_row(user, model)].requests += 1

    def add_tokens(self, user: User, model: str, usage: Usage) -> None:
        row = _row(user, model)
        self._open.rows[row].estimated_requests += is_estimate(usage)
        self._add_tokens(user, row, _bounded(usage))

    def add_call(
        self, user: User, model: str, source: Source, usage: Usage, is_new: bool, units: Units = NO_UNITS
    ) -> None:
        """A call that is not new has been counted with another of its choices, but for this usage."""
        row, price, requests = _row(user, model, source.upstream), source.price, int(is_new)
        sums = self._open.rows[row]
        sums.requests += requests
        sums.estimated_requests += is_new and is_estimate(usage)
        usage = _bounded(usage)
        self._add_tokens(user, row, usage)

        async def add_list_cost(price: ListPrice) -> None:
            cost = await list_cost(price, source.model or model, usage, units)
            if cost or (cost == 0 and units == NO_UNITS):  # else the list has no price for these units
                self._open.rows[row].unpriced_requests -= requests
                self._add_cost(user, row, cost)

        if isinstance(price, Price):
            return self._add_cost(user, row, price.of(usage, units))
        sums.unpriced_requests += requests  # it stays so if the process ends before the price is found
        if price and may_be_listed(price):
            self._pricing.start_service(add_list_cost(price))

    async def write_forever(self) -> None:
        while True:
            with suppress(StoreUnavailable):  # the sums wait in memory, and grow only with the hours and keys
                await self.write()
            await asyncio.sleep(WRITE_SECONDS)

    async def write(self) -> None:
        await self._confirm_sent()
        if self._open.rows:
            self._sent, self._open = self._open, Batch(self._open.writer, self._open.number + 1)
            await self._confirm_sent()

    async def close(self) -> None:
        await self._pricing.close(CLOSE_SECONDS)
        try:
            async with asyncio.timeout(CLOSE_SECONDS):
                await self.write()
        except (StoreUnavailable, TimeoutError):
            for batch in filter(None, (self._sent, self._open)):
                for row, sums in batch.rows.items():
                    log.error("The store is away, so this usage may be missing from it: %r %r", row, sums)

    async def _confirm_sent(self) -> None:
        if self._sent:
            await self._database.write(self._sent.write, Priority.BACKGROUND)
            self._sent = None

    def _add_tokens(self, user: User, row: UsageKey, usage: Usage) -> None:
        sums = self._open.rows[row]
        sums.input_tokens += usage.input_tokens
        sums.cached_tokens += usage.cached_tokens
        sums.output_tokens += usage.output_tokens
        for allowance in self._limiter.allowances_of(user):
            if allowance.tokens:
                allowance.tokens.add(usage.total_tokens)
                self._open.tokens[allowance.scope, allowance.tokens.limit] += usage.total_tokens

    def _add_cost(self, user: User, row: UsageKey, cost: float) -> None:
        if cost:
            self._open.rows[row].cost += cost
            month = month_of(row.hour)
            for scope in scopes_of(user):  # also without a budget, since one may be set later in the month
                self._open.costs[scope, month] += cost
            for allowance in self._limiter.allowances_of(user):
                allowance.spend(month, cost)


def _this_hour() -> int:
    return int(time.time()) // HOUR * HOUR


def _row(user: User, model: str, upstream: str = "") -> UsageKey:
    return UsageKey(_this_hour(), user.tenant, user.key_id or "", model, upstream)


def _bounded(usage: Usage) -> Usage:
    """Counts that a column can hold and that agree with each other, whatever a backend has reported."""
    input = max(0, min(int(usage.input_tokens), MAX_TOKENS))
    cached = max(0, min(int(usage.cached_tokens), input))
    cache_write = max(0, min(int(usage.cache_write_tokens), input - cached))
    output = max(0, min(int(usage.output_tokens), MAX_TOKENS))
    return Usage(input, output, cached, cache_write)
