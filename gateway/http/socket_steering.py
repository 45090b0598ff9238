"""`response.steer`: user messages that interrupt a lane's turn, and become the next one's input."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from msgspec.structs import replace
from starlette.websockets import WebSocket

from gateway.config.settings import Settings
from gateway.core.errors import GatewayError
from gateway.http.socket_frames import send
from gateway.http.socket_lanes import MAX_WAITING, Lanes, LaneTurn, QueuedTurn
from gateway.models import responses as wire
from gateway.protocols.errors import openai_error
from gateway.protocols.wire import encode

_OUTPUTS = {
    "function": "function_call_output",
    "custom": "custom_tool_call_output",
    "search": "tool_search_output",
}


def with_steers(frame: wire.CreateFrame, steers: list[wire.Steer]) -> wire.CreateFrame:
    held = [item for steer in steers for item in _as_items(steer.input)]
    return replace(frame, input=[*_as_items(frame.input), *held])


class Steering:
    def __init__(self, settings: Settings, socket: WebSocket, lanes: Lanes) -> None:
        self._settings = settings
        self._socket = socket
        self._lanes = lanes
        self._numbers = count()

    async def hear(self, frame: wire.SteerFrame, extra: dict[str, Any], size: int) -> None:
        steer = wire.Steer(previous_response_id=frame.previous_response_id, input=frame.input)
        turn = self._lanes.find(frame.previous_response_id)
        items = _as_items(frame.input)
        if not self._settings.steering:
            error = GatewayError("This server runs without --steering.", code="steering_not_supported")
        elif extra:
            error = GatewayError(f"Unknown parameter: '{min(extra)[:256]}'.", code="unknown_parameter")
        elif turn is None:
            error = GatewayError("That is not the latest response of a lane here.", code="response_not_found")
        elif turn.queued.frame.conversation:
            error = GatewayError(
                "Steer a conversation by creating its next turn.", code="steering_not_supported"
            )
        elif not items or any(not isinstance(item, wire.Message) or item.role != "user" for item in items):
            error = GatewayError("Steering input is user messages.", code="invalid_input", param="input")
        elif len(turn.steers) >= MAX_WAITING or turn.memory_size + size > self._settings.max_body_bytes:
            error = GatewayError("Too much steering input is waiting.", code="too_many_pending_steers")
        else:
            steer.id = f"steer_{turn.id.partition('_')[2]}_{len(turn.steers)}"
            turn.steers.append(steer)
            turn.memory_size += size
            run = turn.run
            await self._send(turn, wire.SteerAccepted, replace(steer, input=None))
            return run.stop("steered") if run else await self.follow(turn)
        await self._refuse(turn, steer, error)

    async def follow(self, turn: LaneTurn) -> None:
        """The turn has ended: its steering input starts a successor, or waits for the tool output."""
        if turn.owed:
            owed = [{"type": _OUTPUTS[c.kind], "call_id": c.call_id, "name": c.name} for c in turn.owed]
            for steer in list(turn.steers):
                await self._send(
                    turn,
                    wire.SteerPending,
                    replace(steer, input=None),
                    reason="waiting_for_required_input",
                    required_input=owed,
                )
        elif turn.steers:
            frame = replace(
                turn.queued.frame, input=[], previous_response_id=turn.id, response_id=None, generate=None
            )
            self._lanes.add(QueuedTurn(frame, turn.queued.extra, 0, steered=True), first=True)

    async def give_back(self, turn: LaneTurn, error: GatewayError) -> None:
        """No turn will take its steering input."""
        steers, turn.steers = turn.steers, []
        for steer in steers:
            await self._refuse(turn, steer, error)

    async def _refuse(self, turn: LaneTurn | None, steer: wire.Steer, error: GatewayError) -> None:
        await self._send(turn, wire.SteerFailed, steer, error=openai_error(error)[1]["error"])

    async def _send(self, turn: LaneTurn | None, event: Any, steer: wire.Steer, **fields: Any) -> None:
        data = encode(event(sequence_number=next(self._numbers), steer=steer, **fields))
        await send(self._socket, turn.queued.frame.stream_id if turn else None, data)


def _as_items(input: str | Sequence[str | wire.Item] | None) -> Sequence[str | wire.Item]:
    return [wire.Message(role="user", content=input)] if isinstance(input, str) else input or []
