"""Verdicts on the fields that the core has no word for: a protocol's own, and unknown ones."""

import re
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.turn import Turn
from gateway.fields.ruling import Hearing, invalid
from gateway.fields.table import OPENAI, OTHER_ROWS, Row, known_names

_INDEX = re.compile(r"\[\d+\]|\.\d+(?=\.|$)")

# Settings that clients also send in protocols which lack them.
_BORROWED: dict[str, type] = {
    "top_k": int,
    "seed": int,
    "presence_penalty": float,
    "frequency_penalty": float,
    "reasoning_effort": str,
}


def judge_other(hearing: Hearing[Any]) -> None:
    work = hearing.work
    kept = {}
    for name, value in work.other.items():
        row = OTHER_ROWS.get((work.protocol, name))
        if row is None:
            # New to the schema. The operator can vouch for it, in the protocol that it belongs to.
            honoured = name in hearing.honours and _understands(hearing) and name not in known_names()
            _unlisted(hearing, name, honoured)
        else:
            honoured = _honours(hearing, row)
            if value not in row.defaults:
                hearing.rule(row, honoured)
        if honoured or hearing.agent:
            kept[name] = value
    if len(kept) < len(work.other):
        hearing.changes["other"] = kept


def judge_extra(hearing: Hearing[Any]) -> None:
    work = hearing.work
    kept = {}
    for path, value in work.extra.items():
        if value is None:
            continue
        name = _INDEX.sub("", path)
        honoured = name in hearing.honours
        if name in _BORROWED and isinstance(work, Turn):
            _borrow(hearing, name, value)
        elif honoured and not hearing.agent and (name in known_names() or name != path):
            # Honouring Chat's `n` is no reason to forward an `n` that came with Messages, unchecked.
            # And a field inside a list has no place in the list that the upstream is sent.
            honoured = False
            _unlisted(hearing, path, honoured)
        else:
            _unlisted(hearing, path, honoured)
        if honoured and (hearing.agent or name not in hearing.changes):
            kept[path] = value
    if len(kept) < len(work.extra):
        hearing.changes["extra"] = kept


def _borrow(hearing: Hearing[Any], name: str, value: Any) -> None:
    raw = hearing.work.prompt is not None and "prompt" in hearing.honours  # it meets no chat template
    honoured = name in hearing.honours and not (raw and name == "reasoning_effort")
    _unlisted(hearing, name, honoured)
    if honoured:
        try:
            hearing.changes[name] = msgspec.convert(value, _BORROWED[name])
        except msgspec.ValidationError as error:
            raise invalid(name, f"{error}.") from None


def _understands(hearing: Hearing[Any]) -> bool:
    """Whether the backend reads this protocol's own fields."""
    if hearing.abilities.kind != "upstream" or hearing.native:
        return True
    if hearing.work.protocol == "completions":
        return "prompt" in hearing.honours
    return hearing.work.protocol in ("embeddings", "images")


def _honours(hearing: Hearing[Any], row: Row) -> bool:
    if row.fixed or row.name not in hearing.honours:
        return False
    if row.resource and not (hearing.agent or hearing.abilities.named_resources):
        return False
    if row.portable and hearing.work.protocol in OPENAI and hearing.abilities.protocol in OPENAI:
        return True
    return _understands(hearing)


def _unlisted(hearing: Hearing[Any], path: str, honoured: bool) -> None:
    name = _INDEX.sub("", path)[:256]
    if honoured:
        hearing.verdicts[name] = "honoured"
    elif hearing.abilities.kind == "simulator" or any(
        spelling in hearing.ignore for spelling in (path, name, name.rpartition(".")[2])
    ):
        hearing.verdicts[name] = "ignored"
    else:
        path = path[:256]
        # Each vendor's own words: Claude Code drops the field and tries again on Anthropic's.
        words = f"Unknown parameter: '{path}'"
        if hearing.work.protocol == "messages":
            words = f"{path}: Extra inputs are not permitted"
        way_out = "Remove it, or have the operator list it in the backend's 'honours' or in 'ignore_fields'."
        raise GatewayError(f"{words}. {way_out}", code="unknown_parameter", param=path)
