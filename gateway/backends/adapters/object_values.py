"""A framework's values as JSON. Reading one neither imports the user's modules nor calls their `__init__`.

What JSON lacks is an object with the key "$", which names its kind. Lists stay lists, so that one which
grows is stored as its new entries.
"""

import dataclasses
import logging
import math
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

import msgspec
from pydantic import BaseModel

from gateway.core.errors import GatewayError

log = logging.getLogger("gateway")

MAX_DEPTH = 80

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_SCALARS = {kind.__name__: kind for kind in (bytes, date, datetime, time, timedelta, Decimal, UUID)}
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


class ObjectCodec:
    """A subclass adds its framework's own types."""

    def encode(self, value: Any, unsaved: list[str], outer: tuple[int, ...] = ()) -> Any:
        """What cannot be saved is named in `unsaved`, and fails when it is read. Many runs never read it."""
        kind = type(value)
        if (
            (kind is str and value.isascii())
            or value is None
            or kind in (bool, int)
            or (kind is float and math.isfinite(value))
        ):
            return value
        if isinstance(value, str) and not isinstance(value, Enum):
            return value.encode(errors="replace").decode()
        if len(outer) > MAX_DEPTH or id(value) in outer:
            unsaved.append("value that holds itself, or is nested too deep")
            return {"$": "unsaved", "value": unsaved[-1]}
        within = (*outer, id(value))

        def inner(each: Any, levels: int = 2) -> Any:
            """`levels` is how much deeper it lies in the JSON."""
            return self.encode(each, unsaved, within + (0,) * (levels - 1))

        if isinstance(value, list):
            return [inner(each, 1) for each in value]
        if kind is dict and "$" not in value and all(type(key) is str and inner(key) == key for key in value):
            return {key: inner(each, 1) for key, each in value.items()}
        if isinstance(value, dict):
            name = kind.__name__ if kind in _MAPPINGS.values() else "dict"
            return {"$": name, "value": [[inner(key, 3), inner(each, 3)] for key, each in value.items()]}
        if kind in _COLLECTIONS.values():
            return {"$": kind.__name__, "value": [inner(each) for each in value]}
        if kind is deque:
            return {"$": "deque", "value": [inner(each) for each in value], "length": value.maxlen}
        if isinstance(value, BaseException):  # a node's failure, whose words may hold a secret
            return kind.__name__
        if (fields := self.fields_of(value)) is not None:
            return {
                "$": "object",
                "class": name_of(kind),
                "value": {key: inner(each) for key, each in fields.items()},
            }
        if other := self.encode_other(value, inner):
            return other
        unsaved.append(kind.__name__)
        return {"$": "unsaved", "value": kind.__name__}

    def decode(self, data: Any) -> Any:
        if type(data) is list:
            return [self.decode(each) for each in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return {key: self.decode(each) for key, each in data.items()}
        kind, value = data["$"], self.decode(data["value"])
        if kind == "object":
            if found := class_named(data["class"]):
                return self.build(found, value)
            log.warning(
                "A saved state holds a %s, and no such class is loaded. It is read as a dict", data["class"]
            )
            return value
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](value)
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(value))
        if kind == "deque":
            return deque(value, data["length"])
        if kind == "unsaved":
            raise self.cannot_save(value)
        return self.decode_other(kind, value)

    def cannot_save(self, type_name: str) -> GatewayError:
        message = f"The agent's state cannot be saved: it holds a {type_name}."
        return GatewayError(message, status=500, code="invalid_state")

    def encode_other(self, value: Any, inner: Callable[[Any], Any]) -> dict[str, Any] | None:
        """A value that is neither a collection nor an object with fields. `inner` encodes its parts."""
        name = type(value).__name__
        return {"$": name, "value": msgspec.to_builtins(value)} if _SCALARS.get(name) is type(value) else None

    def decode_other(self, kind: str, value: Any) -> Any:
        return msgspec.convert(value, _SCALARS[kind])

    def fields_of(self, value: Any) -> dict[str, Any] | None:
        if isinstance(value, BaseModel):
            return dict(iter(value))
        if isinstance(value, Enum):
            return {"value": value.value}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return dict(zip(value._fields, value, strict=True))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return None

    def build(self, kind: Any, fields: dict[str, Any]) -> Any:
        """Fields that a deploy has added to its class get their defaults."""
        if issubclass(kind, BaseModel):
            if kind.__pydantic_root_model__:
                return kind.model_construct(fields["root"])
            return kind.model_construct(**fields)
        if issubclass(kind, Enum):
            with suppress(ValueError):
                return kind(fields["value"])
            return fields["value"]
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            known = kind._field_defaults | fields
            return tuple.__new__(kind, [known.get(field) for field in kind._fields])
        if dataclasses.is_dataclass(kind):
            made: Any = object.__new__(kind)  # type: ignore[arg-type]
            for field in dataclasses.fields(kind):
                if field.name in fields:
                    object.__setattr__(made, field.name, fields[field.name])
                elif field.default_factory is not dataclasses.MISSING:
                    object.__setattr__(made, field.name, field.default_factory())
                elif field.default is not dataclasses.MISSING:
                    object.__setattr__(made, field.name, field.default)
            return made
        return fields


def name_of(kind: type) -> str:
    _classes[name := f"{kind.__module__}:{kind.__qualname__}"] = kind
    return name


def class_named(name: str) -> type | None:
    module, _, qualified = name.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(qualified) or _classes.get(name)
    if isinstance(found, type):
        return found
    # A class that was made in a function, or in a file that was run, is no attribute of a module.
    pending: list[type] = [object]
    seen: set[int] = set()
    for kind in pending:
        if kind.__qualname__ == qualified and kind.__module__ == module:
            _classes[name] = kind
            return kind
        subclasses: list[type] = type.__subclasses__(kind)
        new = [each for each in reversed(subclasses) if id(each) not in seen]
        seen.update(map(id, new))
        pending += new
    return None
