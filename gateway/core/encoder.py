"""How a protocol hears a run. Each method is optional, so a protocol writes only those it can express."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.items import Citation, Item, Logprob, Refusal, Text
from gateway.core.outcome import Answer, Outcome
from gateway.core.vendor_fields import VendorFields

Emit = Callable[[bytes], None]


class Listener:
    """Hears one choice take shape. Items and parts open without their text, and close whole."""

    def item_opened(self, item: Item) -> None: ...
    def part_opened(self, part: Text | Refusal) -> None: ...
    def text(self, delta: str, logprobs: list[Logprob] | None) -> None: ...
    def refusal(self, delta: str) -> None: ...
    def citation(self, citation: Citation) -> None: ...
    def reasoning(self, delta: str) -> None: ...
    def arguments(self, delta: str) -> None: ...
    def progress(self, text: str) -> None: ...
    def vendor_fields(self, fields: VendorFields) -> None: ...

    def part_closed(self, part: Text | Refusal) -> None: ...

    def item_closed(self, item: Item) -> None:
        """Its status is `incomplete` if it was cut short: such a call must not look ready to run."""

    def output_abandoned(self, kept: int) -> None:
        """A crash has undone the items after the first `kept`. Only a follower of a log hears this."""

    def finished(self, answer: Answer) -> None:
        """The choice ended without a failure."""


class Encoder(ABC):
    """Writes one request's answer: as SSE frames (`begin`, `listener`, `end`), or whole (`body`)."""

    keep_alive = b": keep-alive\n\n"

    @abstractmethod
    def begin(self, emit: Emit, usage: Usage) -> None:
        """Start the stream. Keep `emit`, and give it one whole frame at a time.

        `usage` is what is known so far: the input tokens, if the backend told them first.
        """

    @abstractmethod
    def listener(self, index: int) -> Listener:
        """The listener of a choice. Asked for after `begin`."""

    @abstractmethod
    def end(self, outcome: Outcome) -> bytes:
        """The last frames, for success or failure. Changes nothing: a failed commit asks again."""

    @abstractmethod
    def body(self, outcome: Outcome) -> bytes:
        """The plain answer. Raise `outcome.error` to answer with an HTTP error instead."""

    def recall(self, frames: bytes) -> None:
        """Hear frames that a store of format 1 or 2 has logged. `begin` then goes on from their end."""
        raise GatewayError("This response's events are stored in another protocol.")
