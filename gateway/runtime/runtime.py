"""Starts runs, and drains them at shutdown."""

import asyncio
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.backend import TokenCount
from gateway.core.encoder import Encoder
from gateway.core.errors import RATE_LIMITED, GatewayError, shutting_down
from gateway.core.ids import IdMaker, item_ids
from gateway.core.turn import Turn
from gateway.runtime.history import History
from gateway.runtime.inputs import give_ids, resolved
from gateway.runtime.journal import Journal
from gateway.runtime.order import Keeping, Order
from gateway.runtime.plan import Plan, make_plan
from gateway.runtime.run import Replan, Run
from gateway.runtime.services import Services
from gateway.store.database import to_json
from gateway.store.records import Record
from gateway.store.runs import Resumable, id_taken


class Repeat(Exception):
    """The order's idempotency key belongs to this earlier response."""

    def __init__(self, id: str) -> None:
        self.id = id


class SavedRequest(Struct):
    """What another replica needs, beside the record, to call the agent again."""

    turn: Turn
    headers: dict[str, str]


class Runtime:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.runs: set[Run] = set()
        self._starting = 0  # past the check for room, and not yet among `runs`

    def check_room(self) -> None:
        if self.services.draining.is_set():
            raise shutting_down()
        if len(self.runs) + self._starting >= self.services.limits.runs:
            message = f"This server is at its limit of {self.services.limits.runs} runs at once."
            raise GatewayError(message, status=429, code=RATE_LIMITED, retry_after=1)

    async def start(self, order: Order, encoder: Encoder | None) -> Run:
        """All that can be refused is refused here, before the first byte. No encoder: a plain answer."""
        self.check_room()
        self._starting += 1
        try:
            plan, history = await self._plan(order)
            for observer in self.services.observers:
                await observer.asked(order.id, plan.turns)
            make_id, keeping = item_ids(order.id), order.keeping
            if not (keeping and (keeping.store or keeping.background)):
                return self.adopt(Run(self.services, order.id, plan, encoder, make_id))
            journal = Journal(self.services, _record(order, keeping, make_id), keeping.idempotency)
            journal.record.replayable = keeping.background and encoder is not None
            if not (keeping.needs_row_first or (history and history.unfinished)):
                return self.adopt(Run(self.services, order.id, plan, encoder, make_id, journal))

            async def admitted() -> Run:
                replan = await self._admit(order, plan, history, journal)
                return self.adopt(Run(self.services, order.id, plan, encoder, make_id, journal, replan))

            # A row with no run would lock its conversation until the lease ran out.
            admitting = asyncio.create_task(admitted())
            try:
                return await asyncio.shield(admitting)
            except asyncio.CancelledError:
                admitting.add_done_callback(_disown)
                raise
        finally:
            self._starting -= 1

    async def count(self, order: Order) -> tuple[TokenCount, Plan]:
        plan, _ = await self._plan(order)
        ctx = plan.choices[0].ctx
        return await plan.served.backend.count(ctx.request, ctx), plan

    def history(self, tenant: str, previous_id: str | None, conversation_id: str | None) -> History | None:
        if previous_id is None and conversation_id is None:
            return None
        return History(self.services.store, self.services.sealer, tenant, previous_id, conversation_id)

    def replanner(self, order: Order, history: History, admitted_at: int | None) -> Replan:
        """For a turn whose history has changed, or will, since it was checked."""

        async def replan(position: int | None) -> Plan:
            history.reset(admitted_at if position is None else position)
            return await make_plan(self.services, order, history)

        return replan

    def adopt(self, run: Run) -> Run:
        self.runs.add(run)
        run.task.add_done_callback(lambda _: self.runs.discard(run))
        return run

    async def drain(self, seconds: float) -> None:
        """Refuse new runs, hand over those that can resume, give the rest some time, then fail them."""
        self.services.draining.set()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self.runs or (self._starting and loop.time() < deadline):
            for run in self.runs:
                if run.background and run.plan.served.backend.resumable:
                    run.stop("handover")
                elif loop.time() >= deadline:
                    run.stop(
                        GatewayError("The server shut down during this run.", status=503, code="server_error")
                    )
            await asyncio.sleep(0.05)

    async def _admit(
        self, order: Order, plan: Plan, history: History | None, journal: Journal
    ) -> Replan | None:
        keeping = order.keeping
        assert keeping
        # A new holder of a deleted id would become the history of those that chain from it.
        if keeping.id_is_clients and await self.services.store.responses.is_broken_link(
            order.tenant, order.id
        ):
            raise id_taken(order.id)
        admission = await journal.admit(_resumable(order, plan) if keeping.background else None)
        if admission.repeat_of:
            raise Repeat(admission.repeat_of)
        position = admission.conversation_position
        if history and (history.unfinished or admission.queued or position != history.position):
            return self.replanner(order, history, position)
        return None

    async def _plan(self, order: Order) -> tuple[Plan, History | None]:
        services, keeping = self.services, order.keeping
        if keeping is None:
            return await make_plan(services, order, None), None
        [turn] = order.turns
        turn.input = await resolved(turn.input, order.tenant, services)
        history = self.history(order.tenant, keeping.previous_id, keeping.conversation_id)
        plan = await make_plan(services, order, history)
        if history and plan.kind == "agent":  # a model's plan has read it
            await history.check()
        if history and history.unfinished and not (services.steering and keeping.store):
            message = f"The previous response '{keeping.previous_id}' is still running. Wait for it to end."
            raise GatewayError(message, code="previous_response_in_progress", param="previous_response_id")
        return plan, history


def _disown(admitting: asyncio.Task[Run]) -> None:
    """Its request has gone."""
    if not (admitting.cancelled() or admitting.exception() or admitting.result().background):
        admitting.result().disconnect()


def _record(order: Order, keeping: Keeping, make_id: IdMaker) -> Record:
    own = keeping.carried + order.turns[0].input
    give_ids(own, make_id)
    return Record(
        tenant=order.tenant,
        id=order.id,
        status="in_progress",
        background=keeping.background,
        created_at=keeping.created_at,
        expires_at=None if keeping.store else keeping.created_at,  # set anew when it ends
        previous_id=keeping.previous_id,
        conversation_id=keeping.conversation_id,
        shell=keeping.shell,
        input=own,
    )


def _resumable(order: Order, plan: Plan) -> Resumable | None:
    if not plan.served.backend.resumable or order.compact:
        return None
    turn = replace(order.turns[0], input=[], wire=None)
    return Resumable(plan.served.name, to_json(SavedRequest(turn, _lasting_headers(order.headers))))


def _lasting_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Others may hold secrets, which are never stored."""
    return {name: value for name, value in headers.items() if name.startswith("x-client-")}
