"""Finds runs whose lease has run out, and goes on with each or fails it."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec

from gateway.core.encoder import LoggedEncoder
from gateway.core.errors import SERVER_ERROR, GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.ids import new_id
from gateway.core.outcome import Answer, Outcome
from gateway.runtime.journal import Checkpoint, Journal
from gateway.runtime.leases import BEATS_PER_LEASE
from gateway.runtime.order import Order
from gateway.runtime.outbox import Outbox
from gateway.runtime.plan import make_plan
from gateway.runtime.run import Run
from gateway.runtime.runtime import Runtime, SavedRequest
from gateway.store.database import StoreUnavailable
from gateway.store.lease import Lease, LeaseLost
from gateway.store.orphans import Claim, Orphan
from gateway.store.records import Record

log = logging.getLogger("gateway")

SWEEP_SECONDS = 0.25
MAX_CRASHES = 3  # that one run survives
UNSERVED_SECONDS = 3600  # a resumable run waits this long for a replica that has its agent


class Recovery:
    def __init__(self, runtime: Runtime, encoder_for: Callable[[Record], LoggedEncoder]) -> None:
        self._runtime = runtime
        self._services = runtime.services
        self._orphans = runtime.services.store.orphans
        self._encoder_for = encoder_for
        self._claiming: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def sweep_forever(self) -> None:
        was_away = False
        while not self._services.draining.is_set():
            try:
                orphans = await self._orphans.find()
            except StoreUnavailable:
                orphans, was_away = [], True
            else:
                if was_away:  # nobody could renew a lease meanwhile, so the living get two beats to do so
                    await asyncio.sleep(2 * self._services.store.runs.lease_seconds / BEATS_PER_LEASE)
                    orphans, was_away = [], False
            for orphan in orphans:
                key = (orphan.tenant, orphan.id)
                if key not in self._claiming and self._may_claim(orphan):
                    self._claiming[key] = asyncio.create_task(self._recover(orphan))
            await asyncio.sleep(SWEEP_SECONDS)

    def _may_claim(self, orphan: Orphan) -> bool:
        if self._services.leases.holds(orphan.owner) or self._services.draining.is_set():
            return False
        if len(self._runtime.runs) + len(self._claiming) >= self._services.limits.runs:
            return False
        served = orphan.resumable_by is None or orphan.resumable_by in self._services.models.served
        return served or orphan.unowned_for > UNSERVED_SECONDS

    async def _recover(self, orphan: Orphan) -> None:
        try:
            if claim := await self._orphans.claim(orphan, Lease(orphan.tenant, orphan.id)):
                await self._take_up(claim, orphan.resumable_by)
        except (StoreUnavailable, LeaseLost):
            pass  # the new lease runs out in its turn
        except Exception:
            log.exception("%s could not be recovered", orphan.id)
        finally:
            del self._claiming[orphan.tenant, orphan.id]

    async def _take_up(self, claim: Claim, agent: str | None) -> None:
        record = await self._services.store.responses.get(claim.lease.tenant, claim.lease.id, with_input=True)
        assert record
        journal = Journal(self._services, record, None)
        journal.lease, journal.queued = claim.lease, record.status == "queued"
        encoder = await self._recalled(journal) if record.replayable else None
        checkpoint = msgspec.json.decode(claim.checkpoint or "{}", type=Checkpoint)
        answer = Answer(record.output, usage=checkpoint.usage)
        outcome = Outcome("failed", [answer], answer.usage, ended_at=time.time())

        cause = "The server that ran this response stopped."
        if claim.crashes > MAX_CRASHES:
            cause = f"The server that ran this response stopped {claim.crashes} times."
        elif claim.request and not claim.stop and agent in self._services.models.served:
            try:
                await self._resume(journal, encoder, claim.request, answer, checkpoint)
                return self._tell(record, resumed=True)
            except StoreUnavailable:
                raise
            except GatewayError as error:
                cause = f"This response could not be resumed. {error.message}"

        if claim.stop == "cancelled":
            outcome.status = "cancelled"
        elif claim.stop == "steered":
            outcome.status, answer.finish = "incomplete", Finish("steered")
        else:
            outcome.error = GatewayError(cause, status=500, code=SERVER_ERROR)
        outbox = Outbox()
        if encoder:
            encoder.begin(outbox.put, Usage())
        await journal.finish(outcome, outbox, encoder.end(outcome) if encoder else b"")
        self._tell(record, resumed=False)

    async def _recalled(self, journal: Journal) -> LoggedEncoder:
        record, state = journal.record, "more"
        encoder = self._encoder_for(record)
        while state == "more":
            frames, state = await self._services.store.log.read(record.tenant, record.id, journal.logged)
            encoder.recall(frames.data)
            journal.logged = frames.end
        return encoder

    async def _resume(
        self,
        journal: Journal,
        encoder: LoggedEncoder | None,
        request: str,
        answer: Answer,
        checkpoint: Checkpoint,
    ) -> None:
        record = journal.record
        saved = msgspec.json.decode(request, type=SavedRequest)
        saved.turn.input = record.input
        order = Order(id=record.id, tenant=record.tenant, headers=saved.headers, turns=[saved.turn])
        history = self._runtime.history(record.tenant, record.previous_id, record.conversation_id)
        replan = None
        if history:
            history.position = record.conversation_position
            replan = self._runtime.replanner(order, history, None) if journal.queued else None
        plan = await make_plan(self._services, order, history)
        ctx = plan.choices[0].ctx
        plan.choices[0].kept = list(answer.items)
        ctx.state, ctx.resumed = checkpoint.state, True
        run = self._runtime.adopt(Run(self._services, record.id, plan, encoder, new_id, journal, replan))
        [assembler] = run.production.assemblers
        assembler.answer, assembler.size = answer, checkpoint.size

    def _tell(self, record: Record, resumed: bool) -> None:
        log.warning("%s had lost its server, and was %s", record.id, "resumed" if resumed else "ended")
        for observer in self._services.observers:
            observer.recovered(resumed)
