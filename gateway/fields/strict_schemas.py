"""Whether a vendor takes a schema for constrained output. One that it would refuse is enforced here."""

import re
from graphlib import CycleError, TopologicalSorter
from typing import Any

from gateway.core.subschemas import subschemas

_SHARED = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "format"}
    | {"$ref", "$defs", "definitions", "$schema", "title", "description"}
)
_KEYWORDS = {
    "anthropic": _SHARED | {"allOf", "minItems", "default", "pattern"},
    "openai": _SHARED
    | {"pattern", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"},
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# Word boundaries, backreferences, lookarounds and long repeats.
_HARD_PATTERN = re.compile(r"\\[bB1-9]|\(\?[=!<]|\d{3}\}")
_TYPED = frozenset({"type", "enum", "const", "anyOf", "allOf", "$ref"})


def is_taken_as_strict(schema: dict[str, Any], vendor: str) -> bool:
    if vendor == "any":
        return True
    if vendor == "openai" and (schema.get("type") != "object" or "anyOf" in schema):
        return False
    if vendor == "anthropic" and _is_recursive(schema):
        return False
    return all(_fits(node, vendor) for node in subschemas(schema))


def _fits(node: dict[str, Any], vendor: str) -> bool:
    formats = (*_FORMATS, "uri") if vendor == "anthropic" else _FORMATS
    if not node.keys() <= _KEYWORDS[vendor] or _TYPED.isdisjoint(node) or node.get("format") not in formats:
        return False
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if "object" in kinds and node.get("additionalProperties") is not False:
        return False
    if vendor == "anthropic":
        return _fits_anthropic(node)
    properties, required = node.get("properties", {}), node.get("required", [])
    if not (isinstance(properties, dict) and isinstance(required, list)):
        return False
    is_complete = ("array" not in kinds or "items" in node) and (
        "object" not in kinds or "properties" in node
    )
    return is_complete and properties.keys() <= set(map(str, required))


def _fits_anthropic(node: dict[str, Any]) -> bool:
    values = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
    return (
        node.get("minItems", 0) in (0, 1)
        and not any(isinstance(value, (dict, list)) for value in values)
        and not ("anyOf" in node and node.keys() & {"type", "properties", "items", "required"})
        and not (isinstance(node.get("allOf"), list) and len(node["allOf"]) > 1)  # only some are taken
        and not _HARD_PATTERN.search(str(node.get("pattern", "")))
    )


def _is_recursive(schema: dict[str, Any]) -> bool:
    def references(node: Any) -> set[str]:
        return {str(each["$ref"]) for each in subschemas(node) if "$ref" in each}

    graph = {"#": references(schema)}
    for group in ("$defs", "definitions"):
        if isinstance(definitions := schema.get(group), dict):
            graph |= {f"#/{group}/{name}": references(node) for name, node in definitions.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False
