"""Which node has changed what in `ctx.conversation.state`.

A node that has not finished runs again after a crash or a pause, and repeats its changes. So the journal gets
only those of finished nodes and tool calls, though all of them change one dict, and may do so side by side.
"""

import asyncio
import threading
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import ensure_config
from msgspec import json

from gateway.core.conversation import Conversation

Change = tuple[dict[str, Any], dict[str, Any]]  # the keys that differ, before and after

# Inside a tool's call: the task that has made the call, and the call's key.
running_call: ContextVar[tuple[str, str] | None] = ContextVar("running_call", default=None)


class NodeChanges:
    """An author is the ids of all that encloses some code: its tasks and a tool's call.

    A change belongs to the author that last asked for the state. If that one has awaited something since, the
    change was made through a reference, and goes to the next author that finishes and has used the state.
    """

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()
        self._lock = threading.RLock()
        self._seen: dict[str, Any] = {}
        self._settled = self._seen = self._read()  # the state with only the changes of finished authors
        self._unsettled: list[tuple[str, Change]] = []
        self._author: str | None = None
        self._users: set[str] = set()
        conversation.watchers.append(self._note_use)

    def close(self) -> None:
        self._conversation.watchers.remove(self._note_use)

    def settle(self, id: str) -> Change:
        """This task or call has finished. Returns how the state that a replay starts with changes."""
        with self._lock:
            before = self._settled
            for change in self.made_by(id):
                self._settled = _rebased(*change, self._settled)
            self._unsettled = [each for each in self._unsettled if id not in each[0]]
            self._users = {user for user in self._users if id not in user}
            if not self._unsettled:
                self._settled = self._seen
            return _differing(before, self._settled)

    def made_by(self, id: str) -> list[Change]:
        with self._lock:
            self._end_use(self._author)
            if not self._users or any(id in user for user in self._users):
                self._attribute_to(id)
            return [change for author, change in self._unsettled if id in author]

    def repeat(self, changes: list[Change]) -> None:
        """For a call that is skipped, in a node that runs again."""
        for before, after in changes:
            state = self._conversation.state
            state |= _rebased(before, after, {key: state[key] for key in after if key in state})
            for key in before.keys() - after.keys():
                state.pop(key, None)

    def _note_use(self) -> None:
        task = ensure_config()["metadata"].get("langgraph_checkpoint_ns")
        author = f"{task} {running_call.get()}" if task else ""
        with self._lock:
            if author == self._author:
                return
            self._end_use(self._author)
            if len(self._users) == 1:
                self._attribute_to(*self._users)
            self._author = author
            self._users.update([author] if task else ())
        if threading.current_thread() is self._thread:
            self._loop.call_soon(self._end_use, author)

    def _end_use(self, author: str | None) -> None:
        with self._lock:
            if author is not None and author == self._author:
                self._attribute_to(author)
                self._author = None

    def _attribute_to(self, author: str) -> None:
        before, self._seen = self._seen, self._read()
        if any(change := _differing(before, self._seen)):
            self._unsettled.append((author, change))

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.decode(json.encode((self._conversation.saved or {}).get("state", {}))))
        except (TypeError, ValueError, RecursionError):  # the turn's end says what is not JSON
            return self._seen


def _differing(before: dict[str, Any], after: dict[str, Any]) -> Change:
    same = {key for key in before if key in after and json.encode(before[key]) == json.encode(after[key])}
    old, new = ({key: each[key] for key in each if key not in same} for each in (before, after))
    return old, new


def _rebased(before: Any, after: Any, onto: Any) -> Any:
    """Makes the same change to a value that lacks another node's: it adds the same entries or amount."""
    kind = type(after)
    if onto == before or kind not in (dict, list, int, float):
        return after
    before, onto = (kind() if each is None else each for each in (before, onto))
    kinds = {kind, type(before), type(onto)}
    if kinds == {dict}:
        old, new = _differing(before, after)
        kept = {key: value for key, value in onto.items() if key in new or key not in old}
        return kept | {key: _rebased(old.get(key), value, onto.get(key)) for key, value in new.items()}
    if kinds == {list} and after[: len(before)] == before:
        return onto + after[len(before) :]
    return onto + after - before if kinds <= {int, float} else after
