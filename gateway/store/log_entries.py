"""What the event log holds: a run's output as it took shape, from which any protocol can make its stream.

An entry is JSON. A string is a text delta, and anything else is one of the structs below. Formats 1 and 2
logged the SSE frames of Responses instead, which start with `event: `.
"""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from gateway.core.assembler import Assembler
from gateway.core.encoder import Emit, Encoder, Listener
from gateway.core.events import Arguments, Progress, Usage
from gateway.core.items import Citation, Item, ItemStatus, Logprob, Native, Reasoning, Refusal, Text
from gateway.core.outcome import Outcome

SEPARATOR = b"\n\n"


class Frames(Struct):
    """Log entries, numbered from `first` to before `end`. Each ends with a blank line."""

    first: int
    data: bytes
    end: int = 0  # counted, if it is not given

    def __post_init__(self) -> None:
        self.end = self.end or self.first + self.data.count(b"\n\n")


class _Entry(Struct, array_like=True):
    pass


class _ItemOpened(_Entry, tag="item"):
    item: Item


class _ScoredText(_Entry, tag="text"):
    delta: str
    logprobs: list[Logprob]


class _RefusalDelta(_Entry, tag="refusal"):
    delta: str


class _Cited(_Entry, tag="citation"):
    citation: Citation


class _ReasoningDelta(_Entry, tag="reasoning"):
    delta: str


class _ArgumentsDelta(_Entry, tag="arguments"):
    delta: str


class _Progressed(_Entry, tag="progress"):
    text: str


class _PartClosed(_Entry, tag="part_end"):
    is_text: bool
    native: Native | None


class _Signed(_Entry, tag="signature"):
    signature: str | None
    native: Native | None


class _ItemClosed(_Entry, tag="item_end"):
    status: ItemStatus


class _TakenOver(_Entry, tag="takeover"):
    kept: int  # items, which the last owner had committed


Entry = (
    str
    | _ItemOpened
    | _ScoredText
    | _RefusalDelta
    | _Cited
    | _ReasoningDelta
    | _ArgumentsDelta
    | _Progressed
    | _PartClosed
    | _Signed
    | _ItemClosed
    | _TakenOver
)

_encode = msgspec.json.Encoder().encode
decode_entries: Callable[[bytes], list[Entry]] = msgspec.json.Decoder(Entry).decode_lines


class LogEncoder(Encoder, Listener):
    """The stream's first and last events are not logged: they follow from the stored response."""

    def __init__(self, kept: int | None = None) -> None:
        """A run that takes over from another says how many items that one had committed."""
        self._kept = kept

    def begin(self, emit: Emit, usage: Usage) -> None:
        self._emit = emit
        if self._kept is not None:
            self._log(_TakenOver(self._kept))

    def listener(self, index: int) -> Listener:
        return self

    def end(self, outcome: Outcome) -> bytes:
        return b""

    body = end

    def item_opened(self, item: Item) -> None:
        self._log(_ItemOpened(item))

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        self._log(_ScoredText(delta, logprobs) if logprobs else delta)

    def refusal(self, delta: str) -> None:
        self._log(_RefusalDelta(delta))

    def citation(self, citation: Citation) -> None:
        self._log(_Cited(citation))

    def reasoning(self, delta: str) -> None:
        self._log(_ReasoningDelta(delta))

    def arguments(self, delta: str) -> None:
        self._log(_ArgumentsDelta(delta))

    def progress(self, text: str) -> None:
        self._log(_Progressed(text))

    def part_closed(self, part: Text | Refusal) -> None:
        self._log(_PartClosed(isinstance(part, Text), part.native))

    def item_closed(self, item: Item) -> None:
        if isinstance(item, Reasoning) and (item.signature or item.native):
            self._log(_Signed(item.signature, item.native))
        self._log(_ItemClosed(item.status))

    def _log(self, entry: str | _Entry) -> None:
        self._emit(_encode(entry) + SEPARATOR)


def split_old_frames(data: bytes) -> tuple[bytes, bytes]:
    """The SSE frames of an older format, which can only come first, and the entries after them."""
    if not data.startswith(b"event: "):
        return b"", data
    end = data.index(SEPARATOR, data.rindex(b"\ndata: ")) + len(SEPARATOR)
    return data[:end], data[end:]


def without_abandoned_output(entries: list[Entry]) -> list[Entry]:
    """A log from its start, as if no crash had undone any of it."""
    kept: list[Entry] = []
    item_starts: list[int] = []
    for entry in entries:
        if type(entry) is _ItemOpened:
            item_starts.append(len(kept))
        if type(entry) is not _TakenOver:
            kept.append(entry)
        elif entry.kept < len(item_starts):
            del kept[item_starts[entry.kept] :], item_starts[entry.kept :]
    return kept


def replay(entries: list[Entry], assembler: Assembler) -> None:
    """The assembler's listener hears what the log's did."""
    for entry in entries:
        match entry:
            case str():
                assembler.feed(entry)
            case _ItemOpened(item):
                assembler.feed(item)
            case _ScoredText(delta, logprobs):
                assembler.feed(Text(delta, logprobs))
            case _RefusalDelta(delta):
                assembler.feed(Refusal(delta))
            case _Cited(citation):
                assembler.feed(citation)
            case _ReasoningDelta(delta):
                assembler.feed(Reasoning(delta))
            case _ArgumentsDelta(delta):
                assembler.feed(Arguments(delta))
            case _Progressed(text):
                assembler.feed(Progress(text))
            case _PartClosed(is_text, native):
                if is_text:
                    assembler.feed(Text("", native=native))
                assembler.close_part()
            case _Signed(signature, native):
                assembler.feed(Reasoning("", signature, native=native))
            case _ItemClosed(status):
                assembler.close(status)
            case _TakenOver(kept):
                assembler.close("incomplete")  # the last owner may have left an item open
                assembler.listener.output_abandoned(kept)
