"""Reads a Chat or Completions answer that has several choices."""

from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct

from gateway.core.events import Event, Usage
from gateway.protocols.client import END, Reader
from gateway.protocols.upstream_errors import upstream_fault
from gateway.protocols.wire import encode


class _Numbered(Struct, gc=False):
    index: int | None = None


_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_choices = msgspec.json.Decoder(list[Raw] | None).decode
_decode_numbered = msgspec.json.Decoder(_Numbered).decode


class SeveralChoicesReader(Reader[tuple[int, Event]]):
    """Gives each choice to a reader of its own. Its events are pairs of a choice's index and an event.

    The server reports one usage for all. It comes with choice 0, and each other choice gets an empty one.
    A choice that the server leaves out gets no event.
    """

    def __init__(self, readers: list[Reader[Event]]) -> None:
        super().__init__()
        self._readers = readers
        self._heard: set[int] = set()
        self._unfinished = set(range(len(readers)))

    def feed(self, data: bytes) -> None:
        if data.strip() == END:
            self.closed = True
            for index, reader in enumerate(self._readers):
                self._give(index, reader.feed, data)
        else:
            for index, share in self._shares(data):
                self._give(index, self._readers[index].feed, share)

    def whole(self, body: bytes) -> None:
        for index, share in self._shares(body):
            self._give(index, self._readers[index].whole, share)
        self.finished = bool(self._heard)

    def end(self) -> None:
        if not self._heard:
            super().end()
        for index in sorted(self._heard):
            self._readers[index].end()
            if index:
                self.events.append((index, Usage()))
            self._take(index)

    def _shares(self, data: bytes) -> list[tuple[int, bytes]]:
        """The answer or chunk once for each of its choices, as if that were the only one."""
        fields = _decode_fields(data)
        choices = _decode_choices(fields.get("choices", b"null"))
        if not choices:
            return [(0, data)]
        usage = fields.pop("usage", None)
        shares = []
        for position, choice in enumerate(choices):
            index = _decode_numbered(choice).index
            index = position if index is None else index
            if not 0 <= index < len(self._readers):
                raise upstream_fault(f"The upstream sent a choice with the index {index}, out of range.")
            self._heard.add(index)
            shares.append((index, encode(fields | {"choices": [choice]})))
        if usage is not None and bytes(usage) != b"null":
            self._readers[0].feed(encode({"usage": usage}))
        return shares

    def _give(self, index: int, read: Callable[[bytes], None], data: bytes) -> None:
        reader = self._readers[index]
        withheld = reader.withheld
        try:
            read(data)
        finally:
            self._take(index)
        self.withheld += reader.withheld - withheld
        if reader.finished:
            self._unfinished.discard(index)
            self.finished = not self._unfinished

    def _take(self, index: int) -> None:
        events = self._readers[index].events
        self.events += [(index, event) for event in events]
        events.clear()
