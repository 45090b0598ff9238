"""Responses over a WebSocket: each frame's turn, and the memory that lets unstored turns chain."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.core.errors import GatewayError, masked
from gateway.core.history import lasting, since_compaction
from gateway.core.items import ToolCall
from gateway.http import body_limits, foundry
from gateway.http import socket_frames as frames
from gateway.http.answering import cancel_and_wait
from gateway.http.exchange import BaseExchange
from gateway.http.responses import read_create
from gateway.http.socket_lanes import Lane, Lanes, LaneTurn, QueuedTurn
from gateway.http.socket_steering import Steering, with_steers
from gateway.models import responses as wire
from gateway.protocols.responses.encoder import ResponsesEncoder
from gateway.protocols.wire import encode, one_line
from gateway.runtime.capacity import Reservation
from gateway.runtime.inputs import resolve_references
from gateway.runtime.run import Run
from gateway.runtime.start import start_run
from gateway.runtime.states import State
from gateway.store.records import decode_items

log = logging.getLogger("gateway")

SERVICE_RESTART = 1012


async def connect(exchange: BaseExchange, socket: WebSocket) -> None:
    exchange.runtime.reserve_slot(exchange.user).release()  # a server with no room refuses the handshake
    await socket.accept(headers=[(b"x-request-id", exchange.request_id.encode())])
    exchange.info.status = 101
    await _ResponsesSocket(exchange, socket).serve()


class _ResponsesSocket:
    def __init__(self, exchange: BaseExchange, socket: WebSocket) -> None:
        self._exchange = exchange
        self._runtime = runtime = exchange.runtime
        self._socket = socket
        self._headers = {k: v for k, v in exchange.headers.items() if k != foundry.RESPONSE_ID_HEADER}
        self._lanes = Lanes(self._answer, runtime.settings.max_body_bytes)
        self._steering = Steering(runtime.settings, socket, self._lanes)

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
        """A socket cannot move, so its client must connect to another replica."""
        await self._runtime.drain.shutdown.wait()
        while workers := self._lanes.workers:
            await asyncio.wait(workers)
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close(SERVICE_RESTART, "This server is shutting down. Connect again.")

    async def _hear(self, data: bytes) -> None:
        try:
            frame, extra, values = await frames.read(data, self._runtime.settings)
            self._exchange.access.count_request(self._exchange.user)
            if isinstance(frame, wire.SteerFrame):
                return await self._steering.hear(frame, extra, len(data))
            if frame.background:
                raise GatewayError("A WebSocket runs no background responses. Use HTTP.", param="background")
            self._lanes.add(QueuedTurn(frame, extra, len(data), values=values))
        except GatewayError as error:
            await frames.send_error(self._socket, frames.lane_named_in(data), error)

    async def _answer(self, lane: Lane, queued: QueuedTurn) -> None:
        earlier = self._lanes.find(queued.frame.previous_response_id)
        # Taken now, so that input which arrives while this turn starts is not cleared with it.
        steers = []
        if earlier and not earlier.run:
            steers, earlier.steers = earlier.steers, []
        if queued.steered and not steers:
            return  # another successor has taken them
        try:
            with Reservation(self._exchange.tenant) as reservation:
                self._runtime.reserve_bytes(reservation, queued.size)
                await self._run(lane, queued, earlier, steers)
        except Exception as error:
            if not isinstance(error, GatewayError):
                log.exception("A WebSocket turn failed (%s)", self._exchange.request_id)
                error = masked(self._exchange.request_id)
            if earlier and not earlier.run:
                earlier.steers[:0] = steers
                await self._steering.give_back(earlier, error)
            if lane.turn is earlier:
                lane.turn = None
            await frames.send_error(self._socket, lane.name, error)

    async def _run(
        self, lane: Lane, queued: QueuedTurn, earlier: LaneTurn | None, steers: list[wire.Steer]
    ) -> None:
        frame = with_steers(queued.frame, steers) if steers else queued.frame
        read = partial(read_create, self._exchange, self._headers, frame, queued.extra)
        request = await body_limits.translate(read, queued.values)
        [asked], storage, size = request.turns, request.storage, queued.size
        assert storage
        if earlier and earlier.memory is not None:
            storage.unstored_history = decode_items(earlier.memory)
            storage.unstored_state = earlier.state
            size += earlier.memory_size
        # The store holds this turn's chain only if it holds every turn of it.
        sent = None
        if not storage.store or storage.unstored_history is not None:
            asked.input = await resolve_references(self._runtime, request.user.tenant, asked.input)
            sent = encode((storage.unstored_history or []) + asked.input)  # before an agent can edit it
        encoder = ResponsesEncoder(storage.response_template, lambda event: one_line(encode(event)))
        run = await start_run(self._runtime, request, encoder)
        before, turn = lane.turn, LaneTurn(request.id, queued, run, memory_size=size)
        lane.turn = turn
        try:
            if before and before.steers:
                message = "The lane went on with another turn before it took this input."
                await self._steering.give_back(before, GatewayError(message, code="response_not_found"))
            await self._relay(lane, turn, run, sent)
        finally:
            await cancel_and_wait(run)
        if not (error := run.outcome.error):
            return await self._steering.follow(turn)
        await self._steering.give_back(turn, error)
        if run.state is not State.ENDED:
            lane.turn = before
            raise error

    async def _relay(self, lane: Lane, turn: LaneTurn, run: Run, sent: bytes | None) -> None:
        # There is no header to name them in, so the first event does.
        named = {verdict: run.choices.answer_info.named(verdict) for verdict in ("ignored", "forwarded")}
        more = {f"x_gateway_{verdict}": names for verdict, names in named.items() if names}
        while turn.run:
            await run.frames.ready()
            events = run.frames.take()
            if run.frames.closed:  # before the client hears of the end, since it may chain at once
                await self._remember(turn, run, sent)
            for event in events:
                await frames.send(self._socket, lane.name, event, more)
                more = {}

    async def _remember(self, turn: LaneTurn, run: Run, sent: bytes | None) -> None:
        choices, output = run.choices, lasting(run.outcome.answers[0].items)
        turn.owed = [item for item in output if type(item) is ToolCall]
        turn.memory_size += choices.assemblers[0].size
        is_usable = (
            run.outcome.status != "failed" and turn.memory_size <= self._runtime.settings.max_body_bytes
        )
        if is_usable and sent is not None:
            storage = choices.request.storage
            assert storage
            with suppress(GatewayError):  # it cannot be chained from, and the client will be told so
                is_in_store = choices.history and storage.unstored_history is None
                stored = await choices.history.items() if choices.history and is_in_store else []
                turn.memory = encode(since_compaction(stored + decode_items(sent) + output))
            turn.state = choices.state.state_json if choices.state else storage.unstored_state
        turn.run = None
