"""Rewrites OpenAPI schemas into the subset that msgspec can decode.

A msgspec union holds at most one string type, one array type and one map, or else structs that all
carry distinct tags in the same field. Each rewrite widens a type until that holds; none narrows one.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from codegen.dialect import NULL, Document, Schema, name_of, ref, references


@dataclass
class Struct:
    fields: dict[str, Schema] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)
    """Fields that are None when absent, and absent when None."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Fields that are always written, and what they hold unless given."""
    echoed: list[str] = field(default_factory=list)
    """Output-only fields that clients send back."""
    tag: tuple[str, str] | None = None
    tag_optional: bool = False
    strict: bool = False
    """Part of a request, so unknown fields matter. Answers may grow without notice."""


@dataclass
class Module:
    structs: dict[str, Struct]
    aliases: dict[str, Schema]


def normalise(openapi: Schema) -> Module:
    return _Normaliser(Document(openapi)).run()


def class_name(text: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))


def _union(members: list[Schema]) -> Schema:
    return members[0] if len(members) == 1 else {"anyOf": members}


def _members(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf", [schema]))


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


class _Normaliser:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.names: dict[str, str] = {}  # an object's key -> its struct's name
        self.taken = {class_name(name) for name in document.schemas}
        self.pending: list[tuple[str, Schema]] = []
        self.in_union: set[str] = set()

    def run(self) -> Module:
        aliases, requests = {}, []
        for name, schema in self.document.schemas.items():
            alias = class_name(name)
            resolved = self.resolve(ref(name), alias + "Value")
            if resolved != ref(alias):
                aliases[alias] = resolved
            if schema.get("x-request"):
                requests.append(resolved)
        for path, operations in self.document.paths.items():
            for operation in operations.values():
                body = operation.get("requestBody", {}) if isinstance(operation, dict) else {}
                if content := body.get("content", {}).get("application/json"):
                    requests.append(self.resolve(content["schema"], class_name(path) + "Body"))

        structs = {}
        for name, source in self.pending:  # grows as fields name further objects
            structs[name] = self.struct(name, source)
        for name, source in self.pending:
            self.choose_tag(structs[name], source, name in self.in_union)
        _mark_strict(structs, requests)
        aliases = {name: schema for name, schema in aliases.items() if name not in structs}
        _use_aliases(structs, aliases)
        return Module(dict(sorted(structs.items())), aliases)

    def resolve(self, schema: Schema, hint: str) -> Schema:
        """`schema` as a union that msgspec accepts. `hint` names the inline objects in it."""
        by_type: dict[str, list[Schema]] = defaultdict(list)
        for each in self.document.alternatives(schema):
            if not each:
                return {}
            if each not in by_type[each["type"]]:
                by_type[each["type"]].append(each)
        members: list[Schema] = []
        for kind, group in by_type.items():
            bounds = group[0] if len(group) == 1 else {"type": kind}
            if kind == "string" and all("enum" in each for each in group):
                words = [word for each in group for word in each["enum"]]
                members.append({"type": kind, "enum": list(dict.fromkeys(words))})
            elif kind == "array":
                items = _union([each["items"] for each in group])
                members.append(bounds | {"items": self.resolve(items, hint + "Item")})
            elif kind == "object" and all("properties" in each for each in group):
                members += self.objects(group, hint)
            elif kind == "object":
                values = _union([each.get("additionalProperties", {}) for each in group])
                members.append(bounds | {"additionalProperties": self.resolve(values, hint + "Value")})
            elif kind != "null":
                members.append(bounds)
        return _union([*members, NULL] if "null" in by_type else members)

    def objects(self, group: list[Schema], hint: str) -> list[Schema]:
        """One struct per tag value, or a single struct if no field tells the objects apart."""
        tags = [self.document.tag_field(each) for each in group]
        tag = tags[0]
        if tag is None or len(set(tags)) > 1 or (len(group) == 1 and tag != "type"):
            return [self.register(_merge(group), hint)]
        by_value = defaultdict(list)
        for each in group:
            values = self.document.words(each, tag)
            for value in values:
                by_value[value].append(each if len(values) == 1 else _narrow(each, tag, value, hint))
        found = [
            self.register(_merge(same), hint + class_name(value) if len(by_value) > 1 else hint)
            for value, same in by_value.items()
        ]
        if len(found) > 1:
            self.in_union.update(map(name_of, found))
        return found

    def register(self, source: Schema, hint: str) -> Schema:
        key = source["name"] or _key([source["properties"], source["required"], source.get("hint")])
        if key not in self.names:
            name = class_name(source["name"] or source.get("hint", hint))
            while not source["name"] and name in self.taken:
                name += "Variant"
            self.taken.add(name)
            self.names[key] = name
            self.pending.append((name, source))
        return ref(self.names[key])

    def struct(self, name: str, source: Schema) -> Struct:
        struct = Struct(echoed=source["x-echoed"])
        for key, schema in source["properties"].items():
            resolved = self.resolve(schema, name + class_name(key))
            nullable = NULL in _members(resolved)
            if key not in source["required"]:
                # Its default is dropped, so that absence stays visible.
                struct.optional.add(key)
                if resolved and not nullable:
                    resolved = _union([*_members(resolved), NULL])
            elif "default" in schema or nullable:
                struct.defaults[key] = schema.get("default")
            struct.fields[key] = resolved
        return struct

    def choose_tag(self, struct: Struct, source: Schema, in_union: bool) -> None:
        name = self.document.tag_field(source)
        if name is None or len(words := self.document.words(source, name)) > 1:
            return
        # A tag is always written, so an optional field becomes one only where a union needs it.
        if in_union or name not in struct.optional:
            struct.tag = (name, words[0])
            struct.tag_optional = name in struct.optional
            struct.fields[name] = {"type": "string"}


def _narrow(source: Schema, tag: str, value: str, hint: str) -> Schema:
    properties = source["properties"] | {tag: {"const": value}}
    return source | {"properties": properties, "name": None, "hint": f"{source['name'] or hint} {value}"}


def _merge(group: list[Schema]) -> Schema:
    """An object with the fields of all, that requires what all require."""
    if len(group) == 1:
        return group[0]
    variants: dict[str, list[Schema]] = defaultdict(list)
    for each in group:
        for key, schema in each["properties"].items():
            if schema not in variants[key]:
                variants[key].append(schema)
    return {
        "name": None,
        "properties": {key: _union(schemas) for key, schemas in variants.items()},
        "required": [key for key in variants if all(key in each["required"] for each in group)],
        "x-echoed": sorted({key for each in group for key in each["x-echoed"]}),
    }


def _mark_strict(structs: dict[str, Struct], requests: list[Schema]) -> None:
    reached = list(references(requests))
    for name in reached:  # grows
        if not structs[name].strict:
            structs[name].strict = True
            reached += references(list(structs[name].fields.values()))


def _use_aliases(structs: dict[str, Struct], aliases: dict[str, Schema]) -> None:
    """Refers to a named union by its name wherever all of it is spelled out."""
    # The generator keeps a map's bounds only when the map has a name.
    worth_naming = {
        name: each for name, each in aliases.items() if each.keys() & {"anyOf", "enum", "maxProperties"}
    }
    named = {_key(_members(schema)): name for name, schema in worth_naming.items()}

    def shorten(schema: Schema) -> Schema:
        if "items" in schema:
            return schema | {"items": shorten(schema["items"])}
        if "anyOf" not in schema:
            return ref(named[_key([schema])]) if _key([schema]) in named else schema
        rest = [each for each in schema["anyOf"] if each != NULL]
        members = [ref(named[_key(rest)])] if _key(rest) in named else [shorten(each) for each in rest]
        return _union([*members, NULL] if NULL in schema["anyOf"] else members)

    for struct in structs.values():
        struct.fields = {key: shorten(schema) for key, schema in struct.fields.items()}
