"""Responses over a WebSocket: each frame's turn, and the memory that lets unstored turns chain."""

import asyncio
import logging
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.core.errors import GatewayError, masked
from gateway.core.items import ToolCall
from gateway.core.observer import Visit
from gateway.http import socket_frames as frames
from gateway.http.answering import see_out
from gateway.http.exchange import request_id
from gateway.http.host import Host
from gateway.http.responses import make_order
from gateway.http.socket_lanes import Create, Lane, Lanes, LaneTurn
from gateway.http.socket_steering import Steering, with_steers
from gateway.models import responses as wire
from gateway.protocols.responses.encoder import ResponsesEncoder
from gateway.runtime.compaction import since_compaction
from gateway.runtime.order import Order
from gateway.runtime.run import Run
from gateway.store.responses import lasting

log = logging.getLogger("gateway")

SERVICE_RESTART = 1012


async def connect(host: Host, socket: WebSocket, visit: Visit, tenant: str) -> None:
    host.runtime.check_room()
    await socket.accept(headers=[(b"x-request-id", request_id(visit).encode())])
    visit.status = 101
    await _Connection(host, socket, visit, tenant).serve()


class _Connection:
    def __init__(self, host: Host, socket: WebSocket, visit: Visit, tenant: str) -> None:
        self._host = host
        self._socket = socket
        self._visit = visit
        self._tenant = tenant
        self._headers = {
            name: value for name, value in visit.headers.items() if name != "x-agent-response-id"
        }
        self._lanes = Lanes(self._answer, host.max_body_bytes)
        self._steering = Steering(host, socket, self._lanes)

    async def serve(self) -> None:
        leaving = asyncio.create_task(self._leave_on_drain())
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                await self._hear(message.get("bytes") or (message.get("text") or "").encode())
        finally:
            tasks = [leaving, *self._lanes.workers]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _leave_on_drain(self) -> None:
        """A socket cannot move, so its client would get 503 for each turn while others are free."""
        await self._host.services.draining.wait()
        while workers := self._lanes.workers:
            await asyncio.wait(workers)
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close(SERVICE_RESTART, "This server is shutting down. Connect again.")

    async def _hear(self, data: bytes) -> None:
        try:
            frame, extra = frames.read(data, self._host.max_body_bytes)
            self._host.access.spend(self._socket.scope)
            if isinstance(frame, wire.SteerFrame):
                return await self._steering.hear(frame, extra, len(data))
            if frame.background:
                raise GatewayError("A WebSocket runs no background responses. Use HTTP.", param="background")
            self._lanes.add(Create(frame, extra, len(data)))
        except GatewayError as error:
            await frames.send_error(self._socket, frames.lane_named_in(data), error)

    async def _answer(self, lane: Lane, create: Create) -> None:
        earlier = self._lanes.find(create.frame.previous_response_id)
        # Taken now, so that input which arrives while this turn starts is not cleared with it.
        steers = []
        if earlier and not earlier.run:
            steers, earlier.steers = earlier.steers, []
        if create.steered and not steers:
            return  # another successor has taken them
        try:
            await self._run(lane, create, earlier, steers)
        except Exception as error:
            if not isinstance(error, GatewayError):
                log.exception("A WebSocket turn failed (%s)", request_id(self._visit))
                error = masked(request_id(self._visit))
            if earlier and not earlier.run:
                earlier.steers[:0] = steers
                await self._steering.give_back(earlier, error)
            if lane.turn is earlier:
                lane.turn = None
            await frames.send_error(self._socket, lane.name, error)

    async def _run(
        self, lane: Lane, create: Create, earlier: LaneTurn | None, steers: list[wire.Steer]
    ) -> None:
        frame = with_steers(create.frame, steers) if steers else create.frame
        order, keeping = make_order(self._host, self._tenant, self._headers, frame, create.extra)
        size = create.size
        if earlier and earlier.memory is not None:
            keeping.previous_id, keeping.carried = None, earlier.memory
            size += earlier.memory_size
        run = await self._host.runtime.start(order, ResponsesEncoder(keeping.shell))
        before, turn = lane.turn, LaneTurn(order.id, create, run, memory_size=size)
        lane.turn = turn
        try:
            if before and before.steers:
                message = "The lane went on with another turn before it took this input."
                await self._steering.give_back(before, GatewayError(message, code="response_not_found"))
            await self._relay(lane, turn, run, order)
        finally:
            await see_out(run)
        if not (error := run.outcome.error):
            return await self._steering.follow(turn)
        await self._steering.give_back(turn, error)
        if run.refused:
            lane.turn = before
            raise error

    async def _relay(self, lane: Lane, turn: LaneTurn, run: Run, order: Order) -> None:
        outbox = run.outbox
        # There is no header to name them in, so the first event does.
        more = {"x_gateway_ignored": run.plan.ignored} if run.plan.ignored else {}
        while turn.run:
            await outbox.ready()
            events = outbox.take()
            if outbox.closed:  # before the client hears of the end, since it may chain at once
                await self._remember(turn, run, order)
            for frame in events.split(b"\n\n")[:-1]:
                await frames.send(self._socket, lane.name, frame.partition(b"\ndata: ")[2], more)
                more = {}

    async def _remember(self, turn: LaneTurn, run: Run, order: Order) -> None:
        output = lasting(run.outcome.answers[0].items)
        turn.owed = [item for item in output if type(item) is ToolCall]
        turn.memory_size += run.production.assemblers[0].size
        is_usable = run.outcome.status != "failed" and turn.memory_size <= self._host.max_body_bytes
        if is_usable and not run.journal:
            with suppress(GatewayError):  # it cannot be chained from, and the client will be told so
                earlier = await run.plan.choices[0].ctx.history()
                turn.memory = since_compaction(earlier + order.turns[0].input + output)
        turn.run = None
