"""The schema of a function's parameters, and the reading of a model's arguments for them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from inspect import Parameter
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from gateway.core.errors import GatewayError

Reader = tuple[dict[str, Any], Callable[[str], dict[str, Any]]]

_SHAPE = "_Arguments"  # not the function's name, which may be that of a parameter's type
_PYDANTICS_OWN = ("pydantic", "pydantic_core", "annotated_types")


def reader_of(parameters: list[Parameter]) -> Reader:
    """By pydantic if the parameters are written for it: msgspec would drop their constraints."""
    used = list(_mentioned([part for each in parameters for part in (each.annotation, each.default)]))
    if not any(map(_is_pydantics, used)):
        schema, read = _by_msgspec(parameters)
    elif any(isinstance(each, msgspec.Meta) for each in used):
        raise TypeError("msgspec.Meta has no effect beside pydantic's types. Use pydantic.Field")
    else:
        schema, read = _by_pydantic(parameters)
    del schema["title"]
    return schema, read


def _mentioned(found: list[Any]) -> Iterator[Any]:
    """These types and values, and all that the types are made of."""
    seen = set()
    for each in found:
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            found += (get_origin(each), *get_args(each), getattr(each, "__value__", None))  # of an alias
            if isinstance(each, type) and not _is_pydantics(each):
                with suppress(NameError):  # the library that reads the class will name it
                    found += get_type_hints(each, include_extras=True).values()


def _is_pydantics(value: Any) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return hasattr(kind, "__pydantic_validator__") or any(
        base.__module__.partition(".")[0] in _PYDANTICS_OWN for base in kind.__mro__
    )


def _by_msgspec(parameters: list[Parameter]) -> Reader:
    fields: list[Any] = [
        (each.name, each.annotation)
        if each.default is each.empty
        else (each.name, each.annotation, _copied_if_mutable(each.default))
        for each in parameters
    ]
    shape = msgspec.defstruct(_SHAPE, fields, kw_only=True, forbid_unknown_fields=True)
    decode = msgspec.json.Decoder(shape, strict=False).decode  # small models quote their numbers

    def read(arguments: str) -> dict[str, Any]:
        try:
            return msgspec.structs.asdict(decode(arguments))
        except msgspec.DecodeError as error:
            raise GatewayError(f"Invalid arguments: {error}") from None

    _, definitions = msgspec.json.schema_components([shape])
    schema = definitions.pop(_SHAPE)  # at the root, where model servers want it
    return schema | {"$defs": definitions} if definitions else schema, read


def _copied_if_mutable(default: Any) -> Any:
    mutable = isinstance(default, (list, dict, set))
    return msgspec.field(default_factory=partial(deepcopy, default)) if mutable else default


def _by_pydantic(parameters: list[Parameter]) -> Reader:
    import pydantic
    from pydantic.dataclasses import dataclass
    from pydantic.fields import FieldInfo

    # A dataclass, since a BaseModel has its own use for names such as `schema` and `json`.
    body: dict[str, Any] = {
        each.name: each.default if isinstance(each.default, FieldInfo) else pydantic.Field(each.default)
        for each in parameters
        if each.default is not each.empty
    }
    body["__annotations__"] = {each.name: each.annotation for each in parameters}
    try:
        shape = dataclass(type(_SHAPE, (), body), config=pydantic.ConfigDict(extra="forbid"), kw_only=True)
        adapter = pydantic.TypeAdapter(shape)
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message.partition(". ")[0]) from None

    def read(arguments: str) -> dict[str, Any]:
        try:
            values = adapter.validate_json(arguments)
        except pydantic.ValidationError as error:
            faults = [f"{e['msg']} - at `{'.'.join(map(str, ('$', *e['loc'])))}`" for e in error.errors()]
            raise GatewayError(f"Invalid arguments: {'; '.join(faults[:10])}") from None
        return {each.name: getattr(values, each.name) for each in parameters}

    return schema, read
