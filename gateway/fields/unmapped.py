"""Verdicts on a protocol's own fields that the core has no word for."""

from typing import Any

from gateway.fields.resolver import FieldResolver
from gateway.fields.table import OPENAI, OTHER_ROWS, FieldRow
from gateway.fields.unknown import judge_unknown


def judge_other(resolver: FieldResolver[Any]) -> None:
    work = resolver.work
    kept = {}
    for name, value in work.other.items():
        row = OTHER_ROWS.get((work.protocol, name))
        if row is None:  # new to the schema
            is_sent = judge_unknown(resolver, name, value, crosses_protocols=False)
        else:
            is_sent = _honours(resolver, row)
            if value not in row.defaults:
                resolver.rule(row, is_sent)
        if is_sent or resolver.agent:
            kept[name] = value
    if len(kept) < len(work.other):
        resolver.changes["other"] = kept


def _honours(resolver: FieldResolver[Any], row: FieldRow) -> bool:
    if resolver.work.protocol == "tgi" and row.name in resolver.abilities.extra_fields and not row.fixed:
        return True  # TGI's own field is an extra one on other servers
    if row.fixed or row.name not in resolver.honours:
        return False
    if row.resource and not (resolver.agent or resolver.abilities.named_resources):
        return False
    if row.portable and resolver.work.protocol in OPENAI and resolver.abilities.protocol in OPENAI:
        return True
    return resolver.understands
