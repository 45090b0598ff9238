# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""ADK's session service, over the one session that is kept with the conversation."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import ListSessionsResponse

from gateway.backends.adapters.adk.contents import dump, load, to_usage
from gateway.backends.adapters.adk.shared_keys import PREFIXES, SharedKeys, Write
from gateway.backends.adapters.sessions import KeptSession, check_state
from gateway.core.events import Usage


class ConversationSessions(BaseSessionService):
    def __init__(
        self,
        kept: KeptSession,
        app_name: str,
        user_id: str,
        session_id: str,
        shared: SharedKeys,
        add_usage: Callable[[Usage], None],
    ) -> None:
        self._add_usage = add_usage
        self._shared = shared
        self._data = kept.data
        self._earlier: list[Any] = [] if kept.starts_over else kept.data.get("events", [])
        self._state: dict[str, Any] = kept.data.setdefault("state", {})
        self._events = [load(Event, event) for event in self._earlier]
        self._ids: dict[str, Any] = {"app_name": app_name, "user_id": user_id, "id": session_id}
        self.added: list[Any] = []
        """This turn's events, as JSON."""

    @property
    def last_author(self) -> str | None:
        return next((event.author for event in reversed(self._events) if event.author != "user"), None)

    def add(self, event: Any) -> list[Write]:
        """State is kept at once, so that a turn which then fails does not forget what its tools did."""
        check_state(event.actions.state_delta)
        self.added.append(data := dump(event))
        self._events.append(event)
        delta = deepcopy(data.get("actions", {}).get("state_delta", {}))
        self._state |= {key: value for key, value in delta.items() if not key.startswith(PREFIXES)}
        return self._shared.add(delta)

    def restore(self, events: list[Any]) -> list[Any]:
        """Adds events that were recorded, and returns them."""
        restored = [load(Event, event) for event in events]
        for event in restored:
            self.add(event)
        return restored

    def keep_events(self) -> None:
        # A list in the state that grows each turn would otherwise be stored whole in each turn's events.
        for event in self.added:
            event.get("actions", {}).pop("state_delta", None)
        self._data["events"] = [*self._earlier, *self.added]

    async def get_session(self, **_: Any) -> Any:
        return Session(
            **self._ids, state=deepcopy(self._state | self._shared.values), events=list(self._events)
        )

    async def append_event(self, session: Any, event: Any) -> Any:
        event = await super().append_event(session, event)
        if not event.partial:
            await self._shared.write(self.add(event))
        if event.actions.compaction and (usage := to_usage(event)):  # no plugin hears of this model call
            self._add_usage(usage)
        return event

    async def list_sessions(self, **_: Any) -> Any:
        return ListSessionsResponse(sessions=[await self.get_session()])

    async def create_session(self, **_: Any) -> Any:
        raise NotImplementedError("a conversation has one session, which the gateway creates")

    async def delete_session(self, **_: Any) -> None:
        raise NotImplementedError("a session is deleted with its conversation")
