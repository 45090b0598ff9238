"""Tables that users write, in TOML or as keywords, with errors that name the key."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from gateway.config.settings import SettingsError, refuse_unknown

S = TypeVar("S", bound=msgspec.Struct)


# An escaped `$${`, a variable, or a `${` that starts none.
_REFERENCE = re.compile(r"(\$\$\{)|\$\{([A-Za-z_][A-Za-z0-9_]*)\}|\$\{")
_LITELLM_REFERENCE = re.compile(r"(?:^|[ =])os\.environ/(\w*)")


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables, with each `${NAME}` replaced by that environment variable."""
    import tomllib

    try:
        text = path.read_text(encoding="utf-8-sig")
        document: dict[str, Any] = _expanded(tomllib.loads(text), "")
        return document
    except OSError as error:
        raise SettingsError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError("is not UTF-8: save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"is not valid TOML: {error}{_lookalike(text, str(error))}") from None


def _lookalike(text: str, error: str) -> str:
    """Text that was copied from a web page may have a space or a quote that only looks like ASCII's."""
    if not (place := re.search(r"line (\d+), column (\d+)", error)):
        return ""
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if character.isascii():
        return ""
    return f", where it has U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def _expanded(value: Any, place: str) -> Any:
    if isinstance(value, dict):
        return {
            _expanded(key, key): _expanded(each, f"{place}.{key}" if place else key)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_expanded(each, place) for each in value]
    if not isinstance(value, str):
        return value
    with within(place):
        if found := _LITELLM_REFERENCE.search(value):
            raise SettingsError(f"write ${{{found[1]}}} instead of os.environ/{found[1]}")
        return _REFERENCE.sub(_variable, value)


def _variable(reference: re.Match[str]) -> str:
    escaped, name = reference.groups()
    if escaped:
        return "${"
    if name is None:
        raise SettingsError("write a variable as ${NAME}, or $${ for those two characters")
    if not (value := os.environ.get(name, "").strip()):
        raise SettingsError(f"the environment variable {name} is not set")
    return value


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
