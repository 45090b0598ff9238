"""Tables that users write, in TOML or as keywords, with errors that name the key."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from gateway.settings import SettingsError, refuse_unknown

S = TypeVar("S", bound=msgspec.Struct)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError("is not UTF-8: save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"is not valid TOML: {error}") from None


def converted(table: Mapping[str, Any], type: type[S], what: str) -> S:
    refuse_unknown(table, type.__struct_fields__, what)
    try:
        return msgspec.convert(table, type, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        cause += _among(get_args(get_type_hints(type).get(key)))
        raise SettingsError(f"{key}: {cause}" if key else cause) from None


def _among(choices: tuple[Any, ...]) -> str:
    words = [w for choice in choices for w in get_args(choice) or [choice] if isinstance(w, str)]
    return f"; use one of {', '.join(words)}" if words else ""


@contextmanager
def within(place: object) -> Iterator[None]:
    """Says where a mistake is."""
    try:
        yield
    except ValueError as error:
        raise SettingsError(f"{place}: {error}") from None
