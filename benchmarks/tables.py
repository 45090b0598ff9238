"""Results as Markdown. Where a suite is run several times, each figure is the median of its runs."""

import statistics
from typing import NamedTuple


class Table(NamedTuple):
    title: str
    columns: list
    rows: list

    def __str__(self):
        lines = [self.columns, ["-"] * len(self.columns), *self.rows]
        return "\n".join(
            [f"\n### {self.title}\n", *("| " + " | ".join(map(_cell, line)) + " |" for line in lines)]
        )


def median_table(runs):
    """A ratio is the median of each run's own, so it need not be that of the figures beside it."""
    title = runs[0].title + (f" (median of {len(runs)} runs)" if len(runs) > 1 else "")
    return Table(title, runs[0].columns, _median([table.rows for table in runs]))


def _median(values):
    if all(isinstance(value, list) for value in values):
        return [_median(each) for each in zip(*values, strict=True)]
    if all(isinstance(value, int | float) for value in values):
        return statistics.median_low(values)
    return " or ".join(dict.fromkeys(map(_cell, values)))


def _cell(value):
    if isinstance(value, list):
        return " / ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) < 10 else f"{value:.1f}" if abs(value) < 100 else f"{value:.0f}"
    return str(value)
