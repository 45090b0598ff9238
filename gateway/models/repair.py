"""Makes parsed JSON fit a struct type where clients may be looser than msgspec.

It fills in omitted tags, drops nulls that stand for a default, drops echoed output, and sets unknown
fields aside. A type is compiled once into a tree of steps. A step copies what it changes, visits each
value once, and never enters a free-form value. What it cannot fix is left for msgspec to refuse.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import inspect

from gateway.models.errors import missing, unsupported

# Linked to its parent, and spelled out only when it is reported.
Path = tuple["Path", str | int] | None
Step = Callable[[Any, Path, dict[str, Any]], Any]
Steps = dict[type, Step]  # by a value's JSON type. A value of another type needs none


def repaired(value: Any, wanted: Any, unknown: dict[str, Any]) -> Any:
    step = steps_for(wanted).get(type(value))
    return step(value, None, unknown) if step else value


@cache
def steps_for(wanted: Any) -> Steps:
    return _compile(inspect.type_info(wanted), {})


def _spell(path: Path) -> str:
    text = ""
    while path:
        path, key = path
        text = (f"[{key}]" if isinstance(key, int) else f".{key}") + text
    return text.removeprefix(".")


class _Shape:
    """What one struct accepts."""

    def __init__(self, info: inspect.StructType, shapes: dict[type, "_Shape"]) -> None:
        shapes[info.cls] = self
        self.strict = info.forbid_unknown_fields
        self.tag = info.tag
        self.tag_field = info.tag_field
        self.tag_optional = getattr(info.cls, "_tag_optional", False)
        self.echoed = getattr(info.cls, "_echoed", ())
        self.names = {field.encode_name for field in info.fields}
        self.required = {field.encode_name for field in info.fields if field.required}
        self.steps = {field.encode_name: _compile(field.type, shapes) for field in info.fields}

    def claims(self, value: dict[str, Any]) -> bool:
        """Whether an object without a tag looks meant as this struct, even if it lacks some field."""
        if len(self.names) == 1:  # a bare reference: with any other field it is an item that forgot its tag
            return {key for key, each in value.items() if each is not None} == self.names
        return not self.required.isdisjoint(value)

    def repair(self, value: dict[str, Any], path: Path, unknown: dict[str, Any]) -> dict[str, Any]:
        fixed: dict[str, Any] = {self.tag_field: self.tag} if self.tag_field else {}
        for key, each in value.items():
            if each is None and key not in self.required:
                continue
            if (steps := self.steps.get(key)) is not None:
                step = steps.get(type(each))
                fixed[key] = step(each, (path, key), unknown) if step else each
            elif key == self.tag_field:
                fixed[key] = each
            elif self.strict and key not in self.echoed:
                unknown[_spell((path, key))] = each
        return fixed


def _compile(info: inspect.Type, shapes: dict[type, _Shape]) -> Steps:
    members = info.types if isinstance(info, inspect.UnionType) else (info,)
    steps: Steps = {}
    structs = []
    for member in members:
        if isinstance(member, inspect.StructType):
            structs.append(shapes.get(member.cls) or _Shape(member, shapes))
        elif isinstance(member, inspect.ListType) and (inner := _compile(member.item_type, shapes)):
            steps[list] = _each_item(inner)
        elif isinstance(member, inspect.DictType) and (inner := _compile(member.value_type, shapes)):
            steps[dict] = _each_value(inner)
        elif isinstance(member, inspect.LiteralType):
            steps[str] = _one_of(member.values)
    if structs:
        steps[dict] = _by_tag(structs) if structs[0].tag_field else structs[0].repair
    return steps


def _each_item(steps: Steps) -> Step:
    return lambda values, path, unknown: [
        step(each, (path, index), unknown) if (step := steps.get(type(each))) else each
        for index, each in enumerate(values)
    ]


def _each_value(steps: Steps) -> Step:
    return lambda values, path, unknown: {
        key: step(each, (path, key), unknown) if (step := steps.get(type(each))) else each
        for key, each in values.items()
    }


def _one_of(choices: tuple[Any, ...]) -> Step:
    """msgspec would refuse the value too, but without listing the choices."""

    def check(value: str, path: Path, unknown: dict[str, Any]) -> str:
        if value not in choices:
            raise unsupported(_spell(path), value, choices)
        return value

    return check


def _by_tag(structs: list[_Shape]) -> Step:
    field = str(structs[0].tag_field)
    by_tag = {str(shape.tag): shape for shape in structs}
    implied = [shape for shape in structs if shape.tag_optional or len(structs) == 1]

    def choose(value: dict[str, Any], path: Path, unknown: dict[str, Any]) -> dict[str, Any]:
        tag = value.get(field)
        if tag is None:
            for shape in implied:
                if shape.claims(value) or len(structs) == 1:
                    return shape.repair(value, path, unknown)
            raise missing(_spell((path, field)))
        if type(tag) is not str or tag not in by_tag:
            raise unsupported(_spell((path, field)), tag, by_tag)
        return by_tag[tag].repair(value, path, unknown)

    return choose
