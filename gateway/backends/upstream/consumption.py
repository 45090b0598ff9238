"""The tokens that a server has used, for an answer that did not reach its end."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.core.errors import GatewayError
from gateway.core.events import Event, Finish, Usage
from gateway.core.turn import Turn
from gateway.fields.estimates import estimate_answer

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")


class Consumption:
    """What the calls of one attempt have heard, and how much of their usage has been passed on."""

    def __init__(self) -> None:
        self._calls: list[tuple[Turn, list[Event]]] = []
        self.passed_on: list[Usage] = []

    @contextmanager
    def call(self, turn: Turn) -> Iterator[list[Event]]:
        """The block adds the call's events to the list."""
        heard: list[Event] = []
        self._calls.append((turn, heard))
        try:
            yield heard
        except GatewayError:
            if not heard:  # it was refused, or never arrived
                self._calls = [call for call in self._calls if call[1] is not heard]
            raise

    def take_missing(self) -> Usage | None:
        """What was consumed and not passed on. From now on it counts as passed on."""
        consumed = sum([_consumed(turn, heard) for turn, heard in self._calls], Usage())
        passed_on = sum(self.passed_on, Usage())
        counts = {name: max(0, getattr(consumed, name) - getattr(passed_on, name)) for name in _COUNTS}
        missing = Usage(**counts, native=consumed.native)
        self.passed_on.append(missing)
        return missing if missing.total_tokens else None


def has_usage(events: list[Event]) -> bool:
    return any(type(event) is Usage and event.total_tokens for event in reversed(events))


def _consumed(turn: Turn, heard: list[Event]) -> Usage:
    reported = sum([event for event in heard if type(event) is Usage], Usage())
    if reported.total_tokens and any(type(event) is Finish for event in reversed(heard)):
        return reported
    rest = estimate_answer(turn, heard)
    rest.input_tokens = 0 if reported.input_tokens else rest.input_tokens
    rest.output_tokens = max(0, rest.output_tokens - reported.output_tokens)
    return reported + rest if rest.total_tokens else reported
