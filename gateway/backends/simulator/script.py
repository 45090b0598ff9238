"""Answers that a user's test has written down, one for each request."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from threading import Lock

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.events import Event


class Delay(Struct, frozen=True):
    """A pause. As a step of its own, it comes before the next answer."""

    ms: float


Line = Event | Delay | GatewayError
Step = Line | Sequence[Line]


class Script:
    """Any thread may add to it while the server takes from it."""

    def __init__(self) -> None:
        self._sources: deque[Iterator[list[Line]]] = deque()
        self._answers_given = 0
        self._lock = Lock()

    def extend(self, steps: Iterable[Step]) -> None:
        """A list is checked now. An iterator is read as requests come, so it may be endless."""
        if isinstance(steps, Line):
            steps = [steps]
        answers = map(_lines, steps)
        self._sources.append(answers if isinstance(steps, Iterator) else iter(list(answers)))

    def take(self) -> list[Line]:
        answer: list[Line] = []
        with self._lock:
            while self._sources:
                lines = next(self._sources[0], None)
                if lines is None:
                    self._sources.popleft()
                    continue
                answer += lines
                if not (len(lines) == 1 and isinstance(lines[0], Delay)):
                    self._answers_given += 1
                    return answer
        # Not a 5xx, which the SDKs would retry.
        raise GatewayError(
            f"The simulator's script has run out after {self._answers_given} answer(s). "
            "Add steps to `script`, or with `simulator.say(...)`.",
            code="script_exhausted",
        )


def _lines(step: Step) -> list[Line]:
    lines = list(step) if isinstance(step, (list, tuple)) else [step]
    for line in lines:
        if not isinstance(line, Line):
            raise TypeError(
                f"A script cannot hold {type(line).__name__}: "
                "use text, Reasoning, ToolCall, GatewayError, Delay, or a list of those."
            )
    return lines  # type: ignore[return-value]
