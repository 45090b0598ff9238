"""What an agent is handed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gateway.core.events import Events, Usage
from gateway.core.items import Item, Message, ToolRun
from gateway.core.turn import Turn
from gateway.runtime.generate import generate
from gateway.runtime.history import History
from gateway.runtime.inputs import last_turn_start

if TYPE_CHECKING:
    from gateway.runtime.services import Services


async def _keep_nothing() -> None:
    pass


class Context:
    """One turn. Nothing on it outlives the request."""

    def __init__(
        self,
        services: "Services",
        id: str,
        tenant: str,
        headers: Mapping[str, str],
        request: Turn,
        earlier: Sequence[Item] = (),
        stored: History | None = None,
    ) -> None:
        self.id = id
        """The answer's id."""
        self.tenant = tenant
        self.headers = headers
        """The request's headers by lower-case name, without its credentials."""
        self.request = request
        """The turn's settings and tools."""
        self.protocol = request.protocol
        """What the client speaks, also in an agent that another has asked."""
        self.state: dict[str, Any] = {}
        """What `checkpoint` has saved."""
        self.resumed = False
        """Whether this call goes on from an earlier one that was cut off."""
        self.services = services
        self.depth = 0
        self.add_usage: Callable[[Usage], None] = lambda usage: None
        self.commit: Callable[[], Awaitable[None]] = _keep_nothing
        self.approved: dict[str, asyncio.Task[ToolRun]] = {}  # the calls made on a client's approval
        self._earlier = earlier
        self._stored = stored
        self._generators: list[Events] = []

    @property
    def shutdown(self) -> asyncio.Event:
        """Set when the server starts to drain: a chance to end early, before the turn is cancelled."""
        return self.services.draining

    async def history(self) -> list[Item]:
        """The items before this turn, oldest first."""
        stored = await self._stored.items() if self._stored else ()
        return [*stored, *self._earlier]

    async def input_items(self) -> list[Item]:
        """This turn's new items, with references resolved."""
        return self.request.input

    async def input_text(self) -> str:
        """What the user has just said: the text of the last user messages among the new items."""
        items = self.request.input
        last = items[last_turn_start(items) :]
        return "\n".join([item.text for item in last if type(item) is Message and item.role == "user"])

    async def checkpoint(self, **state: Any) -> None:
        """Close the open items. In a background run, commit them together with `state`, which is JSON."""
        self.state.update(state)
        await self.commit()

    def generate(self, model: str, input: str | Sequence[Item] | None = None, **settings: Any) -> Events:
        """Ask another model of this gateway, in process. `settings` are fields of `Turn`.

        Without `input` it gets this conversation and its instructions. Yields text, reasoning and whole
        tool calls, to pass on or to keep. Its usage is added to this turn's either way.

        The gateway runs the functions and MCP servers among `tools`, up to `max_tool_calls` times.
        """
        events = generate(self, model, input, settings)
        self.close_at_end(events)
        return events

    def close_at_end(self, events: Events) -> None:
        self._generators = [*(g for g in self._generators if getattr(g, "ag_frame", None)), events]

    async def seal(self, text: str) -> str:
        return await self.services.sealer.seal(self.tenant, text)

    async def aclose(self) -> None:
        """End the `generate` calls that the agent left unfinished."""
        for events in self._generators:
            if not getattr(events, "ag_running", False):
                await events.aclose()
