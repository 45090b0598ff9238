"""What an agent is handed, and what every backend knows of the request. The runtime implements it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from msgspec import Struct

from gateway.core.conversation import Conversation
from gateway.core.events import Event, Events, Usage
from gateway.core.history import is_user_message, last_turn_start
from gateway.core.items import Item
from gateway.core.observer import AnswerInfo, CallTracer
from gateway.core.questions import Approval, ToolUse
from gateway.core.run_request import User
from gateway.core.seal import Sealer
from gateway.core.turn import Format, ToolChoice, Turn

T = TypeVar("T")


class GenerateSettings(TypedDict, total=False):
    """The keywords of `Context.generate`. Most are the fields of `Turn`."""

    instructions: str | None
    tools: Sequence[Any] | None  # each a `Tool`, a function or an `MCPServer`
    tool_choice: ToolChoice | Literal["auto", "none", "required"] | None
    parallel_tool_calls: bool | None
    max_tool_calls: int | None
    format: Format | None
    max_output_tokens: int | None
    stop: str | Sequence[str] | None
    logprobs: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    seed: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: dict[str, float] | None
    reasoning_effort: str | None
    thinking: str | None
    thinking_budget: int | None
    hide_reasoning: bool
    prefill: bool
    prompt: str | list[int] | None
    suffix: str | None
    echo: bool
    stream: bool
    n: Literal[1]
    protocol: str
    other: dict[str, Any]
    extra: dict[str, Any]


class EarlierOutput(Struct):
    """What a resumed run had produced at its last checkpoint."""

    sent: Sequence[Item] = ()
    held: Sequence[Item] = ()  # by an enforcer, which must hear it again
    is_same_response: bool = False  # else a new request has answered a question


class Context(ABC):
    """One turn. Nothing on it outlives the request."""

    id: str
    """The answer's id. After a question it is still that of the turn's first response."""
    user: User
    """Who asks."""
    headers: Mapping[str, str]
    """The request's headers by lower-case name, without its credentials."""
    request: Turn
    """The turn's settings and tools."""
    protocol: str
    """What the client speaks, also in an agent that another has asked."""
    state: dict[str, Any]
    """What `checkpoint` has saved."""
    resumed: bool
    """Whether this call goes on from an earlier one that was cut off."""
    resources: Any
    """What the gateway's lifespan yielded."""
    shutdown: asyncio.Event
    """Set when the server starts to drain: a chance to end early, before the turn is cancelled."""

    @property
    def tenant(self) -> str:
        """The owner of all that this turn stores."""
        return self.user.tenant

    @property
    @abstractmethod
    def metadata(self) -> Mapping[str, Any]:
        """The request's metadata, or a web app's own fields."""

    @property
    @abstractmethod
    def conversation(self) -> Conversation:
        """The conversation's id, and the state that lasts between its turns."""

    @property
    @abstractmethod
    def answers(self) -> Mapping[str, Any]:
        """What this request has answered, by the questions' names. A hook can refuse them."""

    @abstractmethod
    async def history(self) -> list[Item]:
        """The items before this turn, oldest first."""

    async def input_items(self) -> list[Item]:
        """This turn's new items, with references resolved."""
        return self.request.input

    async def input_text(self) -> str:
        """What the user has just said: the text of the last user messages among the new items."""
        items = self.request.input
        last = items[last_turn_start(items) :]
        return "\n".join([item.text for item in last if is_user_message(item)])

    @abstractmethod
    async def checkpoint(self, **state: Any) -> None:
        """Close the open items. In a background run, commit them together with `state`, which is JSON."""

    @abstractmethod
    def generate(
        self, model: str, input: str | Sequence[Item] | None = None, **settings: Unpack[GenerateSettings]
    ) -> Events:
        """Ask another model of this gateway, in process.

        Without `input` it gets this conversation and its instructions. Yields text, reasoning and whole
        tool calls, to pass on or to keep. Its usage is added to this turn's either way.
        The gateway runs the functions and MCP servers among `tools`, up to `max_tool_calls` times.
        """

    @overload
    async def step(
        self,
        name: str,
        function: Callable[..., Awaitable[T]],
        /,
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> T: ...

    @overload
    async def step(
        self,
        name: str,
        function: Callable[..., T],
        /,
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> T: ...

    @abstractmethod
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> Any:
        """Call the function once. After a crash or a pause, its result or its final error is replayed.

        Each attempt has `timeout` seconds. A plain function runs in a thread.
        """

    @abstractmethod
    def step_key(self, name: str) -> str:
        """An idempotency key that is the same in every attempt and replay of this step."""

    @overload
    async def ask(self, name: str, question: str) -> str: ...

    @overload
    async def ask(self, name: str, question: str, schema: type[T]) -> T: ...

    @overload
    async def ask(self, name: str, question: str, schema: Any) -> Any: ...

    @abstractmethod
    async def ask(self, name: str, question: str, schema: Any = str) -> Any:
        """End this response with a question. The turn that answers it replays the agent up to here.

        `schema` is a type, or a JSON Schema.
        """

    @overload
    async def receive(self, name: str, schema: type[T], timeout: float | None = None) -> T: ...

    @overload
    async def receive(self, name: str, schema: Any = Any, timeout: float | None = None) -> Any: ...

    @abstractmethod
    async def receive(self, name: str, schema: Any = Any, timeout: float | None = None) -> Any:
        """Wait for the value that `Gateway.send` gives this response. Raises TimeoutError."""

    @abstractmethod
    async def sleep(self, name: str, seconds: float) -> None:
        """Wait until this long after the first call, however often the agent is replayed meanwhile."""

    # The rest is for backends, adapters and wrappers.

    @abstractmethod
    async def interrupt(self, name: str, question: str, schema: Any) -> Any:
        """As `ask`, but the answer counts even if a replay rewords the question, as in the frameworks."""

    @abstractmethod
    async def approve(self, name: str, tool: ToolUse) -> Approval:
        """As `ask`, for leave to make a call."""

    @abstractmethod
    def recorded(self, name: str, events: Callable[[], Events]) -> Events:
        """A model's answer as a step: its events as they come, or as they were recorded, less their usage."""

    @abstractmethod
    def saved(self, name: str) -> Any:
        """What `save` was given under this name before the last crash or pause, or None."""

    @abstractmethod
    async def save(self, name: str, value: Any, usage: Usage | None = None) -> None:
        """Record JSON as a step's result is. `usage` is added to the turn's, and survives with it."""

    @abstractmethod
    async def read_shared(self, name: str) -> dict[str, Any]:
        """JSON that all of the tenant's conversations share under this name."""

    @abstractmethod
    async def update_shared(self, name: str, values: dict[str, Any]) -> None:
        """Set these keys of it, at once and however the turn ends."""

    @abstractmethod
    def working(self) -> AbstractContextManager[object]:
        """An open question does not end the response during this block, as it does not during a step."""

    @property
    @abstractmethod
    def conversation_id(self) -> str | None:
        """As `conversation.id`, for an observer, since it does not count as a use of the state."""

    @property
    @abstractmethod
    def discards_tool_runs(self) -> bool:
        """For an agent that is being cancelled: whether the tool calls under way are to go unreported.

        That is so if it has asked a question, or if another replica has taken the run.
        """

    @abstractmethod
    def holding_tool_runs(self) -> AbstractContextManager[object]:
        """Entered by a stream that, if it is cancelled, yields the runs of the tools that have finished."""

    @property
    @abstractmethod
    def may_hold_tool_runs(self) -> bool:
        """Whether such a stream is open in this turn, or in one that it has asked for."""

    @property
    @abstractmethod
    def call_tracer(self) -> CallTracer | None:
        """None unless tracing is on."""

    depth: int  # how many calls of `generate` lead to this turn
    earlier_output: EarlierOutput | None
    answer_info: AnswerInfo
    sealer: Sealer

    @abstractmethod
    def call_agent(self, handler: Callable[["Context"], Events], turn: Turn) -> Events:
        """The handler's parts and checkpoints, in order. It gets a context of its own, for this turn."""

    @abstractmethod
    def call_hook(self, handler: "HookHandler", turn: Turn) -> Events:
        """As `call_agent`. The handler also gets a function that puts an event into the stream."""

    @abstractmethod
    def with_questions(self, events: Events) -> Events:
        """A tool loop's events, and among them its questions, if there is a hook to see them."""

    @abstractmethod
    def for_another_try(self, number: int) -> "Context":
        """For a backend that is called again in the same turn: its steps are new ones."""

    @abstractmethod
    def close_at_end(self, events: Events) -> None:
        """Close this generator when the agent ends, if it is still open."""

    @abstractmethod
    def add_usage(self, usage: Usage) -> None:
        """Count tokens that were spent apart from the stream of events."""

    @abstractmethod
    async def use_approval(self, id: str) -> str | None:
        """Use an approval up. If it was used before, returns the id of the response that did."""

    async def seal(self, text: str) -> str:
        """A blob that only this tenant can hand back. The runtime opens it on the way in."""
        return await self.sealer.seal(self.tenant, text)


HookHandler = Callable[[Context, Callable[[Event], Awaitable[None]]], Events]
