"""A graph's values as JSON."""

import base64
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send

from gateway.backends.adapters.object_values import ObjectCodec
from gateway.core.errors import GatewayError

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


class _GraphCodec(ObjectCodec):
    def cannot_save(self, type_name: str) -> GatewayError:
        message = (
            f"The graph's state cannot be saved: it holds a {type_name}. Make that channel an UntrackedValue."
        )
        return GatewayError(message, status=500, code="invalid_state")

    def encode_other(self, value: Any, inner: Callable[[Any], Any]) -> dict[str, Any] | None:
        if type(value) is Send:
            return {"$": "send", "value": [value.node, inner(value.arg), inner(value.timeout)]}
        with suppress(TypeError):
            form, data = _LANGGRAPHS_OWN.dumps_typed(value)
            if type(_LANGGRAPHS_OWN.loads_typed((form, data))) is type(value):
                return {"$": "packed", "value": [form, base64.b64encode(data).decode()]}
        return None

    def decode_other(self, kind: str, value: Any) -> Any:
        if kind == "send":
            return Send(value[0], value[1], timeout=value[2])
        return _LANGGRAPHS_OWN.loads_typed((value[0], base64.b64decode(value[1])))

    def fields_of(self, value: Any) -> dict[str, Any] | None:
        if isinstance(value, BaseMessage):  # most of its fields are empty by default
            fields = vars(value) | (value.model_extra or {})
            return {
                name: each for name, each in fields.items() if name != "type" and (each or name not in _EMPTY)
            }
        return super().fields_of(value)

    def build(self, kind: Any, fields: dict[str, Any]) -> Any:
        if issubclass(kind, BaseMessage) and kind.__module__.startswith("langchain_core."):
            with suppress(ValueError):  # several times as fast as `model_construct`
                return kind(**fields)
        return super().build(kind, fields)


_codec = _GraphCodec()
encode, decode, cannot_save = _codec.encode, _codec.decode, _codec.cannot_save
