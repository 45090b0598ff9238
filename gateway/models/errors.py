"""A request that cannot be decoded, described in the caller's terms rather than Python's."""

import re
from collections.abc import Iterable

import msgspec

_LOCATED = re.compile(r"(.*?)(?: - at (`key` in )?`\$\.?([^`]*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(.*)`")
_JSON_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_LONGEST_QUOTE = 200


class InvalidRequest(ValueError):
    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param


def missing(param: str) -> InvalidRequest:
    return InvalidRequest(f"Missing required parameter: '{param}'.", param)


def unsupported(param: str, value: object, choices: Iterable[str]) -> InvalidRequest:
    supported = ", ".join(map(repr, choices))
    return invalid(param, f"{repr(value)[:_LONGEST_QUOTE]} is not one of {supported}")


def invalid(param: str, cause: str) -> InvalidRequest:
    subject = f"'{param}'" if param else "request body"
    return InvalidRequest(f"Invalid {subject}: {cause}.", param or None)


def explain(error: msgspec.ValidationError, under: str) -> InvalidRequest:
    """Rewords msgspec's complaint about a value that it was given in the field `under`."""
    located = _LOCATED.fullmatch(str(error))
    assert located
    cause, in_key, path = located.groups(default="")
    param = path.removeprefix(under).removeprefix(".").replace("[...]", "")
    if absent := _MISSING.fullmatch(cause):
        return missing(f"{param}.{absent[1]}".lstrip("."))
    cause = re.sub(r"`([^`]*)`", _in_json_terms, cause[:_LONGEST_QUOTE])
    return invalid(param, cause[0].lower() + cause[1:] + (" as a key" if in_key else ""))


def _in_json_terms(quoted: re.Match[str]) -> str:
    return " or ".join(_JSON_NAMES.get(name, name) for name in quoted[1].split(" | "))
