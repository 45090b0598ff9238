"""The frames of a Responses WebSocket, each addressed to a lane by its `stream_id`."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.config.settings import Settings
from gateway.core.errors import GatewayError
from gateway.http import body_limits
from gateway.models import responses as wire
from gateway.protocols.errors import openai_error
from gateway.protocols.wire import encode, parse

_STREAM_ID = re.compile(r"[A-Za-z0-9_.-]{1,256}")
_CLIENT_FRAME: Any = wire.ClientFrame


class _Addressed(msgspec.Struct):
    stream_id: str = ""


async def read(
    data: bytes, settings: Settings
) -> tuple[wire.CreateFrame | wire.SteerFrame, dict[str, Any], int]:
    """The frame, its unknown fields, and about how many values it has."""
    if len(data) > (max_bytes := settings.max_body_bytes):  # an outer app's server may allow more
        raise GatewayError(f"A frame has at most {max_bytes} bytes.", status=413)
    values = await body_limits.count_values(data, settings.max_body_values)
    frame, extra = await body_limits.translate(partial(parse, data, _CLIENT_FRAME), values)
    name = frame.stream_id if isinstance(frame, wire.CreateFrame) else None
    if name is not None and not _STREAM_ID.fullmatch(name):
        message = "'stream_id' must be 1 to 256 characters of A-Z a-z 0-9 _ . -"
        raise GatewayError(message, code="invalid_stream_id", param="stream_id")
    return frame, extra, values


def lane_named_in(data: bytes) -> str | None:
    """The lane of a frame that is wrong in some other way."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if _STREAM_ID.fullmatch(name := msgspec.json.decode(data, type=_Addressed).stream_id):
            return name
    return None


async def send(socket: WebSocket, lane: str | None, event: bytes, more: dict[str, Any] | None = None) -> None:
    if lane is not None:
        more = {**(more or {}), "stream_id": lane}
    if more:
        event = b"%b,%b" % (event[:-1], encode(more)[1:])
    with suppress(WebSocketDisconnect, RuntimeError):  # it has closed, as its reader is about to hear
        await socket.send_text(event.decode())


async def send_error(socket: WebSocket, lane: str | None, error: GatewayError) -> None:
    status, body = openai_error(error)
    await send(socket, lane, encode(wire.ErrorFrame(status=status, error=body["error"])))
