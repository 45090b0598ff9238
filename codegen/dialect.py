"""Reads the many spellings of OpenAPI and JSON Schema as one."""

from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

PREFIX = "#/components/schemas/"
NULL: Schema = {"type": "null"}

_BOUNDS = {
    "string": ("minLength", "maxLength", "pattern"),
    "integer": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties", "propertyNames"),
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def ref(name: str) -> Schema:
    return {"$ref": PREFIX + name}


def name_of(reference: Schema) -> str:
    return str(reference["$ref"]).removeprefix(PREFIX)


def references(value: Any) -> Iterator[str]:
    """The names that `value` refers to."""
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield name_of(value)
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from references(each)


def rewrite_refs(value: Any, rename: Callable[[str], str]) -> Any:
    """A copy of `value` in which `rename` has mapped the name in every reference."""
    if isinstance(value, list):
        return [rewrite_refs(each, rename) for each in value]
    if not isinstance(value, dict):
        return value
    copy = {key: rewrite_refs(each, rename) for key, each in value.items()}
    if isinstance(value.get("$ref"), str):
        copy |= ref(rename(name_of(value)))
    return copy


def _resolve_recursion(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_resolve_recursion(each, name) for each in value]
    if not isinstance(value, dict):
        return value
    if "$recursiveRef" in value:
        return ref(name)
    return {key: _resolve_recursion(each, name) for key, each in value.items()}


class Document:
    """An OpenAPI document whose schemas are read as flat lists of alternatives."""

    def __init__(self, openapi: Schema) -> None:
        self.paths: Schema = openapi.get("paths", {})
        named = openapi.get("components", {}).get("schemas", {})
        self.schemas: dict[str, Schema] = {
            name: _resolve_recursion(named[name], name) for name in sorted(named)
        }

    def alternatives(self, schema: Schema, name: str | None = None) -> list[Schema]:
        """What `schema` may be, with no reference, `allOf` or union left at the top.

        Each is `{}` (anything) or has one `type`. An object with fields has `properties`, `required` and,
        if it is a named schema, `name`; any other object is a map and has `additionalProperties`.
        """
        if "$ref" in schema:
            found = self.alternatives(self.schemas[name_of(schema)], name_of(schema))
        elif "allOf" in schema:
            found = self._intersection(schema, name)
        elif members := schema.get("anyOf") or schema.get("oneOf"):
            only = name if sum(member != NULL for member in members) == 1 else None
            found = [each for member in members for each in self.alternatives(member, only)]
        else:
            found = _plain(schema, name)
        found = [each | _bounds(schema, each) for each in found]
        return [*found, NULL] if schema.get("nullable") else found

    def words(self, source: Schema, field: str) -> list[str]:
        """The strings that a field of the object `source` may hold, if they can be listed."""
        found = [each for each in self.alternatives(source["properties"].get(field, {})) if each != NULL]
        if not all("enum" in each for each in found):
            return []
        return list(dict.fromkeys(word for each in found for word in each["enum"]))

    def tag_field(self, source: Schema) -> str | None:
        """The field that says what kind of object `source` is."""
        return next((field for field in ("type", "role", "object") if self.words(source, field)), None)

    def _intersection(self, schema: Schema, name: str | None) -> list[Schema]:
        own = {key: value for key, value in schema.items() if key != "allOf"}
        parts = [found for part in [*schema["allOf"], own] if (found := self.alternatives(part)) != [{}]]
        objects = [each for part in parts for each in part if "properties" in each]
        if len(parts) == 1 or not objects:
            return parts[0] if parts else [{}]
        required = [field for each in (*objects, *schema["allOf"], own) for field in each.get("required", ())]
        properties = {field: value for each in objects for field, value in each["properties"].items()}
        return _plain(own | {"type": "object", "properties": properties, "required": required}, name)


def _bounds(schema: Schema, alternative: Schema) -> Schema:
    if "enum" in alternative or "properties" in alternative:
        return {}
    return {key: schema[key] for key in _BOUNDS.get(alternative.get("type", ""), ()) if key in schema}


def _plain(schema: Schema, name: str | None) -> list[Schema]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if values:
        words = [value for value in values if isinstance(value, str)]
        others = [{"type": _JSON_TYPES[type(value)]} for value in values if not isinstance(value, str)]
        return [{"type": "string", "enum": words}, *others] if words else others
    kinds = schema.get("type") or (
        "object" if "properties" in schema else "array" if "items" in schema else []
    )
    return [_of_type(kind, schema, name) for kind in ([kinds] if isinstance(kinds, str) else kinds)] or [{}]


def _of_type(kind: str, schema: Schema, name: str | None) -> Schema:
    if kind == "array":
        return {"type": kind, "items": schema.get("items", {})}
    if kind != "object":
        return {"type": kind}
    # TypeSpec writes Record<T> as unevaluatedProperties.
    rest = schema.get("additionalProperties", schema.get("unevaluatedProperties", False))
    if schema.get("properties") and rest is False:
        found = {"type": kind, "properties": schema["properties"], "required": schema.get("required", [])}
        return found | {"name": name, "x-echoed": schema.get("x-echoed", [])}
    # Named fields beside arbitrary ones fit no struct, so the whole is free-form.
    typed = isinstance(rest, dict) and not schema.get("properties")
    return {"type": kind, "additionalProperties": rest if typed else {}}
