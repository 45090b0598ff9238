"""The check on values that an agent saves."""

import math
from typing import Any

MAX_DEPTH = 100


def check_json(value: Any, place: str, depth: int = 0, takes_tuples: bool = False) -> None:
    """Raise TypeError for a value that would not come back from JSON as it is."""
    if depth > MAX_DEPTH:
        raise TypeError(f"{place[:200]} is nested more than {MAX_DEPTH} deep, or holds itself")
    if type(value) is dict:
        for key, each in value.items():
            if type(key) is not str:
                raise TypeError(f"{place} has the key {key!r}, and JSON's keys are strings")
            check_json(key, place, depth)
            check_json(each, f"{place}[{key!r}]", depth + 1, takes_tuples)
    elif type(value) is list or (takes_tuples and type(value) is tuple):
        for index, each in enumerate(value):
            check_json(each, f"{place}[{index}]", depth + 1, takes_tuples)
    elif type(value) is str:
        if not value.isascii() and value.encode(errors="replace").decode() != value:
            raise TypeError(f"{place} has half of a surrogate pair, which JSON cannot hold")
    elif type(value) is float:
        if not math.isfinite(value):
            raise TypeError(f"{place} is {value}, which JSON cannot hold")
    elif value is not None and type(value) not in (int, bool):
        raise TypeError(f"{place} is a {type(value).__name__}, which would not come back from JSON as one")
