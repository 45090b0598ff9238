"""JSON to wire structs: the struct, plus every field that the schema does not know."""

import codecs
import gc
from collections.abc import Iterable
from functools import cache
from types import NoneType
from typing import Any, TypeVar, overload

import msgspec

from gateway.models.errors import InvalidRequest, explain
from gateway.models.repair import UnknownType, repaired, steps_for

__all__ = ["MAX_DEPTH", "InvalidRequest", "UnknownType", "convert", "decode", "warm"]

T = TypeVar("T")

MAX_DEPTH = 128
"""How deep arrays and objects may nest. Later code can recurse through any decoded value."""

_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."
_LEAVES = frozenset({str, int, float, bool, NoneType, type(msgspec.Struct)})


@overload
def decode(body: bytes, type: type[T], open_types: bool = False) -> tuple[T, dict[str, Any]]: ...
@overload
def decode(body: bytes, type: Any, open_types: bool = False) -> tuple[Any, dict[str, Any]]: ...
def decode(body: bytes, type: Any, open_types: bool = False) -> tuple[Any, dict[str, Any]]:
    """The value, and its unknown fields by path, such as `input[2].bar`. Raises InvalidRequest.

    With `open_types`, a part, item or tool of an unknown type stays in its list as a dict, and is also
    among the unknown fields, as an `UnknownType`.
    """
    try:
        try:
            value = _decoder(type).decode(body)
        except msgspec.DecodeError:
            return convert(msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8)), type, open_types)
    except msgspec.ValidationError:  # all that parsing without a type can refuse
        raise InvalidRequest("The request body has a number that is out of range.") from None
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("JSON is malformed: ") if body.strip() else "it is empty"
        raise InvalidRequest(f"The request body is not valid JSON: {cause}.") from None
    except UnicodeDecodeError:
        raise InvalidRequest("The request body is not valid UTF-8.") from None
    except RecursionError:
        raise InvalidRequest(_TOO_DEEP) from None
    if len(body) > 2 * MAX_DEPTH:
        _check_depth(value)
    return value, {}


@overload
def convert(value: Any, type: type[T], open_types: bool = False) -> tuple[T, dict[str, Any]]: ...
@overload
def convert(value: Any, type: Any, open_types: bool = False) -> tuple[Any, dict[str, Any]]: ...
def convert(value: Any, type: Any, open_types: bool = False) -> tuple[Any, dict[str, Any]]:
    """As `decode`, for JSON that is already parsed. `value` is not changed."""
    _check_depth(value)
    unknown: dict[str, Any] = {}
    value = repaired(value, type, unknown)
    left_out = [each for each in unknown.values() if isinstance(each, UnknownType)]
    if left_out and not open_types:
        raise left_out[0].error
    try:
        root = msgspec.convert({"root": value}, _box(type)).root
    except msgspec.ValidationError as error:
        # With a member left out, msgspec's indexes are not the request's.
        raise (left_out[0].error if left_out else explain(error, under="root")) from None
    for each in left_out:
        members = root
        for step in each.steps[:-1]:
            members = members[step] if isinstance(step, int) else getattr(members, step)
        members.insert(each.steps[-1], each.fields)
    return root, unknown


def warm(*types: Any) -> None:
    """Does ahead of time the work that each type's first request would pay for."""
    for each in types:
        _decoder(each)
        steps_for(each)
        msgspec.json.Decoder(_box(each))


@cache
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type)


@cache
def _box(type: Any) -> Any:
    """msgspec.convert analyses a union or list type on every call, but a struct's fields only once."""
    return msgspec.defstruct("Box", [("root", type)])


def _check_depth(value: Any) -> None:
    # get_referents lists the members of dicts, lists and structs (and a struct's class) in one C call
    # per level, so the cost follows the number of values and not the length of their text.
    level = [value]
    for depth in range(1, MAX_DEPTH + 1):
        members: Iterable[Any] = gc.get_referents(*level)
        if depth < MAX_DEPTH:  # what the collector does not track holds no array or object
            members = filter(gc.is_tracked, members)
        level = [each for each in members if type(each) not in _LEAVES]
        if not level:
            return
    raise InvalidRequest(_TOO_DEEP)
