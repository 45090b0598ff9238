"""Values and events as a journal keeps them: JSON, which is never code."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import msgspec
from msgspec import Raw

from gateway.core.events import Event
from gateway.core.json_values import check_json
from gateway.core.vendor_fields import VendorFields

_EVENT_TYPES = {kind.__name__: kind for kind in (*get_args(Event), VendorFields)}


def return_type(function: Callable[..., Any]) -> Any:
    function = getattr(function, "func", function)  # of a partial
    if inspect.isclass(function):
        return function
    hints = getattr(function if inspect.isroutine(function) else function.__call__, "__annotations__", {})  # type: ignore[operator]
    if not isinstance(hint := hints.get("return", Any), str):
        return hint
    try:  # only this one, since a parameter's type may be imported for type checkers alone
        holder = type("Holder", (), {"__annotations__": {"value": hint}})
        return get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}), {})["value"]
    except NameError as error:
        raise TypeError(f"a step's return type must be known when it runs: {error}") from None


def encode_value(value: Any, kind: Any, place: str) -> Raw:
    """Raises TypeError unless it comes back as `kind`. With no type, it must be plain JSON."""
    if kind is Any:
        check_json(value, place, takes_tuples=True)
    try:
        data = Raw(msgspec.json.encode(value, enc_hook=_dump_model))
        if kind is not Any and is_plain(back := decode_value(data, kind)) and not is_plain(value):
            # A loose type such as `dict` would turn a date or a set inside it into text or a list.
            check_json(value if back != value else None, "it", takes_tuples=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{place} cannot be saved as JSON: {error}") from None
    return data


def decode_value(data: Raw | bytes | str, kind: Any) -> Any:
    return msgspec.json.decode(data, type=Any if isinstance(kind, dict) else kind, dec_hook=_load_model)


def schema_of(kind: Any) -> dict[str, Any]:
    if isinstance(kind, dict):
        return kind
    if hasattr(kind, "model_json_schema"):
        schema: dict[str, Any] = kind.model_json_schema()
        return schema
    schema = msgspec.json.schema(kind, schema_hook=_model_schema)
    if "$ref" in schema:  # clients that draw a form look for its fields at the root
        return schema["$defs"][schema["$ref"].rpartition("/")[2]] | {"$defs": schema["$defs"]}  # type: ignore[no-any-return]
    return schema


def fingerprint(*values: Any) -> str:
    """What is not data, such as a connection, counts by its type alone."""

    def describe(value: Any) -> Any:
        return _dump_model(value) if hasattr(value, "model_dump") else type(value).__qualname__

    digest = hashlib.sha256()
    for value in values:
        try:
            digest.update(msgspec.json.encode(value, enc_hook=describe, order="deterministic"))
        except (TypeError, ValueError, RecursionError):
            digest.update(type(value).__qualname__.encode())
        digest.update(b"\n")
    return digest.hexdigest()[:24]


def encode_event(event: Event) -> Any:
    return event if type(event) is str else [type(event).__name__, Raw(msgspec.json.encode(event))]


def decode_events(data: Raw) -> list[Event]:
    entries = msgspec.json.decode(data, type=list[str | tuple[str, Raw]])
    return [e if isinstance(e, str) else msgspec.json.decode(e[1], type=_EVENT_TYPES[e[0]]) for e in entries]


def is_plain(value: Any) -> bool:
    try:
        check_json(value, "", takes_tuples=True)
    except TypeError:
        return False
    return True


def _model_schema(kind: Any) -> Any:
    if not hasattr(kind, "model_json_schema"):
        raise NotImplementedError
    return kind.model_json_schema()


def _dump_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # a pydantic model
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _load_model(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    if kind is object:
        return value
    raise TypeError(f"JSON cannot give a {getattr(kind, '__name__', kind)}")
