"""Makes parsed JSON fit a struct type where clients may be looser than msgspec.

It fills in omitted tags, drops nulls that stand for a default, drops echoed output, and sets unknown
fields aside. A type is compiled once into a tree of steps. A step copies what it changes, visits each
value once, and never enters a free-form value. What it cannot fix is left for msgspec to refuse.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import Struct, inspect

from gateway.models.errors import InvalidRequest, missing, unsupported

# Linked to its parent, and spelled out only when it is reported.
Path = tuple["Path", str | int] | None
Step = Callable[[Any, Path, dict[str, Any]], Any]
Steps = dict[type, Step]  # by a value's JSON type. A value of another type needs none

# The lists whose members vendors add types to.
_OPEN_LISTS = ("content", "output", "input", "tools")
_PLAIN_KEY = re.compile(r"[^.\[\]]+")


class UnknownType(Struct):
    """A member of a list, left out because the schema lacks its type. It is reported under its tag's path."""

    steps: list[str | int]
    fields: dict[str, Any]
    error: InvalidRequest


def repaired(value: Any, wanted: Any, unknown: dict[str, Any]) -> Any:
    step = steps_for(wanted).get(type(value))
    return step(value, None, unknown) if step else value


@cache
def steps_for(wanted: Any) -> Steps:
    return _compile(inspect.type_info(wanted), {})


def _steps(path: Path) -> list[str | int]:
    steps = []
    while path:
        path, key = path
        steps.append(key)
    return steps[::-1]


def _spell(path: Path) -> str:
    """A key that could pass for a path of its own is quoted."""
    return "".join(
        [
            f".{key}" if type(key) is str and _PLAIN_KEY.fullmatch(key) else f"[{key!r}]"
            for key in _steps(path)
        ]
    ).removeprefix(".")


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
    def repair(values: list[Any], path: Path, unknown: dict[str, Any]) -> list[Any]:
        repairs = (
            step(each, (path, index), unknown) if (step := steps.get(type(each))) else each
            for index, each in enumerate(values)
        )
        return [each for each in repairs if type(each) is not UnknownType]

    return repair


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

    def choose(value: dict[str, Any], path: Path, unknown: dict[str, Any]) -> Any:
        tag = value.get(field)
        if tag is None:
            for shape in implied:
                if shape.claims(value) or len(structs) == 1:
                    return shape.repair(value, path, unknown)
            raise missing(_spell((path, field)))
        if type(tag) is not str or tag not in by_tag:
            error = unsupported(_spell((path, field)), tag, by_tag)
            match path:
                case ((_, key), int()) if key in _OPEN_LISTS and type(tag) is str:
                    unknown[_spell((path, field))] = left_out = UnknownType(_steps(path), value, error)
                    return left_out
            raise error
        return by_tag[tag].repair(value, path, unknown)

    return choose
