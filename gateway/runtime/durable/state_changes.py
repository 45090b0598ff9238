"""What a step has changed in the conversation's state, so that a replay, which skips it, changes the same."""

import types
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractContextManager
from copy import deepcopy
from typing import Any, TypeVar

from msgspec import json

from gateway.core.conversation import Conversation
from gateway.core.json_values import check_json
from gateway.store.steps import StepRecord

T = TypeVar("T")

Place = tuple[str, str]  # the owner of a part of the state, and a key in it
Snapshot = dict[Place, bytes]


def snapshot(conversation: Conversation, with_adapters: bool = False) -> Snapshot:
    parts = conversation.saved or {}
    check_json(parts.get("state", {}), "the conversation's state")
    return {
        (owner, key): json.encode(value)
        for owner, part in parts.items()
        if with_adapters or owner == "state"
        for key, value in part.items()
    }


def changed_places(before: Snapshot, after: Snapshot) -> set[Place]:
    return {place for place in before.keys() | after.keys() if before.get(place) != after.get(place)}


def note_changes(record: StepRecord, before: Snapshot, after: Snapshot) -> None:
    record.changed = [
        (*place, json.decode(data)) for place, data in after.items() if before.get(place) != data
    ]
    record.removed = [place for place in before if place not in after]


def apply_changes(record: StepRecord, conversation: Conversation) -> None:
    for owner, key, value in record.changed:
        part = conversation.part(owner)
        part[key] = _updated(part.get(key), deepcopy(value))
    for owner, key in record.removed:
        conversation.part(owner).pop(key, None)


def discount_changes(start: Snapshot, before: Snapshot, after: Snapshot) -> None:
    """Another step has made `after` of `before`. The step that began at `start` is not to record that."""
    for place in changed_places(before, after):
        if before.get(place) == start.get(place):
            if place in after:
                start[place] = after[place]
            else:
                del start[place]


@types.coroutine
def between_awaits(
    work: Awaitable[T], around: Callable[[], AbstractContextManager[object]]
) -> Generator[Any, Any, T]:
    """Await it, and enter `around` each time that it runs between two awaits, while no other task can."""
    steps = work.__await__()
    advance: Callable[[Any], Any] = steps.send
    given = None
    while True:
        with around():
            try:
                waiting_for = advance(given)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
        try:
            advance, given = steps.send, (yield waiting_for)
        except BaseException as error:
            advance, given = steps.throw, error


def _updated(old: Any, new: Any) -> Any:
    """In place where it can be, since the agent may hold a reference to a list or a dict in the state."""
    if type(old) is dict and type(new) is dict:
        values = {key: _updated(old.get(key), value) for key, value in new.items()}
        old.clear()
        old.update(values)
        return old
    if type(old) is list and type(new) is list:
        old[:] = [*old, *new[len(old) :]] if new[: len(old)] == old else new
        return old
    return new
