"""Paths into JSON, such as `messages[2].content`, and merging by them."""

import re
from itertools import pairwise
from typing import Any

Json = dict[str, Any]

_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")
_INDEX = re.compile(r"\[\d+\]")


def without_indexes(path: str) -> str:
    return _INDEX.sub("", path)


def put(target: Any, path: str, value: Any) -> None:
    """Objects are made on the way. Raises LookupError if the way needs an array that is not there."""
    steps: list[str | int] = [key or int(index) for index, key in _STEP.findall(path)]
    for step, following in pairwise(steps):
        if isinstance(target, dict) and isinstance(following, str):
            target.setdefault(step, {})
        target = target[step]
        if not isinstance(target, dict if isinstance(following, str) else list):
            raise LookupError(following)
    target[steps[-1]] = value


def overlaid(under: Json, over: Json) -> Json:
    """The fields of both, at any depth of objects. Where both have one, `over` wins."""
    merged = under | over
    for key, value in under.items():
        if isinstance(value, dict) and isinstance(over.get(key), dict):
            merged[key] = overlaid(value, over[key])
    return merged
