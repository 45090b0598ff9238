"""A graph's values as JSON. Reading one neither imports the user's modules nor calls their `__init__`.

What JSON lacks is an object with the key "$", which names its kind. Lists stay lists, so that one which
grows is stored as its new entries.
"""

import base64
import dataclasses
import logging
import math
import sys
from collections import Counter, OrderedDict, deque
from contextlib import suppress
from enum import Enum
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel

from gateway.core.errors import GatewayError

log = logging.getLogger("gateway")

MAX_DEPTH = 80

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
# For dates, UUIDs, decimals, paths and the like. So configured, it reads only a fixed list of types.
_LANGGRAPHS_OWN = JsonPlusSerializer(allowed_msgpack_modules=None)
_EMPTY = {
    "additional_kwargs",
    "response_metadata",
    "name",
    "tool_calls",
    "invalid_tool_calls",
    "usage_metadata",
}
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


def cannot_save(type_name: str) -> GatewayError:
    message = (
        f"The graph's state cannot be saved: it holds a {type_name}. Make that channel an UntrackedValue."
    )
    return GatewayError(message, status=500, code="invalid_state")


def encode(value: Any, unsaved: list[str], outer: tuple[int, ...] = ()) -> Any:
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
        return encode(each, unsaved, within + (0,) * (levels - 1))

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
    if kind is Send:
        return {"$": "send", "value": [value.node, inner(value.arg), inner(value.timeout)]}
    if isinstance(value, BaseException):  # a node's failure, whose words may hold a secret
        return kind.__name__
    if (fields := _fields_of(value)) is not None:
        _classes[name := _name_of(kind)] = kind
        return {"$": "object", "class": name, "value": {key: inner(each) for key, each in fields.items()}}
    with suppress(TypeError):
        form, data = _LANGGRAPHS_OWN.dumps_typed(value)
        if type(_LANGGRAPHS_OWN.loads_typed((form, data))) is kind:
            return {"$": "packed", "value": [form, base64.b64encode(data).decode()]}
    unsaved.append(kind.__name__)
    return {"$": "unsaved", "value": kind.__name__}


def decode(data: Any) -> Any:
    if type(data) is list:
        return [decode(each) for each in data]
    if type(data) is not dict:
        return data
    if "$" not in data:
        return {key: decode(each) for key, each in data.items()}
    kind, value = data["$"], decode(data["value"])
    if kind == "object":
        return _object(data["class"], value)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](value)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(value))
    if kind == "deque":
        return deque(value, data["length"])
    if kind == "send":
        return Send(value[0], value[1], timeout=value[2])
    if kind == "packed":
        return _LANGGRAPHS_OWN.loads_typed((value[0], base64.b64decode(value[1])))
    raise cannot_save(value)


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseMessage):  # most of its fields are empty by default
        fields = vars(value) | (value.model_extra or {})
        return {
            name: each for name, each in fields.items() if name != "type" and (each or name not in _EMPTY)
        }
    if isinstance(value, BaseModel):
        return dict(iter(value))
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _object(name: str, fields: dict[str, Any]) -> Any:
    """Fields that a deploy has added to its class get their defaults."""
    kind: Any = _class_named(name) or object
    if issubclass(kind, BaseMessage) and name.startswith("langchain_core."):
        with suppress(ValueError):  # several times as fast as `model_construct`
            return kind(**fields)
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
    log.warning("A graph's state holds a %s, and no such class is loaded. It is read as a dict", name)
    return fields


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> type | None:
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
