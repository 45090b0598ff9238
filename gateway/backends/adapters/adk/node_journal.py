"""The events of a workflow's finished nodes. Given those, ADK runs only the other nodes."""

from typing import Any

from gateway.backends.adapters.adk.session_service import ConversationSessions
from gateway.backends.adapters.rounds import RoundRunner
from gateway.core.context import Context


class NodeJournal:
    def __init__(self, ctx: Context, rounds: RoundRunner, sessions: ConversationSessions) -> None:
        self._ctx = ctx
        self._rounds = rounds
        self._sessions = sessions
        self._taken = len(sessions.added)
        self._unsaved: list[dict[str, Any]] = []
        self._step = rounds.step_name("nodes")

    def restore(self) -> list[Any]:
        events = []
        while saved := self._ctx.saved(self._step):
            events += self._sessions.restore(saved)
            self._step = self._rounds.step_name("nodes")
        self._taken = len(self._sessions.added)
        return events

    async def note(self, event: Any) -> None:
        added = self._sessions.added
        self._unsaved, self._taken = self._unsaved + added[self._taken :], len(added)
        if not (event.node_info.output_for or event.actions.route is not None):
            return
        done: list[dict[str, Any]] = []
        unsaved, self._unsaved = self._unsaved, []
        for each in unsaved:
            path = each.get("node_info", {}).get("path", "")
            is_done = each["author"] == "user" or f"{path}/".startswith(f"{event.node_info.path}/")
            (done if is_done else self._unsaved).append(each)
        if done:
            step, self._step = self._step, self._rounds.step_name("nodes")
            await self._ctx.save(step, done)
