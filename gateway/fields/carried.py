"""Finds the unknown fields that ride on a turn's items, parts and tools, and puts them in place."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.history import last_turn_start
from gateway.core.items import UNKNOWN, Carrier, Message, ToolOffer, ToolResult
from gateway.core.paths import put
from gateway.core.turn import Turn

C = TypeVar("C", bound=Carrier)

CACHE_MARKER = "cache_control"


class Holder(Struct):
    carrier: Carrier
    is_replayed: bool  # a model said it, so its fields may be some server's, which the client only sends back
    is_earlier: bool = False  # than the newest turn


def holders_in(turn: Turn) -> dict[str, Holder]:
    """By the path of each unknown field in the request. Stored history comes first, so the request wins."""
    return {path: holder for holder in _all(turn) for path in holder.carrier.native_to(UNKNOWN)}


def _all(turn: Turn) -> Iterator[Holder]:
    yield from (Holder(tool, False) for tool in turn.tools)
    turn_start = last_turn_start(turn.input)
    for position, item in enumerate(turn.input):
        is_clients = (
            isinstance(item, (ToolResult, ToolOffer)) or getattr(item, "role", "assistant") != "assistant"
        )
        for carrier in (item, *getattr(item, "content", ()), *getattr(item, "tools", ())):
            yield Holder(carrier, not is_clients, position < turn_start)


def put_in_place(turn: Turn, fields: dict[str, Any], protocol: str) -> tuple[Turn, set[str]]:
    """Makes these fields their carriers' own in the upstream's protocol. Also returns the paths placed."""
    placed: set[str] = set()

    def place(carrier: C) -> C:
        carrier = _with_members(carrier, place)
        if not (carrier.native and UNKNOWN in carrier.native):
            return carrier
        native = dict(carrier.native)
        own = deepcopy(native.pop(protocol, {}))
        for path, (inner_path, value) in native.pop(UNKNOWN).items():
            if path in fields and fields[path] == value:
                with suppress(LookupError):
                    put(own, inner_path, value)
                    placed.add(path)
        carrier = replace(carrier, native=({protocol: own} | native if own else native) or None)
        return _marker_on_block(carrier) if protocol == "messages" != turn.protocol else carrier

    items, tools = [place(item) for item in turn.input], [place(tool) for tool in turn.tools]
    return replace(turn, input=items, tools=tools), placed


def _with_members(carrier: C, change: Callable[[Any], Any]) -> C:
    lists = {name: members for name in ("content", "tools") if (members := getattr(carrier, name, None))}
    return replace(carrier, **{name: list(map(change, members)) for name, members in lists.items()})


def _marker_on_block(carrier: C) -> C:
    """Chat clients also mark a whole message for the cache. Anthropic takes the marker only on a block."""
    if not (isinstance(carrier, Message) and CACHE_MARKER in carrier.native_to("messages")):
        return carrier
    native = dict(carrier.native or {})
    marker = {"messages": native.pop("messages")}
    marked = [replace(last, native=(last.native or {}) | marker) for last in carrier.content[-1:]]
    return replace(carrier, content=carrier.content[:-1] + marked, native=native or None)
