"""Checks on text that a model meant to be JSON."""

import re

import msgspec

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_skim = msgspec.json.Decoder(msgspec.Raw).decode  # checks the syntax, and builds no values


def is_json(text: str) -> bool:
    try:
        _skim(text)
    except (ValueError, RecursionError):
        return False
    return True


def is_json_object(text: str) -> bool:
    return text.lstrip().startswith("{") and is_json(text)


def inside_fence(text: str) -> str | None:
    """What the Markdown code fence holds, if the text is nothing but one."""
    fenced = _FENCED.fullmatch(text.strip())
    return fenced[1].strip() if fenced else None
