"""The ledger's rows: sums for each hour, which batches add to."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from gateway.store.accounts import buckets
from gateway.store.database import Transaction

HOUR = 3600
WRITER_SECONDS = 30 * 86400  # how long the store remembers the last batch of a process

# What a report can be grouped by, and the SQL for each.
GROUPS = {
    "tenant": "tenant",
    "key": "key_id",
    "model": "model",
    "upstream": "upstream",
    "day": "hour - hour % 86400",
    "hour": "hour",
}
_TIME_FORMATS = {"day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H:00Z"}


class UsageKey(NamedTuple):
    hour: int  # its start, in seconds since the epoch
    tenant: str
    key_id: str  # empty if there is none, like `upstream`
    model: str
    upstream: str


class Sums(Struct):
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    estimated_requests: int = 0
    unpriced_requests: int = 0


SUMS = Sums.__struct_fields__
_KEY = ", ".join(UsageKey._fields)
_ADD = (
    f"INSERT INTO gw_usage ({_KEY}, {', '.join(SUMS)})"
    f" VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) ON CONFLICT ({_KEY}) DO UPDATE SET "
    + ", ".join(f"{name} = gw_usage.{name} + excluded.{name}" for name in SUMS)
)


class Batch:
    """What one process adds in one commit. A batch that is sent again is not added again."""

    def __init__(self, writer: str, number: int) -> None:
        self.writer = writer
        self.number = number
        self.rows: dict[UsageKey, Sums] = defaultdict(Sums)
        self.costs: dict[tuple[str, str], float] = defaultdict(float)  # by scope and month
        self.tokens: dict[tuple[str, int], int] = defaultdict(int)  # by scope and its limit

    async def write(self, tx: Transaction) -> None:
        if not await self._is_new(tx):
            return
        # Sorted, so that two replicas lock their rows in the same order.
        await tx.many(_ADD, [(*key, *astuple(self.rows[key])) for key in sorted(self.rows)])
        if self.costs:
            await tx.many(
                "INSERT INTO gw_spending (scope, month, cost) VALUES ($1, $2, $3)"
                " ON CONFLICT (scope, month) DO UPDATE SET cost = gw_spending.cost + excluded.cost",
                [(*key, cost) for key, cost in sorted(self.costs.items())],
            )
        for (scope, per_minute), tokens in sorted(self.tokens.items()):
            await buckets.add_tokens(tx, scope, per_minute, tokens)

    async def _is_new(self, tx: Transaction) -> bool:
        if self.number == 1:
            await tx.run(f"DELETE FROM gw_usage_writers WHERE written_at < {{now}} - {WRITER_SECONDS}")
        sql = (
            "INSERT INTO gw_usage_writers (id, last_batch, written_at) VALUES ($1, $2, {now})"
            " ON CONFLICT (id) DO UPDATE SET last_batch = $2, written_at = {now}"
            " WHERE gw_usage_writers.last_batch < $2 RETURNING 1"
        )
        return bool(await tx.rows(sql, self.writer, self.number))


def month_of(seconds: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(seconds))


async def spent_by(tx: Transaction, scope: str, month: str) -> float:
    rows = await tx.rows("SELECT cost FROM gw_spending WHERE scope = $1 AND month = $2", scope, month)
    return rows[0][0] if rows else 0.0


async def spending(tx: Transaction, month: str) -> dict[str, float]:
    """By scope."""
    rows = await tx.rows("SELECT scope, cost FROM gw_spending WHERE month = $1", month)
    return {scope: round(cost, 9) for scope, cost in rows}


async def report(
    tx: Transaction, by: Sequence[str], since: float, until: float, tenant: str | None = None
) -> list[dict[str, Any]]:
    """Of the hours that overlap this time, for one tenant or for all."""
    groups = [GROUPS[name] for name in by]
    sql = f"SELECT {', '.join([*groups, *(f'sum({name})' for name in SUMS)])} FROM gw_usage"
    sql += " WHERE hour > $1 AND hour < $2 AND tenant = coalesce($3, tenant)"
    sql += f" GROUP BY {', '.join(groups)}" if by else ""
    rows = sorted(map(tuple, await tx.rows(sql, int(since) - HOUR, int(until), tenant)))
    return [
        {name: _shown(name, value) for name, value in zip((*by, *SUMS), row, strict=True)} for row in rows
    ]


def _shown(column: str, value: Any) -> Any:
    if column in _TIME_FORMATS:
        return time.strftime(_TIME_FORMATS[column], time.gmtime(value))
    if column in GROUPS:
        return value or None
    return round(value or 0.0, 9) if column == "cost" else int(value or 0)
