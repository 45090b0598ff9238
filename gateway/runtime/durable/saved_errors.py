"""A step's error as JSON, and as the same kind of error in a replay."""

import sys
from contextlib import suppress
from typing import Any, cast

import msgspec

from gateway.core.errors import encodable
from gateway.runtime.durable.values import is_plain
from gateway.store.steps import SavedError

MAX_ERROR_CHARS = 4096
PYDANTIC_ERROR = "pydantic_core._pydantic_core:ValidationError"


def encode_error(error: Exception) -> SavedError:
    classes = [f"{kind.__module__}:{kind.__qualname__}" for kind in type(error).__mro__[:-2]]
    args = list(error.args) if is_plain(list(error.args)) else [encodable(str(error)[:MAX_ERROR_CHARS])]
    if isinstance(error, ExceptionGroup):
        args = [error.message, [msgspec.to_builtins(encode_error(each)) for each in error.exceptions]]
    elif PYDANTIC_ERROR in classes:
        args = [error.title, msgspec.json.decode(error.json())]  # type: ignore[attr-defined]
    return SavedError(classes, args, {name: value for name, value in vars(error).items() if is_plain(value)})


def decode_error(saved: SavedError) -> Exception:
    """As the nearest of its classes that is loaded. Nothing is imported, and no user's `__init__` runs."""
    for name in saved.classes:
        module, _, qualified = name.partition(":")
        kind: Any = sys.modules.get(module)
        for part in qualified.split("."):
            kind = getattr(kind, part, None)
        kind = kind or _local_class(module, qualified)
        if isinstance(kind, type) and issubclass(kind, Exception):
            with suppress(Exception):  # a class written in C may insist on other arguments
                error = _made(kind, name, saved.args)
                vars(error).update(saved.attributes)
                return error
    return Exception(*saved.args)


def _made(kind: Any, name: str, args: list[Any]) -> Exception:
    error: Any
    if issubclass(kind, ExceptionGroup):
        error = kind.__new__(
            kind, args[0], [decode_error(msgspec.convert(each, SavedError)) for each in args[1]]
        )
    elif name == PYDANTIC_ERROR:
        custom = sys.modules["pydantic_core"].PydanticCustomError
        faults = [
            {"type": custom(e["type"], e["msg"]), "loc": tuple(e["loc"]), "input": e["input"]}
            for e in args[1]
        ]
        error = kind.from_exception_data(args[0], faults)
    else:
        takes_its_args = kind.__module__ == "builtins" and not issubclass(kind, UnicodeError)
        error = kind(*args) if takes_its_args else kind.__new__(kind, *args)
        error.args = tuple(args)
    return cast(Exception, error)


def _local_class(module: str, qualified: str) -> type | None:
    """One that was defined inside a function, and so is no attribute of its module."""
    pending: list[type] = [Exception]
    for kind in pending:
        if (kind.__module__, kind.__qualname__) == (module, qualified):
            return kind
        pending += type.__subclasses__(kind)[::-1]
    return None
