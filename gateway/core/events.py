"""The few things that a backend yields. One item is open at a time.

| event | effect |
|---|---|
| `str`, `Text`, `Refusal`, `Citation` | adds to the open message, or opens one |
| `Reasoning` | adds to the open reasoning, or opens one; a signature or `native` is set on it |
| `ToolCall`, `Message` | opens that item, with what it holds so far |
| `Arguments` | adds to the open call |
| any other item | is added whole |
| `Break` | closes the open item. So does the start of another, and the end |
| `Checkpoint` | as `Break`; a background run then commits its output so far |
| `Asking` | as `Break` |
| `Progress` | is shown to a client that streams. It opens and closes nothing, and is not stored |
| `Usage` | is added to the total |
| `Finish` | closes the open item and says why the answer ends. Without it: `stop` |

A backend fails by raising `GatewayError`.
"""

from collections.abc import AsyncGenerator
from typing import Any, Literal

from msgspec import Struct

from gateway.core.items import Carrier, Citation, Item, Refusal, Text, merged

# A backend never says "tool_calls": the items show it.
FinishReason = Literal["stop", "length", "content_filter", "steered"]


class Arguments(Struct):
    text: str


class Break(Struct):
    pass


class Progress(Struct):
    """What an agent is doing. It is no part of the answer or the history."""

    text: str


class Checkpoint(Break):
    marker: str | None = None  # the step at which the runtime makes it. None: the agent asked for it
    held: list[Item] = []  # earlier output that an enforcer has not let through yet


class Asking(Checkpoint, kw_only=True):
    """A question is about to end the response. Wrappers let go of what they hold, and hooks see its item."""

    item: list[Item]  # a list of one, so that the asker sees what a hook puts in its place


class Usage(Carrier):
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0  # reasoning included
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        native = merged(self.native, other.native)
        # A Chat upstream reports once for each request, so its own figures, such as a cost, add up.
        if native and (ours := self.native_to("chat")) and (theirs := other.native_to("chat")):
            native = native | {"chat": _summed(ours, theirs)}
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            native=native,
        )

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def _summed(first: Any, second: Any) -> Any:
    if type(first) is dict and type(second) is dict:
        return first | {name: _summed(first.get(name), value) for name, value in second.items()}
    return first + second if {type(first), type(second)} <= {int, float} else second


class Finish(Carrier):
    reason: FinishReason = "stop"
    stop_sequence: str | None = None


BREAK = Break()

Event = str | Text | Refusal | Citation | Arguments | Item | Break | Progress | Usage | Finish
Events = AsyncGenerator[Event, None]
