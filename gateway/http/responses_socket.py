"""Responses over a WebSocket: lanes of turns, the last unstored turn of each kept in memory, and steering."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct
from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.core.errors import RATE_LIMITED, GatewayError, masked
from gateway.core.items import Item, ToolCall
from gateway.core.observer import Visit
from gateway.http.answering import see_out
from gateway.http.exchange import request_id
from gateway.http.host import Host
from gateway.http.responses import make_order
from gateway.models import responses as wire
from gateway.protocols.errors import openai_error
from gateway.protocols.responses.encoder import ResponsesEncoder
from gateway.protocols.wire import encode, parse
from gateway.runtime.compaction import since_compaction
from gateway.runtime.order import Order
from gateway.runtime.run import Run
from gateway.store.responses import lasting

log = logging.getLogger("gateway")

MAX_LANES = 32
MAX_WAITING = 64  # frames of one connection, in all its lanes

_STREAM_ID = re.compile(r"[A-Za-z0-9_.-]{1,256}")
_CLIENT_FRAME: Any = wire.ClientFrame


class _Create(Struct):
    frame: wire.CreateFrame
    extra: dict[str, Any]
    size: int


class _Turn(Struct):
    """A lane's running or last turn."""

    id: str
    create: _Create
    run: Run | None  # None once it has ended
    memory: list[Item] | None = None  # its whole conversation, if the store does not have it
    memory_size: int = 0
    owed: list[ToolCall] = []
    steers: list[wire.Steer] = []  # accepted, and not yet part of a turn


class _Lane(Struct):
    name: str | None
    waiting: deque[_Create]
    worker: asyncio.Task[None] | None = None
    turn: _Turn | None = None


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
        self._lanes: dict[str | None, _Lane] = {}
        self._steer_numbers = count()

    async def serve(self) -> None:
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                await self._hear(message.get("bytes") or (message.get("text") or "").encode())
        finally:
            if workers := [lane.worker for lane in self._lanes.values() if lane.worker]:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)

    async def _hear(self, data: bytes) -> None:
        name = None
        try:
            if len(data) > self._host.max_body_bytes:  # an outer app's server may allow more
                raise GatewayError(f"A frame has at most {self._host.max_body_bytes} bytes.", status=413)
            try:
                frame, extra = parse(data, _CLIENT_FRAME)
            except GatewayError:
                name = _stream_id_in(data)
                raise
            if isinstance(frame, wire.SteerFrame):
                self._host.access.spend(self._socket.scope)
                return await self._steer(frame, extra, len(data))
            if frame.stream_id is not None and not _STREAM_ID.fullmatch(frame.stream_id):
                message = "'stream_id' must be 1 to 256 characters of A-Z a-z 0-9 _ . -"
                raise GatewayError(message, code="invalid_stream_id", param="stream_id")
            name = frame.stream_id
            self._host.access.spend(self._socket.scope)
            self._enqueue(_Create(frame, extra, len(data)))
        except GatewayError as error:
            await self._send_error(name, error)

    def _enqueue(self, create: _Create, first: bool = False) -> None:
        name = create.frame.stream_id
        if create.frame.background:
            raise GatewayError("A WebSocket runs no background responses. Use HTTP.", param="background")
        if name and name not in self._lanes and len(self._lanes.keys() - {None}) >= MAX_LANES:
            message = f"A connection has at most {MAX_LANES} stream ids."
            raise GatewayError(message, code="websocket_stream_limit_reached", param="stream_id")
        sizes = [waiting.size for lane in self._lanes.values() for waiting in lane.waiting]
        if not first and (len(sizes) >= MAX_WAITING or sum(sizes) > self._host.max_body_bytes):
            raise GatewayError(
                "Too many turns are waiting on this connection.", status=429, code=RATE_LIMITED
            )
        lane = self._lanes.setdefault(name, _Lane(name, deque()))
        lane.waiting.insert(0 if first else len(lane.waiting), create)
        lane.worker = lane.worker or asyncio.create_task(self._work(lane))

    async def _work(self, lane: _Lane) -> None:
        while lane.waiting:
            create = lane.waiting.popleft()
            try:
                await self._answer(lane, create)
            except Exception as error:
                if not isinstance(error, GatewayError):
                    log.exception("A WebSocket turn failed (%s)", request_id(self._visit))
                    error = masked(request_id(self._visit))
                if lane.turn and lane.turn.id == create.frame.previous_response_id:
                    lane.turn = None
                await self._send_error(lane.name, error)
        lane.worker = None

    async def _answer(self, lane: _Lane, create: _Create) -> None:
        frame = create.frame
        earlier = self._find(frame.previous_response_id)
        if earlier and earlier.steers and not earlier.run:
            held = [item for steer in earlier.steers for item in _as_items(steer.input)]
            frame = msgspec.structs.replace(frame, input=[*_as_items(frame.input), *held])
        order, keeping = make_order(self._host, self._tenant, self._headers, frame, create.extra)
        size = create.size
        if earlier and earlier.memory is not None:
            keeping.previous_id, keeping.carried = None, earlier.memory
            size += earlier.memory_size
        run = await self._host.runtime.start(order, ResponsesEncoder(keeping.shell))
        before, turn = lane.turn, _Turn(order.id, create, run, memory_size=size)
        lane.turn = turn
        if earlier and not earlier.run:
            earlier.steers = []
        try:
            await self._relay(lane, turn, run, order)
        finally:
            await see_out(run)
        if run.refused and run.outcome.error:
            lane.turn = before
        await self._follow_steers(turn, run)
        if run.refused and run.outcome.error:
            raise run.outcome.error

    async def _relay(self, lane: _Lane, turn: _Turn, run: Run, order: Order) -> None:
        outbox = run.outbox
        # There is no header to name them in, so the first event does.
        more = {"x_gateway_ignored": run.plan.ignored} if run.plan.ignored else {}
        while turn.run:
            await outbox.ready()
            frames = outbox.take()
            if outbox.closed:  # before the client hears of the end, since it may chain at once
                await self._remember(turn, run, order)
            for frame in frames.split(b"\n\n")[:-1]:
                await self._send(lane.name, frame.partition(b"\ndata: ")[2], more)
                more = {}

    async def _remember(self, turn: _Turn, run: Run, order: Order) -> None:
        output = lasting(run.outcome.answers[0].items)
        turn.owed = [item for item in output if type(item) is ToolCall]
        turn.memory_size += run.production.assemblers[0].size
        is_usable = run.outcome.status != "failed" and turn.memory_size <= self._host.max_body_bytes
        if is_usable and not run.journal:
            with suppress(GatewayError):  # it cannot be chained from, and the client will be told so
                earlier = await run.plan.choices[0].ctx.history()
                turn.memory = since_compaction(earlier + order.turns[0].input + output)
        turn.run = None

    def _find(self, id: str | None) -> _Turn | None:
        return next((lane.turn for lane in self._lanes.values() if lane.turn and lane.turn.id == id), None)

    async def _steer(self, frame: wire.SteerFrame, extra: dict[str, Any], size: int) -> None:
        steer = wire.Steer(previous_response_id=frame.previous_response_id, input=frame.input)
        turn = self._find(frame.previous_response_id)
        items = _as_items(frame.input)
        if not self._host.services.steering:
            error = GatewayError("This server runs without --steering.", code="steering_not_supported")
        elif extra:
            error = GatewayError(f"Unknown parameter: '{min(extra)[:256]}'.", code="unknown_parameter")
        elif turn is None:
            error = GatewayError("That is not the latest response of a lane here.", code="response_not_found")
        elif turn.create.frame.conversation:
            error = GatewayError(
                "Steer a conversation by creating its next turn.", code="steering_not_supported"
            )
        elif not items or any(not isinstance(item, wire.Message) or item.role != "user" for item in items):
            error = GatewayError("Steering input is user messages.", code="invalid_input", param="input")
        elif len(turn.steers) >= MAX_WAITING or turn.memory_size + size > self._host.max_body_bytes:
            error = GatewayError("Too much steering input is waiting.", code="too_many_pending_steers")
        else:
            steer.id = f"steer_{turn.id.partition('_')[2]}_{len(turn.steers)}"
            turn.steers.append(steer)
            turn.memory_size += size
            run = turn.run
            await self._send_steer(turn, wire.SteerAccepted, _named(steer))
            return run.stop("steered") if run else await self._follow_steers(turn, None)
        await self._send_steer(turn, wire.SteerFailed, steer, error=openai_error(error)[1]["error"])

    async def _follow_steers(self, turn: _Turn, run: Run | None) -> None:
        """The turn has ended: its steering input starts a successor, or waits for the tool output."""
        if not turn.steers:
            return
        if run and run.outcome.error:
            steers, turn.steers = turn.steers, []
            for steer in steers:
                await self._send_steer(
                    turn, wire.SteerFailed, steer, error=openai_error(run.outcome.error)[1]["error"]
                )
        elif turn.owed:
            kinds = {"function": "function_call", "custom": "custom_tool_call", "search": "tool_search"}
            owed = [
                {"type": f"{kinds[c.kind]}_output", "call_id": c.call_id, "name": c.name} for c in turn.owed
            ]
            for steer in list(turn.steers):
                await self._send_steer(
                    turn,
                    wire.SteerPending,
                    _named(steer),
                    reason="waiting_for_required_input",
                    required_input=owed,
                )
        else:
            frame = msgspec.structs.replace(
                turn.create.frame, input=[], previous_response_id=turn.id, response_id=None, generate=None
            )
            self._enqueue(_Create(frame, turn.create.extra, 0), first=True)

    async def _send_steer(self, turn: _Turn | None, event: Any, steer: wire.Steer, **fields: Any) -> None:
        data = encode(event(sequence_number=next(self._steer_numbers), steer=steer, **fields))
        await self._send(turn.create.frame.stream_id if turn else None, data)

    async def _send_error(self, lane: str | None, error: GatewayError) -> None:
        status, body = openai_error(error)
        await self._send(lane, encode(wire.ErrorFrame(status=status, error=body["error"])))

    async def _send(self, lane: str | None, event: bytes, more: dict[str, Any] | None = None) -> None:
        if lane is not None:
            more = {**(more or {}), "stream_id": lane}
        if more:
            event = b"%b,%b" % (event[:-1], encode(more)[1:])
        with suppress(WebSocketDisconnect, RuntimeError):  # it has closed, as `serve` is about to hear
            await self._socket.send_text(event.decode())


def _as_items(input: str | Sequence[str | wire.Item] | None) -> Sequence[str | wire.Item]:
    return [wire.Message(role="user", content=input)] if isinstance(input, str) else input or []


def _named(steer: wire.Steer) -> wire.Steer:
    return msgspec.structs.replace(steer, input=None)


class _Addressed(Struct):
    stream_id: str = ""


def _stream_id_in(data: bytes) -> str | None:
    """The lane of a frame that is wrong in some other way."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if _STREAM_ID.fullmatch(name := msgspec.json.decode(data, type=_Addressed).stream_id):
            return name
    return None
