"""An upstream's tool call fragments, however they are numbered or mixed, as one call after the other."""

from collections import deque
from typing import Any

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Arguments, Event
from gateway.core.items import Reasoning, ToolCall
from gateway.core.json_text import is_json
from gateway.protocols.chat.signatures import EXTRA_CONTENT, SignedFields
from gateway.protocols.choices import PROTOCOL
from gateway.protocols.tool_names import ToolNameMap, raw_input
from gateway.protocols.upstream_errors import upstream_fault
from gateway.protocols.wire import encode

# What waits here has not yet been counted against a run's limit.
MAX_CHARS = 64 << 20
_WEIGHT = 32


class Body(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None
    input: str | None = None


class Fragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Body | None = None
    custom: Body | None = None
    extra_content: Any = None  # Gemini's signature


class _Call(Struct, eq=False):
    index: int | None
    id: str = ""
    name: str = ""
    raw: bool = False  # it came as a custom call, so its text is not JSON
    pieces: list[str] = []
    extra_content: Any = None
    vendor_fields: dict[str, Any] = {}
    opened: ToolCall | None = None

    @property
    def is_whole(self) -> bool:
        text = "".join(self.pieces).rstrip()
        return not self.raw and text.endswith("}") and is_json(text)

    @property
    def is_wrapped(self) -> bool:
        """Whether it is a function that stands for a custom tool, whose input is known only at its end."""
        return self.opened is not None and self.opened.kind == "custom" and not self.raw


class CallReader:
    """The first call flows. What follows it waits until its arguments are whole, or the answer ends."""

    def __init__(self, tool_names: ToolNameMap, events: list[Event], vendor: str) -> None:
        self._vendor = vendor
        self._tool_names = tool_names
        self._events = events
        self._flowing: _Call | None = None
        self._waiting: deque[_Call | Event] = deque()
        self._by_index: dict[int | None, _Call] = {}  # None: the latest
        self._by_id: dict[str, _Call] = {}
        self._size = 0

    def add(self, fragment: Fragment, vendor_fields: dict[str, Any]) -> bool:
        """Returns whether the fragment had any arguments."""
        body = fragment.function or fragment.custom or Body()
        text = body.input if body.arguments is None else body.arguments
        text = encode(text).decode() if isinstance(text, dict) else text or ""
        self._count(len(text) + len(body.name or ""))
        call = self._continued(fragment, body.name, text)
        if call is None:
            if not (fragment.id or body.name or text):
                return False
            call = _Call(fragment.index, raw=fragment.function is None and fragment.custom is not None)
            self._queue(call)
        self._by_index[fragment.index] = self._by_index[None] = call
        call.extra_content = call.extra_content or fragment.extra_content
        call.vendor_fields |= vendor_fields
        if fragment.id and not call.id:
            call.id = fragment.id
        if body.name and body.name != call.name and not call.opened:
            call.name += body.name
        if call.id:
            self._by_id.setdefault(call.id, call)
        if not text:
            return False
        call.pieces.append(text)
        if call is not self._flowing:
            if call.opened and text.strip():
                raise _garbled("went on with a tool call whose arguments were complete")
        elif not call.opened:
            if call.name:
                self._open(call)
        elif not call.is_wrapped:
            self._events.append(Arguments(text))
        return True

    def say(self, event: Event, text: str) -> None:
        """Anything else that the model says, once it has begun a call."""
        self._count(len(text))
        if self._flowing is None or self._waiting or text.strip():  # not the mere gap between two calls
            self._queue(event)

    @property
    def is_broken(self) -> bool:
        """Whether some call's arguments stop half way."""
        return any(map(_is_broken, (self._flowing, *self._waiting)))

    def end(self, cut: bool) -> None:
        """After a cut, a broken call must stay the last item: another would close it as if it were whole."""
        while self._flowing:
            if cut and (_is_broken(self._flowing) or not self._flowing.name):
                self._waiting.clear()
                if not self._flowing.name:
                    return
            self._advance()

    def _continued(self, fragment: Fragment, name: str | None, text: str) -> _Call | None:
        call = self._by_index.get(fragment.index)
        if fragment.id and call and call.id and fragment.id != call.id:
            known = self._by_id.get(fragment.id)
            if known and fragment.index in (None, known.index):
                call = known
            elif name:  # without one it is a server that gives every fragment a new id
                return None
        if not (call and name and call.name):
            return call
        # A second name starts a call, unless the server repeats the name or sends it in pieces.
        if name == call.name:
            return None if text.startswith("{") and call.is_whole else call
        return None if call.is_whole or self._tool_names.offers(call.name, name) else call

    def _queue(self, entry: _Call | Event) -> None:
        self._waiting.append(entry)
        if self._flowing is None or (len(self._waiting) == 1 and self._flowing.is_whole):
            self._advance()

    def _advance(self) -> None:
        """Close the flowing call, and let out what waits, up to and with the next call."""
        if call := self._flowing:
            if not call.opened:
                self._open(call)
            if call.is_wrapped:
                self._events.append(Arguments(raw_input("".join(call.pieces))))
        self._flowing = None
        while self._waiting and self._flowing is None:
            entry = self._waiting.popleft()
            if isinstance(entry, _Call):
                self._flowing = entry
            else:
                self._events.append(entry)

    def _open(self, call: _Call) -> None:
        if not call.name:
            raise _garbled("made a tool call without a name")
        # With no id, or another call's, it gets a new one.
        call.opened = self._tool_names.restored(
            call.name, call.id if self._by_id.get(call.id) is call else ""
        )
        if call.vendor_fields:
            call.opened.native = {PROTOCOL: call.vendor_fields}
        if call.extra_content:
            signed = SignedFields({EXTRA_CONTENT: call.extra_content}, on_call=True)
            self._events += (BREAK, Reasoning(signature=signed.signature(self._vendor)))
        self._events.append(call.opened)
        if call.pieces and not call.is_wrapped:  # apart, since they may be snapshots and not deltas
            call.opened.arguments = call.pieces[0]
            self._events += map(Arguments, call.pieces[1:])

    def _count(self, chars: int) -> None:
        self._size += chars + _WEIGHT
        if self._size > MAX_CHARS:
            raise _garbled(f"sent over {MAX_CHARS} characters of tool calls")


def _is_broken(entry: _Call | Event | None) -> bool:
    return isinstance(entry, _Call) and bool(entry.pieces) and not entry.raw and not entry.is_whole


def _garbled(what: str) -> GatewayError:
    return upstream_fault(f"The upstream {what}.")
