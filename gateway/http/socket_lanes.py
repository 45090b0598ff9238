"""A WebSocket's lanes: turns run in order within one, and each remembers its last."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from gateway.core.errors import RATE_LIMITED, GatewayError
from gateway.core.items import ToolCall
from gateway.models import responses as wire
from gateway.runtime.run import Run

MAX_LANES = 32
MAX_WAITING = 64  # frames of one connection, in all its lanes


class QueuedTurn(Struct):
    frame: wire.CreateFrame
    extra: dict[str, Any]
    size: int
    steered: bool = False  # made for steering input, not sent by the client
    values: int = 0  # about how many a large frame has


class LaneTurn(Struct):
    """A lane's running or last turn."""

    id: str
    queued: QueuedTurn
    run: Run | None  # None once it has ended
    memory: bytes | None = None  # its whole conversation as JSON, if the store does not have it
    state: bytes | None = None  # that conversation's
    memory_size: int = 0
    owed: list[ToolCall] = []
    steers: list[wire.Steer] = []  # accepted, and not yet part of a turn


class Lane(Struct):
    name: str | None
    waiting: deque[QueuedTurn]
    worker: asyncio.Task[None] | None = None
    turn: LaneTurn | None = None


class Lanes:
    def __init__(self, answer: Callable[[Lane, QueuedTurn], Awaitable[None]], max_bytes: int) -> None:
        self._answer = answer
        self._max_bytes = max_bytes
        self._lanes: dict[str | None, Lane] = {}

    @property
    def workers(self) -> list[asyncio.Task[None]]:
        return [lane.worker for lane in self._lanes.values() if lane.worker]

    def find(self, id: str | None) -> LaneTurn | None:
        return next((lane.turn for lane in self._lanes.values() if lane.turn and lane.turn.id == id), None)

    def add(self, queued: QueuedTurn, first: bool = False) -> None:
        name = queued.frame.stream_id
        if name and name not in self._lanes and len(self._lanes.keys() - {None}) >= MAX_LANES:
            message = f"A connection has at most {MAX_LANES} stream ids."
            raise GatewayError(message, code="websocket_stream_limit_reached", param="stream_id")
        sizes = [waiting.size for lane in self._lanes.values() for waiting in lane.waiting]
        if not first and (len(sizes) >= MAX_WAITING or sum(sizes) > self._max_bytes):
            raise GatewayError(
                "Too many turns are waiting on this connection.", status=429, code=RATE_LIMITED
            )
        lane = self._lanes.setdefault(name, Lane(name, deque()))
        lane.waiting.insert(0 if first else len(lane.waiting), queued)
        lane.worker = lane.worker or asyncio.create_task(self._work(lane))

    async def _work(self, lane: Lane) -> None:
        try:
            while lane.waiting:
                await self._answer(lane, lane.waiting.popleft())
        finally:
            lane.worker = None
