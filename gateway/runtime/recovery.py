"""Finds runs whose lease has run out, and goes on with each or fails it."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from functools import partial

import msgspec

from gateway.core.assembler import Assembler
from gateway.core.errors import SERVER_ERROR, GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.ids import new_id
from gateway.core.outcome import Answer, Outcome
from gateway.core.run_request import RunRequest, StorageOptions, User
from gateway.runtime.capacity import Reservation
from gateway.runtime.choices import Choices
from gateway.runtime.durable.answers import AnsweredPause
from gateway.runtime.durable.turn_state import Resumption
from gateway.runtime.durable.uncommitted import Uncommitted
from gateway.runtime.frames import FrameBuffer
from gateway.runtime.journal import Journal
from gateway.runtime.leases import RENEWALS_PER_LEASE
from gateway.runtime.run import Run
from gateway.runtime.runtime import Runtime
from gateway.store import pauses, states
from gateway.store.database import Operation, Row, StoreUnavailable, Transaction
from gateway.store.lease import LeaseLost
from gateway.store.log_entries import LogEncoder
from gateway.store.orphans import Claim, Orphan
from gateway.store.records import Record, SavedCheckpoint, SavedRequest
from gateway.store.steps import delete_journal

log = logging.getLogger("gateway")

SWEEP_SECONDS = 0.25
BATCH = 50  # runs that are taken up at once, so that requests do not wait long for the store
MAX_CRASHES = 3  # that one run survives
UNSERVED_SECONDS = 3600  # a resumable run waits this long for a replica that has its agent


class Recovery:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store

    async def sweep_forever(self) -> None:
        was_away = False
        while not self._runtime.drain.has_begun:
            try:
                orphans = await self._store.orphans.find()
                if was_away:  # nobody could renew a lease meanwhile, so the living get two chances to do so
                    was_away = False
                    await asyncio.sleep(2 * self._store.runs.lease_seconds / RENEWALS_PER_LEASE)
                else:
                    await self._recover_all(orphans)
            except StoreUnavailable:
                was_away = True
            await asyncio.sleep(SWEEP_SECONDS)

    async def _recover_all(self, orphans: list[Orphan]) -> None:
        random.shuffle(orphans)  # so that replicas do not all reach for the same ones
        while orphans:
            room = min(BATCH, self._runtime.settings.max_runs - self._runtime.run_slots.used)
            if room <= 0 or self._runtime.drain.has_begun:
                return
            batch, orphans = orphans[:room], orphans[room:]
            if batch := [orphan for orphan in batch if self._may_claim(orphan)]:
                claims = await self._store.orphans.claim(batch)
                async with asyncio.TaskGroup() as group:
                    for claim in claims:
                        group.create_task(self._recover(claim))

    def _may_claim(self, orphan: Orphan) -> bool:
        if self._runtime.leases.holds(orphan.owner):
            return False
        is_served = orphan.resumable_by is None or orphan.resumable_by in self._runtime.models.entries
        return is_served or orphan.unowned_for > UNSERVED_SECONDS

    async def _recover(self, claim: Claim) -> None:
        runtime, lease, resumed = self._runtime, claim.lease, False
        held = runtime.leases.hold(lease, is_stored=True, can_be_stopped=True)
        reservation = Reservation(lease.tenant)
        reservation.take(runtime.run_slots, force=True)
        try:
            record = await self._store.responses.get(lease.tenant, lease.id, with_input=True)
            assert record
            journal = Journal(runtime, record, held=held, logged=claim.logged)
            resumed = await self._resume_or_end(claim, journal, reservation)
        except (StoreUnavailable, LeaseLost):
            pass  # the new lease runs out in its turn
        except Exception:
            log.exception("%s could not be recovered", lease.id)
        else:
            if claim.was_waiting:
                return
            log.warning("%s had lost its server, and was %s", lease.id, "resumed" if resumed else "ended")
            for observer in runtime.observers:
                observer.recovered(resumed)
        finally:
            if not resumed:
                runtime.leases.drop(held)
                reservation.release()

    async def _resume_or_end(self, claim: Claim, journal: Journal, reservation: Reservation) -> bool:
        """Whether it was resumed."""
        encoder = LogEncoder(len(journal.record.output)) if journal.record.replayable else None
        record, cause = journal.record, "The server that ran this response stopped."
        resumption = Resumption(SavedCheckpoint(), record.output, [])
        try:
            resumption.checkpoint = msgspec.json.decode(claim.checkpoint or "{}", type=SavedCheckpoint)
            if claim.request:
                resumption.steps = await self._store.journals.read(record.tenant, claim.journal_id)
            if claim.crashes > MAX_CRASHES:
                cause = f"The server that ran this response stopped {claim.crashes} times."
            elif claim.request and not claim.stop and claim.resumable_by in self._runtime.models.entries:
                choices = await self._plan(claim, record, resumption, reservation)
                Run(self._runtime, choices, encoder, journal, must_replan=journal.queued)
                return True
        except StoreUnavailable:
            raise
        except (GatewayError, msgspec.DecodeError) as error:
            cause = f"This response could not be resumed. {error}"
        frames = FrameBuffer()
        assembler = Assembler(answer=Answer(record.output, usage=resumption.usage))
        if encoder:
            encoder.begin(frames.put, Usage())
            assembler.listener = encoder.listener(0)
        uncommitted = Uncommitted.latest_in(resumption.steps, record.id)
        for run in uncommitted.runs_missing_from(record.output):
            assembler.feed(run)
        assembler.close()
        outcome = _outcome(claim, assembler.answer, cause)
        writes: list[Operation[None]] = [partial(_end_journal, claim=claim, outcome=outcome)]
        if uncommitted.state_row:
            writes.append(partial(_put_state, row=uncommitted.state_row))
        await journal.finish(outcome, frames, writes)
        return False

    async def _plan(
        self, claim: Claim, record: Record, resumption: Resumption, reservation: Reservation
    ) -> Choices:
        sent = msgspec.json.decode(claim.request or "", type=SavedRequest)
        sent.turn.input = record.input
        request = RunRequest(
            id=record.id,
            user=sent.user or User(record.tenant),
            headers=sent.headers,
            turns=[sent.turn],
            storage=StorageOptions(
                store=record.expires_at is None,
                background=True,
                previous_id=record.previous_id,
                conversation_id=record.conversation_id,
            ),
            make_item_id=new_id,  # the last owner's numbers may be in the log already
        )
        answered = None
        if sent.pause_id and (found := await self._store.pauses.get(record.tenant, sent.pause_id)):
            answered = AnsweredPause(found[0], None, sent.answers, resumption.steps)
            resumption.earlier_steps = found[0].point.steps
        choices = Choices(self._runtime, request, reservation, answered, resumption)
        if choices.history:
            choices.history.position = record.conversation_position
        await choices.plan()
        return choices


async def _put_state(tx: Transaction, row: Row) -> None:
    """A named conversation has no lock. If another turn has changed its state meanwhile, that one's stays."""
    with suppress(states.StateConflict):
        await states.put(tx, row)


async def _end_journal(tx: Transaction, claim: Claim, outcome: Outcome) -> None:
    """A run that was answering a pause gives it back, so that the answer can be sent again."""
    key = (claim.lease.tenant, claim.journal_id)
    if outcome.is_remembered or not await pauses.give_back(tx, *key):
        await delete_journal(tx, *key)


def _outcome(claim: Claim, answer: Answer, cause: str) -> Outcome:
    outcome = Outcome("failed", [answer], answer.usage, ended_at=time.time())
    if claim.stop == "cancelled":
        outcome.status = "cancelled"
    elif claim.stop == "steered":
        outcome.status, answer.finish = "incomplete", Finish("steered")
    else:
        outcome.error = GatewayError(cause, status=500, code=SERVER_ERROR)
    return outcome
