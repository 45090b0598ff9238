"""Reads a record file into tallies, whose size grows with the distinct values and not with the rows."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
from tqdm import tqdm

from gateway.observe.recorder.row import RequestRow

_CHUNK = 1 << 20
_LINES_NAMED = 5

_decode = msgspec.json.Decoder(RequestRow, strict=False).decode  # pandas writes 32 back as 32.0


@dataclass(slots=True)
class Totals:
    """One endpoint's rows. A counter holds how many rows had each value."""

    count: int = 0
    streamed: int = 0
    ignore_eos: int = 0
    isl: Counter[int] = field(default_factory=Counter)
    requested_osl: Counter[int] = field(default_factory=Counter)
    min_tokens: Counter[int] = field(default_factory=Counter)
    efforts: Counter[str] = field(default_factory=Counter)

    def add(self, row: RequestRow) -> None:
        self.count += 1
        if row.stream:
            self.streamed += 1
        if row.ignore_eos:
            self.ignore_eos += 1
        if row.isl is not None:
            self.isl[row.isl] += 1
        if row.requested_osl is not None:
            self.requested_osl[row.requested_osl] += 1
        if row.min_tokens is not None:
            self.min_tokens[row.min_tokens] += 1
        if row.reasoning_effort is not None:
            self.efforts[row.reasoning_effort] += 1


def read_records(path: str) -> tuple[dict[str, Totals], list[str]]:
    """The tallies by endpoint, and notes on the lines that were left out."""
    tallies: defaultdict[str, Totals] = defaultdict(Totals)
    notes: list[str] = []
    skipped = number = 0
    foreign = False
    with (
        open(path, encoding="utf-8-sig", errors="replace") as file,
        tqdm(
            desc="Reading",
            total=os.path.getsize(path),
            unit="B",
            unit_scale=True,
            delay=0.3,
            leave=False,
            disable=None,  # only on a terminal
        ) as progress,
    ):
        while lines := file.readlines(_CHUNK):
            for line in lines:
                number += 1
                try:
                    row = _decode(line)
                except (msgspec.DecodeError, RecursionError) as error:
                    if line.isspace():
                        continue
                    cut = _is_cut_off(line)
                    foreign = foreign or not cut
                    skipped += 1
                    if skipped <= _LINES_NAMED:
                        cause = "is cut off in mid-row" if cut else f"is not a record ({error})"
                        notes.append(f"Line {number:,} {cause} and was left out.")
                else:
                    tallies[row.endpoint].add(row)
            progress.update(sum(map(len, lines)))
    if foreign and not tallies:
        raise ValueError(f"{path} holds no request records (UTF-8, one JSON object a line). {notes[0]}")
    if skipped > _LINES_NAMED:
        notes.append(f"In all, {skipped:,} lines were left out.")
    return tallies, notes


def _is_cut_off(line: str) -> bool:
    """Rows are flat objects, so one that is cut off opens and never closes."""
    line = line.strip()
    return line.startswith("{") and (not line.endswith("}") or line.count("{") > line.count("}"))
