"""Several statements as one, since a round trip costs more than a small statement does."""

import re
from collections.abc import Sequence
from functools import cache

from gateway.store.database import Statement


def merged(statements: Sequence[Statement]) -> Statement:
    sql = _merged_sql(tuple((sql, len(args)) for sql, args in statements))
    return sql, [value for _, args in statements for value in args]


@cache
def _merged_sql(statements: tuple[tuple[str, int], ...]) -> str:
    """Each comes with the number of its parameters. PostgreSQL runs the main statement before the others."""
    renumbered, offset = [], 0
    for sql, count in statements:
        renumbered.append(_shift_parameters(sql, offset))
        offset += count
    first, *others = renumbered
    parts = ", ".join(f"part{number} AS ({sql})" for number, sql in enumerate(others))
    return f"WITH {parts} {first}" if others else first


def _shift_parameters(sql: str, offset: int) -> str:
    return re.sub(r"\$(\d+)", lambda match: f"${int(match[1]) + offset}", sql)
