"""A tool's schema in the form that a vendor takes. It allows all that the client's schema does."""

from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from gateway.core.items import Tool
from gateway.core.subschemas import subschemas
from gateway.protocols.wire import encode

Json = dict[str, Any]

_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = {"object": _COMBINATIONS, "complete": (*_COMBINATIONS, "enum", "not")}


def with_schema_fitted(tool: Tool, demands: str) -> Tool:
    schema = tool.parameters
    if schema is None or tool.kind not in ("function", "search"):
        return tool
    if refused := {key: schema[key] for key in _NOT_AT_THE_TOP[demands] if key in schema}:
        schema = _in_words(schema, refused)
    if schema.get("type") != "object":
        schema = schema | {"type": "object"}
    if demands == "complete":
        if "properties" not in schema:
            schema = schema | {"properties": {}}
        if any(map(_lacks_items, subschemas(schema))):
            schema = deepcopy(schema)
            for node in list(filter(_lacks_items, subschemas(schema))):
                node["items"] = {}
    return tool if schema is tool.parameters else replace(tool, parameters=schema)


def _lacks_items(node: Json) -> bool:
    kind = node.get("type")
    return "items" not in node and (kind == "array" or (isinstance(kind, list) and "array" in kind))


def _in_words(schema: Json, refused: Json) -> Json:
    """One object with the properties of all the branches, whose description has the rule."""
    choices: dict[str, list[Any]] = {}
    for key in _COMBINATIONS:
        for branch in refused[key] if isinstance(refused.get(key), list) else ():
            for name, value in _properties(branch).items():
                choices.setdefault(name, []).append(value)
    properties = {
        name: values[0] if len(values) == 1 else {"anyOf": values} for name, values in choices.items()
    }
    rule = f"It must also fit this JSON Schema: {encode(refused).decode()}"
    kept = {key: value for key, value in schema.items() if key not in refused}
    description = f"{schema['description']}\n\n{rule}" if schema.get("description") else rule
    return kept | {"properties": properties | _properties(schema), "description": description}


def _properties(schema: Any) -> Json:
    match schema:
        case {"properties": dict(properties)}:
            return properties
    return {}
