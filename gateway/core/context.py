"""What an agent is handed, and what every backend knows of the request. The runtime implements it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from msgspec import Struct

from gateway.core.events import Events, Usage
from gateway.core.history import last_turn_start
from gateway.core.items import Item, Message, ToolRun
from gateway.core.observer import AnswerInfo
from gateway.core.run_request import User
from gateway.core.seal import Sealer
from gateway.core.turn import Format, ToolChoice, Turn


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


class Context(ABC):
    """One turn. Nothing on it outlives the request."""

    id: str
    """The answer's id."""
    user: User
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
    shutdown: asyncio.Event
    """Set when the server starts to drain: a chance to end early, before the turn is cancelled."""

    @property
    def tenant(self) -> str:
        return self.user.tenant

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
        return "\n".join([item.text for item in last if type(item) is Message and item.role == "user"])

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

    # The rest is for backends and their wrappers.

    depth: int  # how many calls of `generate` lead to this turn
    earlier_output: EarlierOutput | None
    answer_info: AnswerInfo
    sealer: Sealer
    approved_runs: dict[str, asyncio.Task[ToolRun]]  # the calls made on a client's approval, by its id

    @abstractmethod
    def call_agent(self, handler: Callable[["Context"], Events], turn: Turn) -> Events:
        """The handler's parts and checkpoints, in order. It gets a context of its own, for this turn."""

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
