"""ProtoJSON has several spellings for a value. This reads them all, and writes times."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, get_args

from msgspec import Raw, inspect

from gateway.core.errors import GatewayError
from gateway.models import a2a as wire
from gateway.models.decode import InvalidRequest, convert

JSON_NULL = Raw(b"null")  # a part's `data` when that is null, since None means that it has none

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_BOOLEANS = {"true": True, "false": False}
_MAX_EXACT_FLOAT = 2**53
# Each enum's names by their numbers. msgspec sorts the names, so it cannot give their order.
_ENUMS = {
    frozenset(names): {str(number): name for number, name in enumerate(names)}
    for names in map(get_args, (wire.Role, wire.TaskState))
}


def read_params(params: dict[str, Any], type: Any) -> tuple[Any, list[str]]:
    """The request, and the paths of its unknown fields. `params` must have been checked for its depth."""
    try:
        request, unknown = convert(_respelled_struct(params, _fields(type)), type)
    except InvalidRequest as error:
        raise GatewayError(error.message, param=error.param) from None
    return request, list(unknown)


def to_timestamp(microseconds: int) -> str:
    return (_EPOCH + microseconds * _MICROSECOND).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def from_timestamp(text: str, param: str) -> int:
    try:
        return (datetime.fromisoformat(text.upper()) - _EPOCH) // _MICROSECOND
    except (ValueError, TypeError):  # the second for a time with no zone
        raise GatewayError(f"'{param}' must be a time such as 2027-01-31T09:00:00Z.", param=param) from None


@cache
def _fields(struct: type) -> dict[str, inspect.Field]:
    """By both of their names: the JSON one, and the proto's."""
    info = inspect.type_info(struct)
    assert isinstance(info, inspect.StructType)
    proto_names = {re.sub("[A-Z]", r"_\g<0>", field.name).lower(): field for field in info.fields}
    return proto_names | {field.name: field for field in info.fields}


def _respelled(value: Any, wanted: inspect.Type) -> Any:
    """In the one spelling that the generated structs take. What is wrong is left for them to refuse."""
    match wanted, value:
        case inspect.UnionType(types=(present, _)), _:  # an optional field
            return _respelled(value, present)
        case inspect.StructType(cls=struct), dict():
            return _respelled_struct(value, _fields(struct))
        case inspect.ListType(item_type=item_type), list():
            return [_respelled(each, item_type) for each in value]
        case inspect.LiteralType(values=names), int() | str():
            return _ENUMS[frozenset(names)].get(str(value), value)
        case inspect.IntType(), str() if _INTEGER.fullmatch(value):
            return int(value)
        case inspect.BoolType(), str():  # from a query
            return _BOOLEANS.get(value.lower(), value)
        case inspect.AnyType(), None:
            return JSON_NULL
        case inspect.AnyType() | inspect.DictType() | inspect.IntType(), _:
            return _with_integers(value)
    return value


def _respelled_struct(value: dict[str, Any], fields: dict[str, inspect.Field]) -> dict[str, Any]:
    respelled = {}
    for name, each in value.items():
        field = fields.get(name)
        if field is None or (field.name != name and field.name in value):
            respelled[name] = each  # an unknown field, or the second spelling of one
        else:
            respelled[field.name] = _respelled(each, field.type)
    return respelled


def _with_integers(value: Any) -> Any:
    """Protobuf has only doubles in free-form JSON, so its clients send 2 as 2.0."""
    if type(value) is dict:
        return {name: _with_integers(each) for name, each in value.items()}
    if type(value) is list:
        return [_with_integers(each) for each in value]
    if type(value) is float and value.is_integer() and abs(value) <= _MAX_EXACT_FLOAT:
        return int(value)
    return value
