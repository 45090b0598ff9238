# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""A workflow's messages, requests and checkpoints as JSON."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import agent_framework as af

from gateway.backends.adapters.object_values import ObjectCodec, class_named, name_of

_OWN = {kind.__name__: kind for kind in (af.Content, af.Message, af.AgentResponse, af.AgentResponseUpdate)}
_FORMS: dict[str, Any] = {"Any": Any, "None": NoneType, "Literal": Literal, "Union": Union}


class _WorkflowCodec(ObjectCodec):
    def encode_other(self, value: Any, inner: Callable[[Any], Any]) -> dict[str, Any] | None:
        if type(value) in _OWN.values():
            return {"$": type(value).__name__, "value": inner(value.to_dict())}
        if isinstance(value, af.WorkflowEvent) and value.type == "request_info":
            parts = [value.request_id, value.source_executor_id, value.data, value.response_type]
            return {"$": "request", "value": inner(parts)}
        if isinstance(value, af.WorkflowEvent):
            return {"$": "event", "value": inner([value.type, value.data, value.executor_id])}
        if origin := get_origin(value):  # the type of a request's response
            return {
                "$": "generic",
                "value": inner([Union if origin is UnionType else origin, get_args(value)]),
            }
        if form := next((name for name, each in _FORMS.items() if each is value), None):
            return {"$": "type", "value": form}
        if isinstance(value, type):
            return {"$": "type", "value": name_of(value)}
        return super().encode_other(value, inner)

    def decode_other(self, kind: str, value: Any) -> Any:
        if kind in _OWN:
            return _OWN[kind].from_dict(value)
        if kind == "request":
            return af.WorkflowEvent.request_info(*value)
        if kind == "event":
            return af.WorkflowEvent(value[0], value[1], executor_id=value[2])
        if kind == "generic":
            return value[0][value[1]]
        if kind == "type":
            return _FORMS.get(value) or class_named(value) or Any
        return super().decode_other(kind, value)


_codec = _WorkflowCodec()
decode, cannot_save = _codec.decode, _codec.cannot_save


def encode(value: Any, must_save: bool = True) -> Any:
    """Without `must_save`, what cannot be saved fails only if it is read."""
    unsaved: list[str] = []
    data = _codec.encode(value, unsaved)
    if unsaved and must_save:
        raise cannot_save(unsaved[0])
    return data
