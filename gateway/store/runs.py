"""Unfinished responses: who owns each, and how it ends.

An owner's writes can be repeated, since a commit whose answer was lost has to be sent again.
Locks are taken in this order: idempotency key, conversation, run.
"""

from typing import Literal

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.store import conversations
from gateway.store.database import Database, Transaction, to_json
from gateway.store.lease import Lease, LeaseLost, hold, still_held
from gateway.store.log import Frames, insert
from gateway.store.records import INSERT, Record, index_items, to_row
from gateway.store.responses import lasting

StopRequest = Literal["cancelled", "steered"]

IDEMPOTENCY_SECONDS = 24 * 3600
MAX_QUEUED_TURNS = 9

_RUN = "tenant = $1 AND response_id = $2"


class Idempotency(Struct, frozen=True):
    key_hash: str
    body_hash: str


class Resumable(Struct, frozen=True):
    backend: str
    request: str


class Admission(Struct):
    repeat_of: str | None = None  # the idempotency key has a response already; nothing was written
    queued: bool = False  # behind a turn that it steers
    conversation_position: int | None = None


class Orphan(Struct):
    tenant: str
    id: str
    owner: str
    resumable_by: str | None
    unowned_for: float


class Claim(Struct):
    lease: Lease
    crashes: int
    stop: StopRequest | None
    request: str | None
    checkpoint: str | None


def stop_topic(id: str) -> str:
    return f"stop {id}"


# A turn ended that others may be queued behind.
LANES_TOPIC = "lanes"


class Runs:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database = database
        self.lease_seconds = float(lease_seconds)

    async def save(self, record: Record) -> None:
        """Store a response that ended before anybody heard of it."""

        async def write(tx: Transaction) -> None:
            await tx.run(INSERT, *to_row(record))  # encoded late, so that a queue holds no second copy
            await index_items(tx, record, record.input + record.output)

        await self._database.write(write)

    async def admit(
        self,
        record: Record,
        lease: Lease,
        *,
        steering: bool = False,
        idempotency: Idempotency | None = None,
        resumable: Resumable | None = None,
    ) -> Admission:
        """Store a response as running, under a lease."""
        tenant, id, row = record.tenant, record.id, to_row(record)

        async def write(tx: Transaction) -> Admission:
            if idempotency and (first := await _reserve(tx, lease, idempotency)):
                return Admission(repeat_of=first)
            lane = position = None
            if lane := record.conversation_id:
                if (position := await conversations.lock(tx, tenant, lane)) is None:
                    raise conversations.missing(lane, "conversation")
            elif steering and record.previous_id:
                sql = f"UPDATE gw_runs SET lane = coalesce(lane, response_id) WHERE {_RUN} RETURNING lane"
                if rows := await tx.rows(sql, tenant, record.previous_id):
                    lane = rows[0][0]
            place = await _join(tx, tenant, lane, steering) if lane else 0
            if not await tx.rows(INSERT + " ON CONFLICT DO NOTHING RETURNING 1", *row):
                raise GatewayError(f"A response with id '{id}' already exists.", param="response_id")
            if lane:
                await _set_start(tx, lease, "queued" if place else "in_progress", position)
            await index_items(tx, record, record.input)
            await tx.run(
                "INSERT INTO gw_runs VALUES ($1, $2, $3, {now} + $4, 0, $5, $6, $7, NULL)",
                *(tenant, id, lease.owner, self.lease_seconds, resumable and resumable.backend, lane, place),
            )
            if resumable:
                await tx.run(
                    "INSERT INTO gw_resume_points VALUES ($1, $2, '{}', $3)", tenant, id, resumable.request
                )
            return Admission(queued=place > 0, conversation_position=position)

        return await self._database.write(write)

    async def is_first_in_lane(self, lease: Lease) -> bool:
        return not await self._database.rows(
            "SELECT 1 FROM gw_runs me JOIN gw_runs other"
            " ON other.tenant = me.tenant AND other.lane = me.lane AND other.place < me.place"
            " WHERE me.tenant = $1 AND me.response_id = $2",
            *(lease.tenant, lease.id),
        )

    async def leave_queue(self, lease: Lease, conversation_id: str | None) -> int | None:
        """Mark a queued turn as started. Returns its conversation's length."""

        async def write(tx: Transaction) -> int | None:
            position = (
                await conversations.lock(tx, lease.tenant, conversation_id) if conversation_id else None
            )
            await hold(tx, lease)
            await _set_start(tx, lease, "in_progress", position)
            return position

        return await self._database.write(write)

    async def checkpoint(self, lease: Lease, frames: Frames, output: list[Item], checkpoint: str) -> None:
        key, output_json = (lease.tenant, lease.id), to_json(output)

        async def write(tx: Transaction) -> None:
            await hold(tx, lease)
            await insert(tx, [(lease, frames)])
            await tx.run(
                "UPDATE gw_responses SET output = $3 WHERE tenant = $1 AND id = $2", *key, output_json
            )
            await tx.run(f"UPDATE gw_resume_points SET checkpoint = $3 WHERE {_RUN}", *key, checkpoint)

        await self._database.write(write)

    async def finish(self, lease: Lease, record: Record, frames: Frames) -> None:
        """The result, its last events and the conversation's new items, in one commit."""
        key = (lease.tenant, lease.id)
        result, output = to_json(record.result), to_json(record.output)

        async def write(tx: Transaction) -> None:
            conversation = record.conversation_id if record.expires_at is None else None
            length = await conversations.lock(tx, lease.tenant, conversation) if conversation else None
            if not await _remove(tx, lease):
                sql = "SELECT 1 FROM gw_responses WHERE tenant = $1 AND id = $2 AND result = $3"
                if await tx.rows(sql, *key, result):
                    return  # this very commit, sent again
                raise LeaseLost
            await tx.run(
                "UPDATE gw_responses SET status = $3, result = $4, output = $5, expires_at = $6"
                " WHERE tenant = $1 AND id = $2",
                *(*key, record.status, result, output, record.expires_at),
            )
            await index_items(tx, record, record.output)
            await insert(tx, [(lease, frames)])
            if conversation and length is not None and record.status in ("completed", "incomplete"):
                items = record.input + lasting(record.output)
                await conversations.append(tx, lease.tenant, conversation, length, items)

        await self._database.write(write)

    async def discard(self, lease: Lease, idempotency: Idempotency | None) -> None:
        """Forget a run that was refused before anybody heard of it."""
        key = (lease.tenant, lease.id)

        async def write(tx: Transaction) -> None:
            if idempotency:
                await tx.run(
                    f"DELETE FROM gw_idempotency WHERE {_RUN} AND key_hash = $3", *key, idempotency.key_hash
                )
            if await _remove(tx, lease):
                await tx.run("DELETE FROM gw_responses WHERE tenant = $1 AND id = $2", *key)
                await tx.run(f"DELETE FROM gw_item_owners WHERE {_RUN}", *key)

        await self._database.write(write)

    async def hand_over(self, lease: Lease) -> None:
        """Let another replica claim the run now. This is not counted as a crash."""
        sql = f"UPDATE gw_runs SET owner = '', lease_until = {{now}} WHERE {_RUN} AND owner = $3"
        await self._database.write(lambda tx: tx.run(sql, lease.tenant, lease.id, lease.owner))

    async def renew(self, owners: list[str]) -> set[str]:
        """Extend these leases. Returns those that are still held."""

        async def write(tx: Transaction) -> set[str]:
            held = await still_held(tx, owners)
            sql = "UPDATE gw_runs SET lease_until = {now} + $1 WHERE owner IN {each $2}"
            await tx.run(sql, self.lease_seconds, to_json(owners))
            return held

        return await self._database.write(write)

    async def request_stop(self, tenant: str, id: str, why: StopRequest) -> None:
        await self._database.write(lambda tx: _request_stop(tx, tenant, id, why))

    async def stop_request(self, lease: Lease) -> StopRequest | None:
        rows = await self._database.rows(f"SELECT stop FROM gw_runs WHERE {_RUN}", lease.tenant, lease.id)
        return rows[0][0] if rows else None

    async def orphans(self) -> list[Orphan]:
        rows = await self._database.rows(
            "SELECT tenant, response_id, owner, CASE WHEN stop IS NULL THEN resumable_by END,"
            " {now} - lease_until FROM gw_runs WHERE lease_until <= {now}"
        )
        return [Orphan(*row) for row in rows]

    async def claim(self, orphan: Orphan, lease: Lease) -> Claim | None:
        key = (orphan.tenant, orphan.id)

        async def write(tx: Transaction) -> Claim | None:
            rows = await tx.rows(
                "UPDATE gw_runs SET owner = $4, lease_until = {now} + $5, crashes = crashes + $6"
                f" WHERE {_RUN} AND owner = $3 AND lease_until <= {{now}} RETURNING crashes, stop",
                *(*key, orphan.owner, lease.owner, self.lease_seconds, int(orphan.owner != "")),
            )
            if not rows:
                return None
            points = await tx.rows(f"SELECT request, checkpoint FROM gw_resume_points WHERE {_RUN}", *key)
            return Claim(lease, *rows[0], *(points[0] if points else (None, None)))

        return await self._database.write(write)


async def _reserve(tx: Transaction, lease: Lease, idempotency: Idempotency) -> str | None:
    """Take the key for this response, or return the response that has it."""
    key = (lease.tenant, idempotency.key_hash)
    if await tx.rows(
        "INSERT INTO gw_idempotency VALUES ($1, $2, $3, $4, {now} + $5) ON CONFLICT (tenant, key_hash)"
        " DO UPDATE SET body_hash = $3, response_id = $4, expires_at = {now} + $5"
        " WHERE gw_idempotency.expires_at < {now} RETURNING 1",
        *(*key, idempotency.body_hash, lease.id, float(IDEMPOTENCY_SECONDS)),
    ):
        return None
    [(body_hash, first)] = await tx.rows(
        "SELECT body_hash, response_id FROM gw_idempotency WHERE tenant = $1 AND key_hash = $2", *key
    )
    if body_hash != idempotency.body_hash:
        message = "This Idempotency-Key was used with another request body. Use a new key."
        raise GatewayError(message, code="idempotency_key_reused", param="Idempotency-Key")
    return str(first)


async def _join(tx: Transaction, tenant: str, lane: str, steering: bool) -> int:
    """A new turn's place among those of one conversation or chain: 0 if it is alone."""
    ahead = await tx.rows(
        "SELECT response_id, place FROM gw_runs WHERE tenant = $1 AND lane = $2 ORDER BY place", tenant, lane
    )
    if not ahead:
        return 0
    if not steering:
        message = "Another turn is running on this conversation. Wait for it to end, or cancel it."
        raise GatewayError(message, code="conversation_locked", param="conversation")
    if len(ahead) > MAX_QUEUED_TURNS:
        message = f"{MAX_QUEUED_TURNS} turns are already waiting here."
        raise GatewayError(message, status=429, code="rate_limit_exceeded", retry_after=1)
    await _request_stop(tx, tenant, ahead[0][0], "steered")
    return int(ahead[-1][1]) + 1


async def _set_start(tx: Transaction, lease: Lease, status: str, position: int | None) -> None:
    await tx.run(
        "UPDATE gw_responses SET status = $3, conversation_position = $4 WHERE tenant = $1 AND id = $2",
        *(lease.tenant, lease.id, status, position),
    )


async def _request_stop(tx: Transaction, tenant: str, id: str, why: StopRequest) -> None:
    await tx.run(
        f"UPDATE gw_runs SET stop = $3 WHERE {_RUN} AND (stop IS NULL OR stop = 'steered')", tenant, id, why
    )
    tx.notify(stop_topic(id))


async def _remove(tx: Transaction, lease: Lease) -> bool:
    key = (lease.tenant, lease.id)
    sql = f"DELETE FROM gw_runs WHERE {_RUN} AND owner = $3 RETURNING lane, resumable_by"
    if not (rows := await tx.rows(sql, *key, lease.owner)):
        return False
    [(lane, resumable_by)] = rows
    if resumable_by is not None:
        await tx.run(f"DELETE FROM gw_resume_points WHERE {_RUN}", *key)
    if lane is not None:
        tx.notify(LANES_TOPIC)
    return True
