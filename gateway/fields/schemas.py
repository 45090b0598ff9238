"""Clients' JSON schemas, which are untrusted: nothing is fetched, and nothing may stall the loop.

The validator holds the GIL, so a thread would not help. Its work is bounded before it starts.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any

from msgspec import DecodeError, json

from gateway.core.errors import GatewayError
from gateway.fields.resolver import Validate

ANY_OBJECT = {"type": "object"}

MAX_SCHEMA_BYTES = 1 << 20
MAX_REFERENCES = 2000
MAX_UNEVALUATED = 12  # each one can double the work
MAX_PATTERN_CHARACTERS = 8192  # of all distinct patterns
MAX_PATTERN_BYTES = 4 << 20  # compiled, each
MAX_PATTERNS_BYTES = 16 << 20  # compiled, together
MAX_STEPS = 50_000_000  # the schema's weight times the output's length

_SMALL = 32_768
_MOST_STATES = 100_000

# In compact JSON a quote inside a string is escaped, so these match keys only.
_OUTSIDE_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)":"(?!#)([^"]{0,200})')
_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)":')
_UNEVALUATED = re.compile(rb'"unevaluated(?:Properties|Items)":')
_REPEAT = re.compile(r"(\)?)\{(?:\d*,)?(\d{1,9}),?\}")


def refuse_outside_references(schemas: Any, param: str) -> bytes:
    """Also for schemas that the gateway only passes on, since an upstream might fetch the reference."""
    text = json.encode(schemas)
    if found := _OUTSIDE_REFERENCE.search(text):
        target = found[1].decode(errors="replace")
        raise refusal(param, f"the $ref '{target}' points outside the schema. Put its target in '$defs'")
    return text


def validator(schema: dict[str, Any], param: str, tool: str | None = None) -> Validate:
    text = refuse_outside_references(schema, param)
    light = len(text) <= _SMALL and b'"pattern' not in text
    try:
        return (_light if light else _heavy)(text)
    except ValueError as error:
        why = _first_line(error).replace(
            'is not a "regex"', "is malformed, too large, or has a lookaround or a backreference"
        )
        raise refusal(param, f"in the tool '{tool[:256]}', {why}" if tool else why) from None


def refusal(param: str, why: str) -> GatewayError:
    return GatewayError(f"Invalid schema in '{param}': {why}.", code="invalid_json_schema", param=param)


def _compile(text: bytes) -> Validate:
    import jsonschema_rs

    _at_most(MAX_SCHEMA_BYTES, len(text), "bytes")
    references = _at_most(MAX_REFERENCES, len(_REFERENCE.findall(text)), "references")
    unevaluated = _at_most(MAX_UNEVALUATED, len(_UNEVALUATED.findall(text)), "'unevaluated' keywords")
    schema = json.decode(text)
    patterns: list[str] = []
    weight = 0
    for node in objects_in(schema):
        if isinstance(node.get("pattern"), str):
            patterns.append(node["pattern"])
        if isinstance(node.get("patternProperties"), dict):
            patterns += node["patternProperties"]
        weight += sum(len(node[k]) for k in ("allOf", "anyOf", "oneOf") if isinstance(node.get(k), list))
    distinct = set(patterns)
    _at_most(MAX_PATTERN_CHARACTERS, sum(map(len, distinct)), "characters of patterns")
    weight += sum(map(_states, patterns))

    size_limit = min(MAX_PATTERN_BYTES, MAX_PATTERNS_BYTES // max(1, len(distinct)))
    linear = jsonschema_rs.RegexOptions(size_limit=size_limit)
    compiled = jsonschema_rs.validator_for(schema, pattern_options=linear, offline=True)

    def validate(output: str) -> str | None:
        if weight * len(output) > MAX_STEPS:
            return "it is too long to check against so many patterns and alternatives"
        try:
            value = json.decode(output)
            if compiled.is_valid(value):
                return None
            # Only `is_valid` remembers what it has seen: finding the cause can take exponential time.
            if not (references or unevaluated) and len(output) <= _SMALL:
                compiled.validate(value)
        except (DecodeError, RecursionError) as error:
            return f"it is not JSON ({error})"
        except ValueError as error:
            return _first_line(error)
        return "it is JSON of another shape"

    return validate


_light = lru_cache(maxsize=512)(_compile)
_heavy = lru_cache(maxsize=32)(_compile)


def _at_most(limit: int, count: int, what: str) -> int:
    if count > limit:
        raise ValueError(f"it has {count} {what}, and the limit is {limit}")
    return count


def objects_in(document: Any) -> Iterator[dict[str, Any]]:
    """Every object in a JSON value."""
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _states(pattern: str) -> int:
    """About the most steps that a pattern takes for one character: its size with repeats written out."""
    repeats = _REPEAT.findall(pattern)
    size = len(pattern) // 4 + 1 + sum(int(count) for group, count in repeats if not group)
    # Repeated groups multiply only where they nest, which real patterns do once or twice at most.
    groups = sorted((int(count) or 1 for group, count in repeats if group), reverse=True)
    nesting = pattern.count("}){") + pattern.count(")){") + 1
    return min(_MOST_STATES, size * prod(groups[:nesting]))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
