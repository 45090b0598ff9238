"""One run, from its start to its end, in the end's fixed order: cleanup, commit, terminal event."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from gateway.core.encoder import Encoder
from gateway.core.errors import GatewayError, masked
from gateway.core.events import Usage
from gateway.core.ids import IdMaker
from gateway.core.observer import Report
from gateway.core.outcome import Answer, Outcome
from gateway.runtime.journal import Journal
from gateway.runtime.outbox import Outbox
from gateway.runtime.plan import Plan
from gateway.runtime.production import Production, Stop
from gateway.runtime.services import Services
from gateway.store.lease import LeaseLost

log = logging.getLogger("gateway")

Replan = Callable[[int | None], Awaitable[Plan]]


class Run:
    """A streamed run's frames arrive in `outbox`. Once that closes, `outcome` is set.

    If `refused`, the client has heard nothing, nothing is stored, and the outcome's error is the answer.
    """

    def __init__(
        self,
        services: Services,
        id: str,
        plan: Plan,
        encoder: Encoder | None,
        make_id: IdMaker,
        journal: Journal | None = None,
        replan: Replan | None = None,
    ) -> None:
        self.id = id
        self.plan = plan
        self.journal = journal
        self.outbox = Outbox()
        self.outcome = Outcome("in_progress", [Answer()])
        self.refused = False
        self.background = journal is not None and journal.record.background
        self.production = Production(id, len(plan.choices), make_id, self.outbox, services)
        self._services = services
        self._encoder = encoder
        self._replan = replan
        self._begun = False
        self.task = self.outbox.loop.create_task(self._live())

    def stop(self, why: Stop) -> None:
        self.production.stop(why)

    def disconnect(self) -> None:
        self.outbox.abandon()
        self.stop("cancelled")

    async def _live(self) -> None:
        plan, observers = self.plan, self._services.observers
        report = Report(self.id, plan.turns[0], plan.served.name, plan.kind, plan.ignored, time.monotonic())
        try:
            for observer in observers:
                observer.run_started(report)
            await self._produce()
            report.first_event, report.last_event = self.production.first_event, time.monotonic()
            if self.journal:
                result = self.journal.record.result
                result.verdicts = plan.verdicts
                if report.first_event:
                    result.first_event_ms = round((report.first_event - report.started) * 1000, 1)
            await self._end()
        except Exception as error:
            self._fail(error)
        finally:
            self.stop("cancelled")  # if this task itself was cancelled
            if self.journal:
                self.journal.close()
            self.outbox.close()
            # Else a cycle would keep the whole request in memory until the next collection.
            self.plan.choices[0].ctx.commit = _too_late
            assemblers = self.production.assemblers
            report.outcome = self.outcome
            report.deltas = sum([assembler.deltas for assembler in assemblers]) // len(assemblers)
            for observer in observers:
                observer.run_ended(report)

    async def _produce(self) -> None:
        journal, production = self.journal, self.production
        alarms, patience = self._services.alarms, self._services.limits.first_event_seconds
        if journal and journal.lease:
            journal.attend(self.outbox, self.stop)
        elif journal and self._encoder:
            self.outbox.held = True  # no client hears an id that is not stored
        if self.background or self.plan.kind == "agent":
            self._begin()
        elif self._encoder:
            alarms.set(patience, self._begin)
        try:
            if journal and self._replan:
                position = await journal.await_turn(production.done) if journal.queued else None
                if not production.done.done():
                    self.plan = await self._replan(position)
            if len(self.plan.choices) == 1:
                self.plan.choices[0].ctx.commit = self._checkpoint
            production.start(self.plan.choices, self._begin)
        except GatewayError as error:
            self.stop(error)
        try:
            if journal and self.outbox.held:
                await self._admit_stream(journal)
            await production.done
        finally:
            alarms.cancel(patience, self._begin)

    async def _admit_stream(self, journal: Journal) -> None:
        """A run that ends at once needs only its last commit."""
        await asyncio.sleep(0)
        if not self.production.done.done():
            try:
                await journal.admit()
            except GatewayError as error:
                self.stop(error)
                await self.production.done
                raise
            journal.attend(self.outbox, self.stop)
            self.outbox.release()

    def _begin(self, usage: Usage | None = None) -> None:
        # A plain answer from a model never begins: its failure is an HTTP error, however late.
        if self._begun or not (self._encoder or self.background or self.plan.kind == "agent"):
            return
        self._begun = True
        if self._encoder:
            self._encoder.begin(self.outbox.put, usage or Usage())
            for index, assembler in enumerate(self.production.assemblers):
                assembler.listener = self._encoder.listener(index)

    async def _checkpoint(self) -> None:
        if self.production.stopped is not None:
            raise asyncio.CancelledError
        assembler = self.production.assemblers[0]
        assembler.close()
        if self.journal and self.background:
            try:
                await self.journal.checkpoint(self.outbox, assembler, self.plan.choices[0].ctx.state)
            except (LeaseLost, GatewayError):
                self.stop("lost")
                raise asyncio.CancelledError from None

    async def _end(self) -> None:
        journal, stopped = self.journal, self.production.stopped
        if stopped == "lost":
            raise LeaseLost
        if stopped == "handover" and journal:
            self.outcome.status = "cancelled"
            return await journal.hand_over()
        if isinstance(stopped, GatewayError) and not self._begun:
            self.refused = True
        else:
            self._begin()
        self.outcome = self.production.outcome()
        if self.refused:
            self.outbox.abandon()
            return await journal.discard() if journal else None
        last = self._encoder.end(self.outcome) if self._encoder else b""
        if journal:
            await journal.finish(self.outcome, self.outbox, last)
        if last and not self.background:
            self.outbox.put(last)

    def _fail(self, cause: Exception) -> None:
        """The result could not be stored or written. If the run has a row, recovery ends that."""
        if isinstance(cause, GatewayError):
            error = cause
        elif isinstance(cause, LeaseLost):
            log.warning("%s: this replica no longer owns it", self.id)
            error = GatewayError(
                "This server lost its hold on the response.", status=503, code="server_error"
            )
        else:
            log.error("%s failed", self.id, exc_info=cause)
            error = masked(self.id)
        self.outcome = Outcome("failed", [Answer()], self.outcome.usage, error, time.time())
        if self._encoder and self._begun and not (self.outbox.held or self.background):
            self.outbox.put(self._encoder.end(self.outcome))
        else:
            self.refused = True
            self.outbox.abandon()


async def _too_late() -> None:
    raise asyncio.CancelledError
