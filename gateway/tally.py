"""Named rows of numbers, cheap to add to, which the processes of one server can all read.

A process keeps its numbers in a mapped file, so they outlive a kill -9, and holds a lock on that file,
so others can tell whether it lives. Its replacement takes the file over and counts on.
"""

import fcntl
import itertools
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

SIZE = 16 * 2**20  # only the pages in use take memory or disk

Name = tuple[str, ...]
Row = tuple[Name, int, int]  # with its start and its width

_decode_rows = msgspec.json.Decoder(Row).decode_lines


class Tally:
    """Without a folder, the numbers are this process's alone."""

    def __init__(self, folder: str | None) -> None:
        self._folder = Path(folder) if folder else None
        self._file: BinaryIO | None = None
        self.rows: dict[Name, Row] = {}
        if self._folder:
            self._file = _claim(self._folder)
            self._index = Path(self._file.name).with_suffix(".rows")
            self._index.touch()
            self.rows = {row[0]: row for row in _decode_rows(self._index.read_bytes())}
            memory = mmap.mmap(self._file.fileno(), SIZE)
        else:
            memory = mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE)
        self.numbers = memoryview(memory).cast("d")
        self._used = sum(width for _, _, width in self.rows.values())

    def place(self, name: Name, width: int) -> int:
        """Where in `numbers` this row starts."""
        if name not in self.rows:
            row = self.rows[name] = (name, self._used, width)
            self._used += width
            if self._file:
                with self._index.open("ab") as index:
                    index.write(msgspec.json.encode(row) + b"\n")
        return self.rows[name][1]

    def read(self) -> Iterator[tuple[Name, list[float], bool]]:
        """The rows of every process, each with whether its process lives."""
        if self._folder is None:
            yield from _cut(list(self.rows.values()), self.numbers, alive=True)
            return
        for index in self._folder.glob("*.rows"):
            rows = _decode_rows(index.read_bytes().rpartition(b"\n")[0])
            with index.with_suffix(".numbers").open("rb") as file:
                data = file.read(8 * sum(width for _, _, width in rows))
                alive = not _lock(file, fcntl.LOCK_SH)
            yield from _cut(rows, memoryview(data).cast("d"), alive)

    def close(self) -> None:
        if self._file:
            fcntl.flock(self._file, fcntl.LOCK_UN)
            self._file.close()
            self._file = None


def _cut(
    rows: list[Row], numbers: "memoryview[float]", alive: bool
) -> Iterator[tuple[Name, list[float], bool]]:
    return ((name, list(numbers[start : start + width]), alive) for name, start, width in rows)


def _claim(folder: Path) -> BinaryIO:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    numbers = itertools.count()
    while not _lock(file := (folder / f"{next(numbers)}.numbers").open("a+b"), fcntl.LOCK_EX):
        file.close()
    os.truncate(file.fileno(), SIZE)
    return file


def _lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
