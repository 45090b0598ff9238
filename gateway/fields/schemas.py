"""Clients' JSON schemas, which are untrusted: nothing is fetched, and nothing may stall the loop."""

import re
from functools import lru_cache
from typing import Any

from msgspec import DecodeError, json

from gateway.core.errors import GatewayError
from gateway.fields.ruling import Validate

ANY_OBJECT = {"type": "object"}

MAX_SCHEMA_BYTES = 1 << 20
MAX_PATTERN_BYTES = 1 << 20  # compiled

# In compact JSON a quote inside a string is escaped, so this matches keys only.
_OUTSIDE_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)":"(?!#)([^"]{0,200})')


def refuse_outside_references(schemas: Any, param: str) -> bytes:
    """Also for schemas that the gateway only passes on, since an upstream might fetch the reference."""
    text = json.encode(schemas)
    if found := _OUTSIDE_REFERENCE.search(text):
        target = found[1].decode(errors="replace")
        raise _refusal(param, f"the $ref '{target}' points outside the schema. Put its target in '$defs'")
    return text


def validator(schema: dict[str, Any], param: str, tool: str | None = None) -> Validate:
    text = refuse_outside_references(schema, param)
    try:
        return _compiled(text)
    except ValueError as error:
        why = _first_line(error)
        raise _refusal(param, f"in the tool '{tool[:256]}', {why}" if tool else why) from None


@lru_cache(maxsize=256)
def _compiled(text: bytes) -> Validate:
    import jsonschema_rs

    if len(text) > MAX_SCHEMA_BYTES:
        raise ValueError(f"it is larger than {MAX_SCHEMA_BYTES} bytes")
    linear = jsonschema_rs.RegexOptions(size_limit=MAX_PATTERN_BYTES)
    compiled = jsonschema_rs.validator_for(json.decode(text), pattern_options=linear, offline=True)

    def validate(output: str) -> str | None:
        try:
            compiled.validate(json.decode(output))
        except (DecodeError, RecursionError) as error:
            return f"it is not JSON ({error})"
        except ValueError as error:
            return _first_line(error)
        return None

    return validate


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]


def _refusal(param: str, why: str) -> GatewayError:
    return GatewayError(f"Invalid schema in '{param}': {why}.", code="invalid_json_schema", param=param)
