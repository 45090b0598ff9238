"""Unfinished responses: who owns each, and how it ends.

An owner's writes can be repeated, since a commit whose answer was lost has to be sent again.
Locks are taken in this order: idempotency key, conversation, run, response, chunks.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import GatewayError, previous_not_found
from gateway.core.history import lasting
from gateway.core.items import Item
from gateway.core.outcome import Status
from gateway.core.run_request import Idempotency
from gateway.store import checkpoints, chunks, conversations, inbox, pauses, turn_queue
from gateway.store.a2a import writes as a2a_tasks
from gateway.store.database import Database, Operation, Priority, Statement, Transaction, to_json
from gateway.store.idempotency import release, reserve
from gateway.store.lease import RUN, Lease, LeaseLost, hold, still_held
from gateway.store.log import insertion, progress_topic
from gateway.store.log_entries import Frames
from gateway.store.records import EXISTS, INSERT, EncodedRequest, Record, index_items, to_row
from gateway.store.turn_queue import QUEUE_TOPIC, WAITING, StopRequest

_INSERT_RUN = """
    INSERT INTO gw_runs
        (tenant, response_id, owner, lease_until, crashes, resumable_by, lane, place, journal_id)
    VALUES ($1, $2, $3, {now} + $4, 0, $5, $6, $7, $8)
"""
_INSERT_RESUME_POINT = (
    "INSERT INTO gw_resume_points (tenant, response_id, checkpoint, request) VALUES ($1, $2, '{}', $3)"
)
# Not at once, since a client may still be reading its end.
_EXPIRE_SOON = "UPDATE gw_responses SET expires_at = {now} + 60 WHERE tenant = $1 AND id = $2"
_SET_RESULT = """
    UPDATE gw_responses SET status = $3, result = $4, output = $5, expires_at = $6
    WHERE tenant = $1 AND id = $2
"""


class Resumable(Struct, frozen=True):
    backend: str
    request: str


class Admission(Struct):
    repeat_of: str | None = None  # the idempotency key has a response already; nothing was written
    queued: bool = False  # behind a turn that it steers
    conversation_position: int | None = None


class _RemovedRun(Struct):
    answered_journal: str | None  # of the pause that it answered


def id_taken(id: str) -> GatewayError:
    return GatewayError(
        f"A response with id '{id}' already exists, or is part of a chain.", param="response_id"
    )


class Runs:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database = database
        self.lease_seconds = float(lease_seconds)

    async def save(
        self, record: Record, request: EncodedRequest | None = None, also: Sequence[Operation[Any]] = ()
    ) -> None:
        """Store a response that ended before anybody heard of it."""
        request = request or EncodedRequest.of(record)
        row = to_row(record, request)
        item_ids = request.item_ids + [item.id for item in record.output]

        async def write(tx: Transaction) -> None:
            await tx.run(INSERT + " ON CONFLICT DO NOTHING", *row)
            await index_items(tx, record, item_ids)
            for operation in also:
                await operation(tx)
            await chunks.hold(tx, record.tenant, record.id, request.chunks)

        if request.chunks or also:
            return await self._database.write(write)
        await self._database.write_together(write, "save", record.id)

    async def admit(
        self,
        record: Record,
        lease: Lease,
        request: EncodedRequest | None = None,
        *,
        steering: bool = False,
        holds_parent: bool = False,
        idempotency: Idempotency | None = None,
        resumable: Resumable | None = None,
        answers: pauses.PauseClaim | None = None,
        also: Sequence[Operation[Any]] = (),
    ) -> Admission:
        """Store a response as running, under a lease. `holds_parent` keeps retention off its chain."""
        request = request or EncodedRequest.of(record)
        tenant, id = record.tenant, record.id

        async def write(tx: Transaction) -> Admission:
            if idempotency and (first := await reserve(tx, lease, idempotency)):
                return Admission(repeat_of=first)
            queue = position = None
            if queue := record.conversation_id:
                if (position := await conversations.lock(tx, tenant, queue)) is None:
                    raise conversations.missing(queue, "conversation")
            elif steering and record.previous_id:
                queue = await turn_queue.queue_of(tx, tenant, record.previous_id)
            place = await turn_queue.join(tx, tenant, queue, steering) if queue else 0
            parent = record.previous_id
            if holds_parent and parent and not await tx.rows(EXISTS + " {locked}", tenant, parent):
                raise previous_not_found(parent)
            status: Status = "queued" if place else record.status
            row = to_row(replace(record, status=status, conversation_position=position), request)
            if not await tx.rows(INSERT + " ON CONFLICT DO NOTHING RETURNING 1", *row):
                raise id_taken(id)
            if answers:
                await pauses.claim(tx, tenant, answers, id)
            await index_items(tx, record, request.item_ids)
            backend, journal_id = resumable and resumable.backend, answers and answers.journal_id
            run = (tenant, id, lease.owner, self.lease_seconds, backend, queue, place, journal_id)
            inserts: list[Statement] = [(_INSERT_RUN, run)]
            if resumable:
                inserts.append((_INSERT_RESUME_POINT, (tenant, id, resumable.request)))
            await tx.run_all(inserts)
            for operation in also:
                await operation(tx)
            await chunks.hold(tx, tenant, id, request.chunks)
            return Admission(queued=place > 0, conversation_position=position)

        if steering or holds_parent or answers or idempotency or request.chunks:  # each locks more
            return await self._database.write(write)
        return await self._database.write_together(write, "admit", record.conversation_id or id)

    async def admission(self, lease: Lease) -> Admission | None:
        """What became of an `admit` whose answer was lost: None if it wrote nothing."""
        rows = await self._database.rows(
            "SELECT r.status, r.conversation_position FROM gw_runs run"
            " JOIN gw_responses r ON r.tenant = run.tenant AND r.id = run.response_id WHERE run.owner = $1",
            lease.owner,
        )
        return Admission(queued=rows[0][0] == "queued", conversation_position=rows[0][1]) if rows else None

    async def is_first_in_queue(self, lease: Lease) -> bool:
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
            await tx.run(
                "UPDATE gw_responses SET status = 'in_progress', conversation_position = $3"
                " WHERE tenant = $1 AND id = $2",
                *(lease.tenant, lease.id, position),
            )
            return position

        return await self._database.write(write)

    async def checkpoint(
        self, lease: Lease, frames: Frames, first_index: int, items: list[Item], checkpoint: str
    ) -> None:
        """`items` are the output from `first_index` on."""

        async def write(tx: Transaction) -> None:
            if await hold(tx, lease):
                tx.notify(progress_topic(lease.id))
            sql = f"UPDATE gw_resume_points SET checkpoint = $3 WHERE {RUN}"
            writes = [(sql, (lease.tenant, lease.id, checkpoint)), *insertion(lease, frames)]
            if not first_index:  # an owner's first checkpoint replaces what earlier owners saved
                writes.append(checkpoints.deletion(lease))
            await tx.run_all(writes)
            await checkpoints.add_output(tx, lease, first_index, items)

        await self._database.write(write, Priority.BACKGROUND)

    async def finish(
        self, lease: Lease, record: Record, frames: Frames, also: Sequence[Operation[Any]] = ()
    ) -> None:
        """The result, its last events, the conversation's new items and those other writes, in one commit."""
        key = (lease.tenant, lease.id)
        result, output = to_json(record.result), to_json(record.output)

        conversation = record.conversation_id if record.expires_at is None else None

        async def write(tx: Transaction) -> None:
            length = await conversations.lock(tx, lease.tenant, conversation) if conversation else None
            if not (run := await _remove(tx, lease)):
                sql = "SELECT 1 FROM gw_responses WHERE tenant = $1 AND id = $2 AND result = $3"
                if await tx.rows(sql, *key, result):
                    return  # this very commit, sent again
                raise LeaseLost
            for operation in also:
                await operation(tx)
            if record.is_transient:
                return await tx.run("DELETE FROM gw_responses WHERE tenant = $1 AND id = $2", *key)
            ended = (*key, record.status, result, output, record.expires_at)
            writes = [(_SET_RESULT, ended), *insertion(lease, frames)]
            if record.background or record.conversation_id:
                writes.append(checkpoints.deletion(lease))
            await tx.run_all(writes)
            await index_items(tx, record, [item.id for item in record.output])
            if conversation and (record.background or run.answered_journal):
                await a2a_tasks.end_turn(tx, record, run.answered_journal)
            if conversation and length is None:  # it was deleted during the turn
                await conversations.erase_turn_data(tx, lease.tenant, conversation)
                if record.result.is_deleted_with_conversation:
                    await tx.run(_EXPIRE_SOON, *key)
            elif conversation and length is not None and record.outcome.is_remembered:
                [(sent,)] = await tx.rows(
                    "SELECT input FROM gw_responses WHERE tenant = $1 AND id = $2", *key
                )
                # The row has the input as it was sent. Only if that is damaged does the agent's copy serve.
                input = await chunks.read_items(tx, lease.tenant, sent) or record.input
                await conversations.append(
                    tx, lease.tenant, conversation, length, input + lasting(record.output)
                )

        priority = Priority.BACKGROUND if record.background else Priority.REQUEST
        kind = "finish in a conversation" if conversation else "finish"
        await self._database.write_together(write, kind, conversation or lease.id, priority)

    async def discard(
        self, lease: Lease, idempotency: Idempotency | None, also: Sequence[Operation[Any]] = ()
    ) -> None:
        """Forget a run that was refused before anybody heard of it."""
        key = (lease.tenant, lease.id)

        async def write(tx: Transaction) -> None:
            if idempotency:
                await release(tx, lease, idempotency)
            if await _remove(tx, lease):
                await tx.run("DELETE FROM gw_responses WHERE tenant = $1 AND id = $2", *key)
                await tx.run(f"DELETE FROM gw_item_owners WHERE {RUN}", *key)
                for operation in also:
                    await operation(tx)
                await chunks.release(tx, lease.tenant, [lease.id])

        await self._database.write(write)

    async def hand_over(self, lease: Lease) -> None:
        """Let another replica claim the run now. This is not counted as a crash."""
        sql = f"UPDATE gw_runs SET owner = '', lease_until = {{now}} WHERE {RUN} AND owner = $3"
        await self._database.write(lambda tx: tx.run(sql, lease.tenant, lease.id, lease.owner))

    async def park(self, lease: Lease, journal_id: str, seconds: float, names: list[str]) -> None:
        """Let go of the run until the time has passed, one of these messages comes, or it is stopped."""

        async def write(tx: Transaction) -> None:
            if await still_held(tx, [lease.owner]):
                has_news = await inbox.holds_a_value(tx, lease.tenant, journal_id, names)
                await tx.run(
                    "UPDATE gw_runs SET owner = $2,"
                    " lease_until = CASE WHEN stop IS NULL THEN {now} + $3 ELSE {now} END WHERE owner = $1",
                    *(lease.owner, WAITING, 0.0 if has_news else float(seconds)),
                )

        await self._database.write(write, Priority.BACKGROUND)

    async def renew(self, owners: list[str]) -> dict[str, StopRequest | None]:
        """Extend these leases. Returns those that are still held, each with any request to stop."""

        async def write(tx: Transaction) -> dict[str, StopRequest | None]:
            await still_held(tx, owners)
            sql = "UPDATE gw_runs SET lease_until = {now} + $1 WHERE owner IN {each $2} RETURNING owner, stop"
            return {row[0]: row[1] for row in await tx.rows(sql, self.lease_seconds, to_json(owners))}

        return await self._database.write(write, Priority.LEASES)

    async def is_held(self, tenant: str, id: str) -> bool:
        """Whether a living replica is running it now."""
        sql = f"SELECT 1 FROM gw_runs WHERE {RUN} AND owner NOT IN ('', $3) AND lease_until > {{now}}"
        return bool(await self._database.rows(sql, tenant, id, WAITING))

    async def request_stop(self, tenant: str, id: str, why: StopRequest) -> None:
        await self._database.write(lambda tx: turn_queue.request_stop(tx, tenant, id, why))


async def _remove(tx: Transaction, lease: Lease) -> _RemovedRun | None:
    key = (lease.tenant, lease.id)
    sql = "DELETE FROM gw_runs WHERE owner = $1 RETURNING place, stop, is_watched, resumable_by, journal_id"
    if not (rows := await tx.rows(sql, lease.owner)):
        return None
    [(place, stop, is_watched, resumable_by, journal_id)] = rows
    if resumable_by is not None:
        await tx.run(f"DELETE FROM gw_resume_points WHERE {RUN}", *key)
    if place or stop:  # a turn that joins a queue asks the first to stop, and the others have a place
        tx.notify(QUEUE_TOPIC)
    if is_watched:
        tx.notify(progress_topic(lease.id))
    return _RemovedRun(journal_id)
