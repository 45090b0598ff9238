"""Verdicts on the fields that the core has no word for: a protocol's own, and unknown ones."""

import re
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.turn import Turn
from gateway.fields.resolver import FieldResolver, invalid
from gateway.fields.table import OPENAI, OTHER_ROWS, FieldRow, known_names

_INDEX = re.compile(r"\[\d+\]|\.\d+(?=\.|$)")

# Settings that clients also send in protocols which lack them.
_BORROWED: dict[str, type] = {
    "top_k": int,
    "seed": int,
    "presence_penalty": float,
    "frequency_penalty": float,
    "reasoning_effort": str,
}


def judge_other(resolver: FieldResolver[Any]) -> None:
    work = resolver.work
    kept = {}
    for name, value in work.other.items():
        row = OTHER_ROWS.get((work.protocol, name))
        if row is None:
            # New to the schema. The operator can vouch for it, in the protocol that it belongs to.
            honoured = name in resolver.honours and _understands(resolver) and name not in known_names()
            _unlisted(resolver, name, honoured)
        else:
            honoured = _honours(resolver, row)
            if value not in row.defaults:
                resolver.rule(row, honoured)
        if honoured or resolver.agent:
            kept[name] = value
    if len(kept) < len(work.other):
        resolver.changes["other"] = kept


def judge_extra(resolver: FieldResolver[Any]) -> None:
    work = resolver.work
    kept = {}
    for path, value in work.extra.items():
        if value is None:
            continue
        name = _INDEX.sub("", path)
        honoured = name in resolver.honours
        if name in _BORROWED and isinstance(work, Turn):
            _borrow(resolver, name, value)
        elif honoured and not resolver.agent and (name in known_names() or name != path):
            # Honouring Chat's `n` is no reason to forward an `n` that came with Messages, unchecked.
            # And a field inside a list has no place in the list that the upstream is sent.
            honoured = False
            _unlisted(resolver, path, honoured)
        else:
            _unlisted(resolver, path, honoured)
        if honoured and (resolver.agent or name not in resolver.changes):
            kept[path] = value
    if len(kept) < len(work.extra):
        resolver.changes["extra"] = kept


def _borrow(resolver: FieldResolver[Any], name: str, value: Any) -> None:
    raw = resolver.work.prompt is not None and "prompt" in resolver.honours  # it meets no chat template
    honoured = name in resolver.honours and not (raw and name == "reasoning_effort")
    _unlisted(resolver, name, honoured)
    if honoured:
        try:
            resolver.changes[name] = msgspec.convert(value, _BORROWED[name])
        except msgspec.ValidationError as error:
            raise invalid(name, f"{error}.") from None


def _understands(resolver: FieldResolver[Any]) -> bool:
    """Whether the backend reads this protocol's own fields."""
    if resolver.abilities.kind != "upstream" or resolver.native:
        return True
    if resolver.work.protocol == "completions":
        return "prompt" in resolver.honours
    return resolver.work.protocol in ("embeddings", "images")


def _honours(resolver: FieldResolver[Any], row: FieldRow) -> bool:
    if row.fixed or row.name not in resolver.honours:
        return False
    if row.resource and not (resolver.agent or resolver.abilities.named_resources):
        return False
    if row.portable and resolver.work.protocol in OPENAI and resolver.abilities.protocol in OPENAI:
        return True
    return _understands(resolver)


def _unlisted(resolver: FieldResolver[Any], path: str, honoured: bool) -> None:
    name = _INDEX.sub("", path)[:256]
    if honoured:
        resolver.verdicts[name] = "honoured"
    elif resolver.abilities.kind == "simulator" or any(
        spelling in resolver.ignore for spelling in (path, name, name.rpartition(".")[2])
    ):
        resolver.verdicts[name] = "ignored"
    else:
        path = path[:256]
        # Each vendor's own words: Claude Code drops the field and tries again on Anthropic's.
        words = f"Unknown parameter: '{path}'"
        if resolver.work.protocol == "messages":
            words = f"{path}: Extra inputs are not permitted"
        way_out = "Remove it, or have the operator list it in the backend's 'honours' or in 'ignore_fields'."
        raise GatewayError(f"{words}. {way_out}", code="unknown_parameter", param=path)
