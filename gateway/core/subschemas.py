"""A walk over a JSON Schema that tells its schemas from its property names and example values."""

from collections.abc import Iterator
from typing import Any

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema, and every schema in it."""
    pending = [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += [node[key] for key in _NESTED if key in node]
            pending += [list(node[key].values()) for key in _BY_NAME if isinstance(node.get(key), dict)]
            yield node
