"""Finds the fields of a Chat or Completions answer, or of a chunk, that no reader takes."""

from typing import Any

import msgspec
from msgspec import Raw

from gateway.core.vendor_fields import VendorFields

MAX_VENDOR_BYTES = 256 << 20  # that wait for the answer's end

_ANSWER = frozenset(
    {"id", "object", "created", "model", "choices", "usage", "system_fingerprint", "service_tier"}
    | {"obfuscation", "error"}
)
_CHOICE = frozenset({"index", "delta", "message", "text", "finish_reason", "logprobs"})
_MESSAGE = frozenset(
    {"role", "content", "refusal", "tool_calls", "function_call", "annotations"}
    | {"reasoning", "reasoning_content", "reasoning_details", "extra_content"}
)
_CALL = frozenset({"index", "id", "type", "function", "custom", "extra_content"})
_NULL = Raw(b"null")

_object = msgspec.json.Decoder(dict[str, Raw] | None).decode
_objects = msgspec.json.Decoder(list[dict[str, Raw]] | None).decode


def vendor_fields_in(data: bytes, with_nulls: bool) -> tuple[VendorFields, list[dict[str, Any]], int]:
    """Those of the answer, its first choice and its message; those of each call; and their size in bytes."""
    size = 0

    def unknown(fields: dict[str, Raw], known: frozenset[str]) -> dict[str, Any]:
        nonlocal size
        if known.issuperset(fields):
            return {}
        found = {
            name: raw for name, raw in fields.items() if name not in known and (with_nulls or raw != _NULL)
        }
        size += sum(map(len, found.values()))
        return {name: msgspec.json.decode(raw) for name, raw in found.items()}

    answer = _object(data) or {}
    choice = (_objects(answer.get("choices", _NULL)) or [{}])[0]
    message = _object(choice.get("delta", _NULL)) or _object(choice.get("message", _NULL)) or {}
    calls = [unknown(call, _CALL) for call in _objects(message.get("tool_calls", _NULL)) or ()]
    fields = VendorFields("", unknown(answer, _ANSWER), unknown(choice, _CHOICE), unknown(message, _MESSAGE))
    return fields, calls, size
