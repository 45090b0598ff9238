"""Usage and cost over time, and the upstreams' health."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange
from gateway.http.inspector.viewer import HIDDEN_MODEL, is_end_user, is_hidden, is_operator
from gateway.http.paging import integer, query_of
from gateway.store.accounts import usage

DAY = 86400
MAX_DAYS = 366
MAX_HOURLY_DAYS = 3
MAX_SERIES = 7  # the smaller ones are added up
OTHERS = "all others"

# The sums that end users see. The cost is left out, since it is the app that pays.
_COUNTS = ("requests", "input_tokens", "cached_tokens", "output_tokens")


async def report(exchange: Exchange) -> None:
    """The operator's covers all tenants. Anybody else's is of their own."""
    query, sees_all = query_of(exchange, "days", "by"), is_operator(exchange)
    groups = ["model", "tenant", "key", "upstream"] if sees_all else ["model"]
    if (by := query.get("by", "model")) not in groups:
        raise GatewayError(f"'by' must be {' or '.join(groups)}.", param="by")
    if not 1 <= (days := integer(query, "days", 1)) <= MAX_DAYS:
        raise GatewayError(f"'days' must be from 1 to {MAX_DAYS}.", param="days")
    unit, step = ("hour", usage.HOUR) if days <= MAX_HOURLY_DAYS else ("day", DAY)
    end = (int(time.time()) // step + 1) * step
    start, tenant = end - days * DAY, None if sees_all else exchange.tenant
    read = partial(usage.report, by=[unit, by], since=start, until=end, tenant=tenant)
    rows = await exchange.runtime.store.database.read(read)
    for row in rows:
        row["name"] = HIDDEN_MODEL if by == "model" and is_hidden(exchange, row[by]) else row[by] or "none"
        row["index"] = int(datetime.fromisoformat(row[unit]).replace(tzinfo=UTC).timestamp() - start) // step
    series = _series(rows, (end - start) // step, _COUNTS if is_end_user(exchange) else usage.SUMS)
    await exchange.json(
        {"start": start, "step": step, "series": series, "groups": groups, "is_operator": sees_all}
    )


async def upstreams(exchange: Exchange) -> None:
    if not is_operator(exchange):
        raise GatewayError("Only the operator sees the upstreams.", status=403, code="forbidden")
    servers = [
        {"model": entry.name, "upstream": label, "is_healthy": is_healthy, "in_flight": in_flight}
        for entry in exchange.runtime.models.entries.values()
        if not entry.alias_of
        for label, is_healthy, in_flight in entry.backend.health()
    ]
    await exchange.json({"data": servers})


def _series(rows: list[dict[str, Any]], length: int, sums: Sequence[str]) -> list[dict[str, Any]]:
    """For each name, every sum as a list over time. Those with the most tokens come first."""
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row["name"]] += row["input_tokens"] + row["output_tokens"] + row["requests"]
    names = [name for name, _ in sizes.most_common(MAX_SERIES)] + [OTHERS] * (len(sizes) > MAX_SERIES)
    series: dict[str, dict[str, Any]] = {name: {sum: [0] * length for sum in sums} for name in names}
    for row in rows:
        for sum, values in series.get(row["name"], series[names[-1]]).items():
            values[row["index"]] += row[sum]
    return [{"name": name, **values} for name, values in series.items()]
