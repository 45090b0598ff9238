"""The two files beside the database: a lock for writers, and room on the disk that is kept for deleting."""

import fcntl
import os
import sqlite3
import time
from contextlib import suppress
from functools import partial

RESERVE_BYTES = 8 * 2**20

_open_private = partial(os.open, mode=0o600)


class WriteLock:
    """Keeps one process's commit apart from another's checkpoint.

    Before 3.51.3, SQLite can lose committed pages when the two meet: https://sqlite.org/wal.html#walresetbug
    """

    def __init__(self, path: str, patience: float) -> None:
        self._file = open(f"{path}-lock", "ab", opener=_open_private)  # noqa: SIM115
        self._patience = patience

    def __enter__(self) -> None:
        deadline = time.monotonic() + self._patience
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("another process holds the database")
            time.sleep(0.001)

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()


class Reserve:
    """A deletion is written to the WAL like any other change, so on a full disk it needs this room."""

    def __init__(self, path: str) -> None:
        self._path = f"{path}-reserve"

    def fill(self) -> None:
        """As far as the disk allows."""
        with suppress(OSError), open(self._path, "ab", buffering=0, opener=_open_private) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # or another worker is filling it
            file.write(bytes(max(0, RESERVE_BYTES - file.seek(0, os.SEEK_END))))

    def release(self) -> None:
        with suppress(OSError):
            os.truncate(self._path, 0)
