"""How tracing, metrics, the log and the recorder see the work. With no observer, nothing is spent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Literal

from msgspec import Struct

from gateway.core.events import Usage
from gateway.core.items import Item
from gateway.core.outcome import Answer, Outcome
from gateway.core.prices import ListPrice, Price
from gateway.core.rates import RateLeft
from gateway.core.run_request import User
from gateway.core.turn import Work

current_response_id: ContextVar[str | None] = ContextVar("current_response_id", default=None)
"""Set in a run's tasks, and in the threads that they start."""


class AnswerInfo(Struct):
    """What is known of an answer apart from its content. A backend may add to it until its first event."""

    verdicts: dict[str, str] = {}  # by wire name
    upstream: str | None = None  # the label of the server that answered
    model: str | None = None  # that server's name for the model
    headers: list[tuple[bytes, bytes]] = []  # for the client
    rates: Sequence[RateLeft] = ()
    price: Price | ListPrice | None = None  # of the server that answered
    added_usage: Usage | None = None  # what an agent has passed to `add_usage`, until the ledger takes it
    # Set if an agent has reported no usage: it enters the run's estimate in the ledger.
    record_estimate: Callable[[Usage], None] | None = None

    def named(self, verdict: str) -> list[str]:
        return [name for name, given in self.verdicts.items() if given == verdict]


class RequestInfo(Struct):
    """One HTTP request or WebSocket connection. Times are `time.monotonic()`."""

    method: str
    route: str  # the pattern, without /v1: "/responses/{id}"
    headers: dict[str, str]
    started: float
    request_id: str | None = None  # an observer that traces sets it to the trace id
    trace_id: str | None = None
    status: int = 0
    user: User | None = None  # once it has passed the access check
    path: str | None = None  # only if it matches no route
    model: str | None = None
    response_id: str | None = None
    answer: AnswerInfo | None = None
    notes: dict[str, Any] = {}  # observers' own state


class RunInfo(Struct):
    """One run of a backend. Times are `time.monotonic()`."""

    id: str
    user: User
    work: Work  # as it was asked, with its history for a model
    backend: str  # the name it was registered under, "*" for any: clients cannot multiply these
    kind: str
    answer: AnswerInfo
    started: float
    outcome: Outcome
    conversation_id: str | None = None
    nested: bool = False  # it starts and ends inside another's task, as that of ctx.generate() does
    first_event: float | None = None
    last_event: float | None = None
    deltas: int = 0  # of each choice, on average
    notes: dict[str, Any] = {}


class CallInfo(Struct):
    """One call of a model or of a tool that a framework makes by itself."""

    kind: Literal["model", "tool"]
    name: str
    provider: str | None = None
    parent: "CallInfo | None" = None  # the tool that makes it, unless that one's span is the current one
    input: Sequence[Item] = ()
    answers: Sequence[Answer] = ()  # by choice. The first has the call's usage
    model: str | None = None  # that answered
    error: BaseException | None = None
    notes: dict[str, Any] = {}


class CallTracer(ABC):
    with_content: bool  # prompts and answers go into spans
    is_global: bool  # the spans that libraries make are exported too

    @abstractmethod
    def call_started(self, call: CallInfo) -> None:
        """Called in the context of the call."""

    @abstractmethod
    def call_ended(self, call: CallInfo) -> None: ...

    @abstractmethod
    def label_open_spans(self) -> None:
        """Give the conversation's id again to the spans in which a framework has put its own."""


class Observer:
    def request_started(self, info: RequestInfo) -> None:
        """Called in the request's task."""

    def stream_started(self, info: RequestInfo) -> None: ...

    def request_ended(self, info: RequestInfo) -> None:
        """Called once all is sent but the body's end."""

    async def asked(self, id: str, work: Sequence[Work]) -> None:
        """A client's request passed its checks: a turn for each prompt, with its history for a model."""

    def run_started(self, run: RunInfo) -> None:
        """Called in the run's task, whose context the backend inherits, unless the run is nested."""

    def run_ended(self, run: RunInfo) -> None: ...

    def step(
        self, response_id: str, conversation_id: str | None, name: str, tool: str | None
    ) -> AbstractContextManager[object]:
        """Entered around a step that really runs. `tool` names the tool, if the step is a call of one."""
        return nullcontext()

    def recovered(self, resumed: bool) -> None:
        """This replica took a dead one's run, to go on with it or to fail it."""

    def store_checked(self, is_reachable: bool) -> None:
        """Called a few times a second."""

    async def flush(self) -> None:
        """Awaited after `request_ended`, before the body ends. Must bound its own time."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...
