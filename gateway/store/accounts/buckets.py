"""Rate limits as leaky buckets. Each holds a minute's worth, and empties in a minute."""

from typing import Literal

from gateway.store.database import Transaction

Unit = Literal["requests", "tokens"]

_SELECT = "SELECT used, {now} - used_at FROM gw_buckets WHERE scope = $1 AND unit = $2"


def drained(used: float, seconds: float, per_minute: int) -> float:
    return max(0.0, used - max(0.0, seconds) * per_minute / 60)


async def level(tx: Transaction, scope: str, unit: Unit, per_minute: int) -> float:
    rows = await tx.rows(_SELECT, scope, unit)
    return drained(rows[0][0], rows[0][1], per_minute) if rows else 0.0


async def take_requests(tx: Transaction, scope: str, per_minute: int, wanted: int) -> tuple[int, float]:
    """As many as there is room for, and the level afterwards."""
    used = await _locked_level(tx, scope, "requests", per_minute)
    taken = max(0, min(wanted, int(per_minute - used)))
    await _set_level(tx, scope, "requests", used + taken)
    return taken, used + taken


async def add_tokens(tx: Transaction, scope: str, per_minute: int, tokens: int) -> None:
    """They have been spent, so the bucket takes them even if it overflows."""
    await _set_level(tx, scope, "tokens", await _locked_level(tx, scope, "tokens", per_minute) + tokens)


async def _locked_level(tx: Transaction, scope: str, unit: Unit, per_minute: int) -> float:
    [(used, seconds)] = await tx.rows(
        "INSERT INTO gw_buckets (scope, unit, used, used_at) VALUES ($1, $2, 0, {now})"
        " ON CONFLICT (scope, unit) DO UPDATE SET used = gw_buckets.used RETURNING used, {now} - used_at",
        scope,
        unit,
    )
    return drained(used, seconds, per_minute)


async def _set_level(tx: Transaction, scope: str, unit: Unit, used: float) -> None:
    sql = "UPDATE gw_buckets SET used = $3, used_at = {now} WHERE scope = $1 AND unit = $2"
    await tx.run(sql, scope, unit, used)
