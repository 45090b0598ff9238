"""Lists what a vendor's OpenAPI document has and our schemas lack."""

import re
from dataclasses import dataclass

from codegen.dialect import NULL, Document, Schema, ref, references

_METHODS = ("get", "post", "put", "patch", "delete")
_STREAM = "text/event-stream"


@dataclass(frozen=True)
class Gap:
    side: str  # request, answer or event
    kind: str  # route, parameter, field, type or value
    route: str
    where: str

    def __str__(self) -> str:
        return f"{self.side:8}{self.kind:10}{self.route}  {self.where}".rstrip()


def find_gaps(our_openapi: Schema, their_openapi: Schema) -> list[Gap]:
    """Each gap once, at the first route that shows it."""
    ours, theirs = Document(our_openapi), Document(their_openapi)
    served = dict(_operations(ours))
    comparison = _Comparison(ours, theirs)
    for route, their in _operations(theirs):
        comparison.route = route
        our = served.get(route)
        if our is None:
            comparison.note("request", "route", "", route)
            continue
        for name in sorted(_query(their) - _query(our)):
            comparison.note("request", "parameter", name, route + name)
        comparison.compare("request", _body(our), _body(their), "")
        comparison.compare(
            "answer", _answers(our, "application/json"), _answers(their, "application/json"), ""
        )
        if events := _answers(our, _STREAM):
            their_events = _answers(their, _STREAM) or _unrouted_events(theirs)
            comparison.compare("event", events, their_events, "")
    return list(comparison.gaps.values())


def _operations(document: Document) -> list[tuple[str, Schema]]:
    found = []
    for path, operations in document.paths.items():
        route = re.sub(r"{[^}]*}", "{id}", path.partition("?")[0].removeprefix("/v1"))
        found += [
            (f"{method.upper()} {route}", operations[method]) for method in _METHODS if method in operations
        ]
    return found


def _query(operation: Schema) -> set[str]:
    return {each["name"] for each in operation.get("parameters", []) if each.get("in") == "query"}


def _body(operation: Schema) -> list[Schema]:
    content = operation.get("requestBody", {}).get("content", {}).get("application/json")
    return [content["schema"]] if content else []


def _answers(operation: Schema, media_type: str) -> list[Schema]:
    content = operation.get("responses", {}).get("200", {}).get("content", {}).get(media_type)
    return [content["schema"]] if content else []


def _unrouted_events(document: Document) -> list[Schema]:
    """Anthropic's document defines its event unions but links no route to them."""
    linked = set(references([document.paths, document.schemas]))
    return [ref(name) for name in document.schemas if name.endswith("StreamEvent") and name not in linked]


class _Comparison:
    def __init__(self, ours: Document, theirs: Document) -> None:
        self.ours, self.theirs = ours, theirs
        self.route = ""
        self.gaps: dict[tuple[str, str], Gap] = {}
        self.seen: set[tuple[int, ...]] = set()

    def note(self, side: str, kind: str, where: str, identity: str) -> None:
        # What requests lack must not hide behind the same gap in an answer.
        key = ("request" if side == "request" else "answer", identity)
        self.gaps.setdefault(key, Gap(side, kind, self.route, where.removeprefix(".")))

    def compare(self, side: str, our_schemas: list[Schema], their_schemas: list[Schema], path: str) -> None:
        ours = [each for schema in our_schemas for each in self.ours.alternatives(schema)]
        if {} in ours:
            return
        for their in (each for schema in their_schemas for each in self.theirs.alternatives(schema)):
            if their in ({}, NULL):
                continue
            # A number admits integers, and a vendor's "number" is often an integer in practice.
            kinds = ("integer", "number") if their["type"] in ("integer", "number") else (their["type"],)
            same = [each for each in ours if each["type"] in kinds]
            if not same:
                self.note(side, "type", f"{path} as {their['type']}", f"{path} {their['type']}")
            elif their["type"] == "array":
                self.compare(side, [each["items"] for each in same], [their["items"]], path + "[]")
            elif "enum" in their and all("enum" in each for each in same):
                for word in their["enum"]:
                    if not any(word in each["enum"] for each in same):
                        self.note(side, "value", f"{path} = {word}", f"{path} {word}")
            elif "properties" in their and all("properties" in each for each in same):
                self.compare_objects(side, same, their, path)

    def compare_objects(self, side: str, ours: list[Schema], their: Schema, path: str) -> None:
        tag = self.theirs.tag_field(their)
        if tag is None:
            return self.compare_fields(side, ours, their, path, tag)
        for word in self.theirs.words(their, tag):
            where = f"{path}<{word}>"
            tagged = [each for each in ours if tag in each["properties"]]
            matches = [each for each in tagged if word in (self.ours.words(each, tag) or [word])]
            if matches:
                self.compare_fields(side, matches, their, where, tag)
            else:
                self.note(side, "type", where, f"{their['name'] or path} {word}")

    def compare_fields(
        self, side: str, ours: list[Schema], their: Schema, path: str, tag: str | None
    ) -> None:
        # Each pair is compared once, which also ends the walk through a recursive schema.
        pair = (
            side == "request",
            *(id(schema) for each in (their, *ours) for schema in each["properties"].values()),
        )
        if pair in self.seen:
            return
        self.seen.add(pair)
        for field, schema in their["properties"].items():
            if found := [each["properties"][field] for each in ours if field in each["properties"]]:
                if field != tag:
                    self.compare(side, found, [schema], f"{path}.{field}")
            else:
                self.note(side, "field", f"{path}.{field}", f"{their['name'] or path}.{field}")
