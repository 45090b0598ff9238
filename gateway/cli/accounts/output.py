"""Rows as a table, JSON or CSV. In each of them a name stays text."""

import csv
import json
import sys
from collections.abc import Sequence
from typing import Any

from gateway.observe.logs import escape_controls

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@")


def print_rows(columns: Sequence[str], rows: Sequence[Row], format: str) -> None:
    if format == "json":
        print(json.dumps(rows, indent=2))
    elif format == "csv":
        csv.writer(sys.stdout).writerows([columns, *([_cell(row[name]) for name in columns] for row in rows)])
    else:
        _print_table(columns, rows)


def print_row(row: Row, format: str) -> None:
    if format == "json":
        print(json.dumps(row, indent=2))
    else:
        print_rows(list(row), [row], format)


def _print_table(columns: Sequence[str], rows: Sequence[Row]) -> None:
    padded = []
    for name in columns:
        texts = [name, *(_text(row[name]) or "-" for row in rows)]
        pad = str.rjust if any(isinstance(row[name], (int, float)) for row in rows) else str.ljust
        width = max(map(len, texts))
        padded.append([pad(text, width) for text in texts])
    for line in zip(*padded, strict=True):
        print("  ".join(line).rstrip())


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6f}"
    text = ",".join(value) if isinstance(value, (list, tuple)) else "" if value is None else str(value)
    return escape_controls(text, one_line=True)


def _cell(value: Any) -> str:
    """A spreadsheet would run a name that starts like a formula, unless an apostrophe comes first."""
    text = f"{value:.9f}" if isinstance(value, float) else _text(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
