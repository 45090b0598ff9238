"""The checks that end an answer early: stop sequences and the output cap."""

from bisect import bisect_left
from collections.abc import Iterable

from msgspec.structs import replace

from gateway.core.events import Arguments, Event, Finish
from gateway.core.items import Reasoning, Refusal, Text, ToolCall
from gateway.fields.output import Check, shortened, text_in, written
from gateway.tokens.estimate import Estimate


class Cut(Check):
    done = False  # the answer has ended, and the backend is to be stopped


class StopCheck(Cut):
    """Holds back only the text that could still turn out to start a sequence."""

    def __init__(self, sequences: list[str], echoed: int = 0) -> None:
        self._sequences = sorted(sequences)
        self._starts = {sequence[0] for sequence in sequences}
        self._longest = max(map(len, sequences))
        self._echoed = echoed
        self._held: list[str | Text] = []
        self._window = ""  # the end of the held text, where a sequence may start

    def feed(self, event: Event) -> Iterable[Event]:
        if not isinstance(event, (str, Text)):
            return [*self.end(), event]
        text = event if isinstance(event, str) else event.text
        if self._echoed > 0:
            text, self._echoed = text[self._echoed :], self._echoed - len(text)
        if not self._held and self._starts.isdisjoint(text):
            return (event,)
        self._held.append(event)
        window = self._window + text
        # A model stops at the first sequence to end, which also makes the result the same for any split.
        matches = [(at + len(s), at, s) for s in self._sequences if (at := window.find(s)) >= 0]
        if matches:
            _, at, sequence = min(matches)
            self.done = True
            return [*self._release(len(window) - at, last=True), Finish("stop", sequence)]
        self._window = self._unsure(window)
        return self._release(len(self._window)) if self._window else self.end()

    def end(self) -> Iterable[Event]:
        held, self._held, self._window = self._held, [], ""
        return held

    def _unsure(self, window: str) -> str:
        """The longest end of the window that a sequence starts with."""
        for at in range(max(0, len(window) - self._longest + 1), len(window)):
            if window[at] in self._starts:
                tail = window[at:]
                index = bisect_left(self._sequences, tail)
                if index < len(self._sequences) and self._sequences[index].startswith(tail):
                    return tail
        return ""

    def _release(self, keep: int, last: bool = False) -> list[Event]:
        """All but the last `keep` characters. Text with logprobs is only split at the answer's end."""
        held = self._held
        index = len(held)
        while keep > 0:
            index -= 1
            keep -= len(text_in(held[index]) or "")
        free: list[Event] = list(held[:index])
        self._held = [] if last else held[index:]
        straddling = held[index]
        if keep < 0 and (last or isinstance(straddling, str)):
            free.append(shortened(straddling, -keep))
            if isinstance(straddling, str) and not last:
                self._held[0] = straddling[-keep:]
        return free


class CapCheck(Cut):
    """Ends the answer where its estimated tokens reach the cap."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._written = Estimate()

    def feed(self, event: Event) -> Iterable[Event]:
        text = written(event)
        before, self._written = self._written, self._written.plus(text)
        if self._written.tokens <= self._cap:
            return (event,)
        self.done = True
        length = len(before.fitting(text, self._cap))
        if length <= 0:
            return (Finish("length"),)
        if isinstance(event, (str, Text)):
            event = shortened(event, length)
        elif isinstance(event, ToolCall):
            event = replace(event, arguments=text[:length])
        elif isinstance(event, (Reasoning, Refusal, Arguments)):
            event = replace(event, text=text[:length])
        return event, Finish("length")
