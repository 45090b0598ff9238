"""What tools change in the object that a run is given: pydantic-ai's `deps`, or the Agents SDK's `context`.

A tool that is replayed does not run, so its changes are recorded with its result. Nothing else of the object
is stored, since it may hold secrets.
"""

import dataclasses
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from msgspec import json
from pydantic import BaseModel

from gateway.backends.adapters.object_values import ObjectCodec
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.runtime.durable.state_changes import between_awaits
from gateway.runtime.durable.values import fingerprint

T = TypeVar("T")
Changes = list[dict[str, Any]]

MAX_DEPTH = 5  # of the attributes and keys that are followed
MAX_FIELDS = 100  # the entries of a larger dict are each compared whole, which is much faster


class _DependencyCodec(ObjectCodec):
    def cannot_save(self, type_name: str) -> GatewayError:
        message = (
            f"The turn cannot go on: a tool that has finished put a {type_name} into the agent's deps or"
            " context, and that cannot be saved. Make it before the run starts."
        )
        return GatewayError(message, status=500, code="invalid_state")


_codec = _DependencyCodec()


class Seen(NamedTuple):
    """An object at one moment: either its fields, or its content."""

    object: Any
    fields: dict[str, "Seen"] | None = None
    content: bytes = b""

    def has_content_of(self, other: "Seen") -> bool:
        if self.fields is None and other.fields is None:
            return self.content == other.content
        return self.digest() == other.digest()

    def digest(self) -> str:
        return fingerprint(self.content, {name: each.digest() for name, each in (self.fields or {}).items()})


class Dependencies:
    def __init__(self, root: Any) -> None:
        self._root = root
        self.at_start = self.snapshot()
        self._running: dict[object, Changes] = {}  # what each call changed before it first had to wait

    async def watch(self, call: Callable[[], Awaitable[T]]) -> tuple[T, Changes]:
        """Returns the call's result and changes, without those known to be of a call that may run again.

        A snapshot at every `await` would tell all calls' changes apart, but is too slow for a large object.
        """
        before, key, has_others = self.snapshot(), object(), bool(self._running)

        @contextmanager
        def noting_first_changes() -> Iterator[None]:
            is_first = key not in self._running
            own = self._running.setdefault(key, [])
            yield
            own += self.changes_since(before) if is_first and has_others else ()

        try:
            result = await between_awaits(call(), noting_first_changes)
        finally:
            self._running.pop(key, None)
        others = [change for changes in self._running.values() for change in changes]
        return result, [change for change in self.changes_since(before) if change not in others]

    def snapshot(self) -> Seen:
        return _look_at(self._root, ())

    def changes_since(self, before: Seen) -> Changes:
        changes = _changes(before, self.snapshot(), [])
        return [change | {"start": self._digest_at_start(change["path"])} for change in changes]

    def apply(self, changes: Changes) -> None:
        for change in changes:
            # A value that starts otherwise has outlived the first run or was loaded anew, and so is newer.
            if change["start"] == self._digest_at_start(change["path"]):
                _apply(self._root, change)

    def _digest_at_start(self, path: list[str]) -> str | None:
        seen: Seen | None = self.at_start
        for name in path:
            seen = (seen.fields or {}).get(name) if seen else None
        return seen.digest() if seen else None


def _fields_of(value: Any) -> dict[str, Any] | None:
    """Private attributes are left alone, since a library keeps its connections there."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict(value) if all(type(key) is str for key in list(value)) else None
    if issubclass(kind, Context):
        return {}
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    if issubclass(kind, (Enum, type, list, tuple, set, str)) or (is_standard and kind is not SimpleNamespace):
        return None
    if dataclasses.is_dataclass(kind) and not hasattr(value, "__dict__"):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    else:
        fields = dict(getattr(value, "__dict__", {}))
    return {name: each for name, each in fields.items() if not name.startswith("_")}


def _look_at(value: Any, outer: tuple[int, ...]) -> Seen:
    if id(value) in outer:
        return Seen(value, {})
    if len(outer) >= MAX_DEPTH or (fields := _fields_of(value)) is None:
        return Seen(value, None, _content_of(value))
    if len(fields) > MAX_FIELDS:
        return Seen(value, {name: Seen(each, None, _content_of(each)) for name, each in fields.items()})
    return Seen(value, {name: _look_at(each, (*outer, id(value))) for name, each in fields.items()})


def _describe(value: Any) -> Any:
    for kind in (str, int, float):  # a subclass, which msgspec does not encode
        if isinstance(value, kind):
            return kind(value)
    return vars(value) if isinstance(value, BaseModel) else type(value).__name__


# Sorted where it can be, since another process lists a set's members in another order.
_encoders = json.Encoder(enc_hook=_describe, order="deterministic"), json.Encoder(enc_hook=_describe)


def _content_of(value: Any) -> bytes:
    """Only for comparing. Every tool call needs it twice, so it has to be fast."""
    for encoder in _encoders:
        try:
            return encoder.encode(value)
        except (TypeError, ValueError, RecursionError):
            continue
    return json.encode(_codec.encode(value, []))


def _changes(before: Seen | None, after: Seen | None, path: list[str]) -> Iterator[dict[str, Any]]:
    if after is None:
        yield {"path": path}
    elif before and before.object is after.object and before.fields is not None and after.fields is not None:
        for name in before.fields | after.fields:
            yield from _changes(before.fields.get(name), after.fields.get(name), [*path, name])
    elif before is None or not before.has_content_of(after):
        value = _codec.encode(after.object, [])
        # An object that cannot be saved, inside another, is usually a connection that a client has opened.
        if not (len(path) > 1 and isinstance(value, dict) and value.get("$") == "unsaved"):
            yield {"path": path, "value": value}


def _apply(root: Any, change: dict[str, Any]) -> None:
    holder, old, path = None, root, change["path"]
    for name in path:
        holder, old = old, (_fields_of(old) or {}).get(name)
    if "value" not in change:
        (holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})).pop(path[-1], None)
        return
    new = _codec.decode(change["value"])
    # In place where it can be, since other code may hold the same collection.
    if isinstance(old, list) and isinstance(new, list):
        old[:] = new
    elif any(isinstance(old, kind) and isinstance(new, kind) for kind in (dict, set)):
        old.clear()
        old.update(new)
    elif isinstance(holder, dict):
        holder[path[-1]] = new
    elif holder is not None:
        setattr(holder, path[-1], new)
