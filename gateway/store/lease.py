"""Fencing. A run's row names its owner, a token made anew at each claim, and every write starts by
locking the row under that token. So an owner that has been replaced changes nothing."""

from msgspec import Struct, field

from gateway.core.ids import new_key
from gateway.store.database import Transaction, to_json

RUN = "tenant = $1 AND response_id = $2"


class LeaseLost(Exception):
    """Another replica owns the run now, or has ended it."""


class Lease(Struct, frozen=True):
    tenant: str
    id: str
    owner: str = field(default_factory=new_key)


async def still_held(tx: Transaction, owners: list[str]) -> set[str]:
    """Lock these owners' runs, always in one order. Returns the owners that have one."""
    sql = "SELECT owner FROM gw_runs WHERE owner IN {each $1} ORDER BY owner {locked}"
    return {row[0] for row in await tx.rows(sql, to_json(owners))}


async def hold(tx: Transaction, lease: Lease) -> bool:
    """Lock the run. Returns whether anybody waits for notices of its progress."""
    if not (rows := await tx.rows("SELECT is_watched FROM gw_runs WHERE owner = $1 {locked}", lease.owner)):
        raise LeaseLost
    return bool(rows[0][0])
