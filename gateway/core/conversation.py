"""`ctx.conversation`: what an agent keeps from one turn to the next."""

from collections.abc import Callable
from typing import Any

from gateway.core.errors import GatewayError

CONVERSATION_HEADER = "x-gateway-conversation"


class Conversation:
    """`ctx.conversation`. Its `id` is that of the request's conversation, or None."""

    def __init__(self, id: str | None, saved: dict[str, Any] | None) -> None:
        """`saved` is None if the turn has earlier answers and nothing says where their state is."""
        self.id = id
        """Of the request's `conversation`, or from its header. A chain of responses has none."""
        self.saved = saved
        self.on_use: Callable[[], None] | None = None  # called before the agent is given its state
        self.watchers: list[Callable[[], None]] = []  # likewise, and before a replayed step changes it

    @property
    def has_state(self) -> bool:
        return self.saved is not None

    @property
    def state(self) -> dict[str, Any]:
        """JSON, which is committed with the turn."""
        if self.on_use:
            self.on_use()
        return self.part("state")

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        value = dict(value)
        self.state.clear()
        self.state.update(value)

    def part(self, owner: str) -> dict[str, Any]:
        """State that is kept apart from `state`, under this name. No client is sent it."""
        if self.saved is None:
            message = (
                "This agent keeps state between turns, and the request does not say which conversation it"
                f" belongs to. Name one in the header {CONVERSATION_HEADER}."
            )
            raise GatewayError(message, code="conversation_required", param=CONVERSATION_HEADER)
        for watcher in self.watchers if owner == "state" else ():
            watcher()
        part: dict[str, Any] = self.saved.setdefault(owner, {})
        return part
