"""The turns of one conversation or chain wait in a queue, and can ask the one ahead to stop.

The column `lane` names a run's queue.
"""

from typing import Literal

from gateway.core.errors import CONVERSATION_LOCKED, RATE_LIMITED, GatewayError
from gateway.store.database import Transaction
from gateway.store.lease import RUN

StopRequest = Literal["cancelled", "steered"]

MAX_QUEUED_TURNS = 9
WAITING = "waiting"  # the owner of a run that no replica holds until its `lease_until`, or until it is woken

# A turn ended that others may be queued behind.
QUEUE_TOPIC = "lanes"


def stop_topic(id: str) -> str:
    return f"stop {id}"


async def queue_of(tx: Transaction, tenant: str, id: str) -> str | None:
    """The queue for a turn that chains from this response, while that runs."""
    sql = f"UPDATE gw_runs SET lane = coalesce(lane, response_id) WHERE {RUN} RETURNING lane"
    rows = await tx.rows(sql, tenant, id)
    return rows[0][0] if rows else None


async def turns_in(tx: Transaction, tenant: str, queue: str) -> dict[str, int]:
    """The place of each unfinished turn, by its response's id, with the running one first."""
    sql = "SELECT response_id, place FROM gw_runs WHERE tenant = $1 AND lane = $2 ORDER BY place"
    return {row[0]: row[1] for row in await tx.rows(sql, tenant, queue)}


async def join(tx: Transaction, tenant: str, queue: str, steering: bool) -> int:
    """A new turn's place among those of one conversation or chain: 0 if it is alone."""
    if not (ahead := await turns_in(tx, tenant, queue)):
        return 0
    if not steering:
        message = "Another turn is running on this conversation. Wait for it to end, or cancel it."
        raise GatewayError(message, code=CONVERSATION_LOCKED, param="conversation")
    if len(ahead) > MAX_QUEUED_TURNS:
        message = f"{MAX_QUEUED_TURNS} turns are already waiting here."
        raise GatewayError(message, status=429, code=RATE_LIMITED, retry_after=1)
    await request_stop(tx, tenant, next(iter(ahead)), "steered")
    return max(ahead.values()) + 1


async def request_stop(tx: Transaction, tenant: str, id: str, why: StopRequest) -> None:
    await tx.run(
        "UPDATE gw_runs SET stop = $3, lease_until = CASE WHEN owner = $4 THEN {now} ELSE lease_until END"
        f" WHERE {RUN} AND (stop IS NULL OR stop = 'steered')",
        *(tenant, id, why, WAITING),
    )
    tx.notify(stop_topic(id))
