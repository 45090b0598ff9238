"""The writing connection: group commits, and deletions that leave no copy and free their room."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from gateway.store.schema import migrate
from gateway.store.sqlite.files import RESERVE_BYTES, Reserve, WriteLock
from gateway.store.sqlite.jobs import Job
from gateway.store.sqlite.transaction import SQLiteTransaction

BUSY_SECONDS = 10
ERASE_SECONDS = 0.2  # for readers to leave the WAL. Every write waits as long
NOTICES_KEPT = 10_000
STEP_PAGES = 64  # what one step of scrubbing or shrinking writes, which must fit in the reserve
SPARE_PAGES = 512  # free ones that the file may keep for reuse


class Writer:
    """Used by one thread. Without a path, the database is in memory."""

    def __init__(
        self, connection: sqlite3.Connection, path: str | None, wake: Callable[[Iterable[str]], None]
    ) -> None:
        self._connection = connection
        self._wake = wake
        self._file_lock = WriteLock(path, BUSY_SECONDS) if path else None
        self._lock: AbstractContextManager[None] = self._file_lock or nullcontext()
        self._reserve = Reserve(path) if path else None
        self._wal_holds_erased = False

    def migrate(self) -> None:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            SQLiteTransaction(self._connection).perform(migrate)
            self._connection.execute("CREATE TABLE IF NOT EXISTS gw_notices (n INTEGER PRIMARY KEY, topics)")

    def fill_reserve(self) -> None:
        if self._reserve:
            self._reserve.fill()

    def write(self, group: Sequence[Job]) -> None:
        """Gives each job its result or its error."""
        try:
            with self._lock:
                if without_room := self._try(group):
                    with suppress(sqlite3.Error):  # the others are committed
                        self._write_on_full_disk(without_room)
                if self._wal_holds_erased:
                    self._empty_wal(0)
        except sqlite3.Error as error:
            for job in group:
                job.error = error

    def erase(self, job: Job) -> None:
        try:
            with self._lock:
                changes = self._connection.total_changes
                if self._try([job]):  # it had no room
                    self._erase_on_full_disk(job)
                elif self._connection.total_changes != changes:
                    self._empty_wal(ERASE_SECONDS)
                    self._shrink(SPARE_PAGES)
        except sqlite3.Error as error:
            job.error = error

    def close(self) -> None:
        with suppress(sqlite3.Error), self._lock:  # the last connection to close makes a checkpoint
            self._connection.close()
        if self._file_lock:
            self._file_lock.close()

    def _commit(self, group: Sequence[Job]) -> None:
        connection = self._connection
        tx = SQLiteTransaction(connection)
        with connection:
            while not self._attempt(tx, group):
                connection.rollback()
            if tx.topics and self._file_lock:
                self._tell_other_processes(tx.topics)
        self._wake(tx.topics)

    def _attempt(self, tx: SQLiteTransaction, group: Sequence[Job]) -> bool:
        """False if a job failed after it wrote. That is rare, so going again beats a savepoint for each."""
        connection = self._connection
        connection.execute("BEGIN IMMEDIATE")
        for job in group:
            if job.error is None:
                changes = connection.total_changes
                job.perform(tx)
                if job.error and (connection.total_changes != changes or not connection.in_transaction):
                    return False
        return True

    def _tell_other_processes(self, topics: Iterable[str]) -> None:
        execute = self._connection.execute
        number = execute("INSERT INTO gw_notices (topics) VALUES (?)", ["\n".join(topics)]).lastrowid
        if number and number % 1000 == 0:
            execute("DELETE FROM gw_notices WHERE n < ?", [number - NOTICES_KEPT])

    def _try(self, group: Sequence[Job]) -> list[Job]:
        """Returns the jobs for which the disk had no room."""
        for job in group:
            job.error = None
        try:
            self._commit(group)
        except sqlite3.Error as error:
            for job in group:
                job.error = error
        return [job for job in group if getattr(job.error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL]

    def _write_on_full_disk(self, group: Sequence[Job]) -> None:
        """Only the WAL may lack room: a file that cannot shrink can fill the disk, and yet be empty."""
        self._empty_wal(0)
        without_room = self._try(group)
        if without_room and self._pragma("freelist_count") * self._pragma("page_size") > RESERVE_BYTES:
            with self._using_reserve():
                self._try(without_room)

    def _erase_on_full_disk(self, job: Job) -> None:
        """Overwriting a row takes its size in the WAL. So free its pages first, then overwrite in steps."""
        self._connection.execute("PRAGMA secure_delete = FAST")
        try:
            with self._using_reserve():
                if not self._try([job]):
                    self._shrink(0)
                    self._overwrite_free_pages()
        finally:
            self._connection.execute("PRAGMA secure_delete = ON")

    @contextmanager
    def _using_reserve(self) -> Iterator[None]:
        if self._reserve:
            self._reserve.release()
        try:
            yield
        finally:
            self._empty_wal(ERASE_SECONDS)
            self.fill_reserve()

    def _shrink(self, spare_pages: int) -> None:
        """Give free pages back to the disk. A file from before format 3 cannot, and reuses them instead."""
        with suppress(sqlite3.Error):  # the deletion stands
            while self._pragma("auto_vacuum") and self._pragma("freelist_count") > spare_pages:
                self._connection.executescript(f"PRAGMA incremental_vacuum({STEP_PAGES})")
                self._empty_wal(ERASE_SECONDS)
                if self._wal_holds_erased and spare_pages:
                    return  # the WAL would only grow

    def _overwrite_free_pages(self) -> None:
        execute = self._connection.execute
        with suppress(sqlite3.Error):  # the deletion stands
            execute("CREATE TABLE IF NOT EXISTS gw_zeros (zeros)")
            try:
                while pages := min(self._pragma("freelist_count"), STEP_PAGES):
                    self._empty_wal(ERASE_SECONDS)
                    execute("INSERT INTO gw_zeros VALUES (zeroblob(?))", [pages * self._pragma("page_size")])
            finally:
                execute("DROP TABLE gw_zeros")

    def _empty_wal(self, patience: float) -> None:
        """A long reader, such as a backup, prevents it. Each later commit then tries again."""
        execute = self._connection.execute
        self._wal_holds_erased = True
        execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
        with suppress(sqlite3.Error):  # the commit stands
            [(self._wal_holds_erased, *_)] = execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def _pragma(self, name: str) -> int:
        return int(self._connection.execute(f"PRAGMA {name}").fetchall()[0][0])
