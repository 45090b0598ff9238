"""SQLite: one thread commits in groups, another reads."""

import asyncio
import logging
import os
import re
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

from gateway.store.database import Database, Operation, Row, StoreUnavailable, T
from gateway.store.schema import migrate

log = logging.getLogger("gateway.store")

BUSY_SECONDS = 10
ERASE_SECONDS = 0.2  # for readers to leave the WAL. Every write waits as long
MAX_GROUP = 256
PAGE_BYTES = 16_384  # a quarter of the writes for a long prompt
MEMORY_BYTES = 64 * 2**20
NOTICE_POLL_SECONDS = 0.01
NOTICES_KEPT = 10_000


@cache
def _dialect(sql: str) -> str:
    sql = re.sub(r"\{each (\$\d+)\}", r"(SELECT value FROM json_each(\1))", sql)
    sql = sql.replace("{now}", "((julianday('now') - 2440587.5) * 86400.0)")
    return sql.replace("{concat}", "group_concat").replace("{locked}", "").replace("$", "?")


class _Transaction:
    """Its methods never suspend, so a thread with no event loop can run an operation."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.topics: set[str] = set()
        self.has_erased = False

    async def rows(self, sql: str, *args: Any) -> Sequence[Row]:
        return self.connection.execute(_dialect(sql), args).fetchall()

    async def run(self, sql: str, *args: Any) -> None:
        self.connection.execute(_dialect(sql), args)

    async def many(self, sql: str, rows: Sequence[Row]) -> None:
        self.connection.executemany(_dialect(sql), rows)

    def notify(self, topic: str) -> None:
        self.topics.add(topic)

    async def exclusive(self) -> None:
        pass  # BEGIN IMMEDIATE already is

    def erased(self) -> None:
        self.has_erased = True

    def perform(self, operation: Operation[T]) -> T:
        try:
            operation(self).send(None)
        except StopIteration as done:
            result: T = done.value
            return result
        raise RuntimeError("a store operation awaited something other than its transaction")


class _Job:
    __slots__ = ("error", "future", "operation", "result")

    def __init__(self, operation: Operation[Any]) -> None:
        self.operation = operation
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.result: Any = None
        self.error: Exception | None = None

    def settle(self) -> None:
        if self.future.done():
            return
        if self.error is None:
            self.future.set_result(self.result)
        elif isinstance(self.error, sqlite3.DatabaseError):
            log.error("SQLite: %s", self.error)
            self.future.set_exception(StoreUnavailable())
        else:
            self.future.set_exception(self.error)

    def report(self) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self.future.get_loop().call_soon_threadsafe(self.settle)


Jobs = SimpleQueue[_Job | None]


class SQLite(Database):
    def __init__(self, path: str | None) -> None:
        """Without a path it lives in memory, and forgets its oldest data beyond MEMORY_BYTES."""
        super().__init__()
        if path in ("", ":memory:"):
            raise ValueError("store needs a file, as in sqlite:///gateway.db, or the word memory")
        self._path = path
        self.shared = path is not None
        self._writes: Jobs = SimpleQueue()
        self._reads: Jobs = SimpleQueue() if self.shared else self._writes
        self._threads: list[tuple[threading.Thread, Jobs]] = []
        self._opening = threading.Lock()
        self._last_notice = 0
        self._wal_holds_erased = False

    async def open(self) -> None:
        await asyncio.to_thread(self._open)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def read(self, operation: Operation[T]) -> T:
        return await self._submit(self._reads, operation)

    async def write(self, operation: Operation[T]) -> T:
        return await self._submit(self._writes, operation)

    async def overfull(self) -> bool:
        if self.shared:
            return False
        [(used,)] = await self.rows(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return bool(used > MEMORY_BYTES)

    async def _submit(self, jobs: Jobs, operation: Operation[T]) -> T:
        if not self._threads:
            await self.open()
        job = _Job(operation)
        jobs.put(job)
        result: T = await job.future
        return result

    def _open(self) -> None:
        with self._opening:
            if self._threads:
                return
            try:
                writer = self._connect()
                with writer:
                    writer.execute("BEGIN IMMEDIATE")
                    _Transaction(writer).perform(migrate)
                    writer.execute("CREATE TABLE IF NOT EXISTS gw_notices (n INTEGER PRIMARY KEY, topics)")
                workers = [(self._write_forever, writer, self._writes)]
                if self.shared:
                    workers.append((self._read_forever, self._connect(), self._reads))
            except (OSError, sqlite3.Error) as error:
                raise ValueError(f"cannot open the store {self._path}: {error}") from None
            for work, connection, jobs in workers:
                thread = threading.Thread(target=work, args=(connection,), name="gateway-store", daemon=True)
                thread.start()
                self._threads.append((thread, jobs))

    def _close(self) -> None:
        with self._opening:  # a job that comes now opens it anew, once these threads have left the queues
            threads, self._threads = self._threads, []
            for thread, jobs in reversed(threads):
                jobs.put(None)
                thread.join()

    def _connect(self) -> sqlite3.Connection:
        if self._path:
            # Made here for its mode, which SQLite copies to the WAL.
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(
            self._path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # Workers that start together race for this switch, and SQLite does not wait for it.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
        )
        return connection

    def _write_forever(self, connection: sqlite3.Connection) -> None:
        while job := self._writes.get():
            group = [job]
            while len(group) < MAX_GROUP and not self._writes.empty():
                if (job := self._writes.get()) is None:
                    self._writes.put(None)
                    break
                group.append(job)
            try:
                self._commit(connection, group)
            except sqlite3.Error as error:
                with suppress(sqlite3.Error):
                    connection.rollback()
                for job in group:
                    job.error = error
            for job in group:
                job.report()
        connection.close()

    def _commit(self, connection: sqlite3.Connection, group: list[_Job]) -> None:
        tx = _Transaction(connection)
        while not self._attempt(tx, group):
            connection.rollback()
        if tx.topics and self.shared:
            number = connection.execute("INSERT INTO gw_notices (topics) VALUES (?)", ["\n".join(tx.topics)])
            if number.lastrowid and number.lastrowid % 1000 == 0:
                connection.execute("DELETE FROM gw_notices WHERE n < ?", [number.lastrowid - NOTICES_KEPT])
        connection.commit()
        self._wake(tx.topics)
        if tx.has_erased or self._wal_holds_erased:
            self._empty_wal(connection, ERASE_SECONDS if tx.has_erased else 0)

    def _empty_wal(self, connection: sqlite3.Connection, patience: float) -> None:
        """A long reader, such as a backup, prevents it. Each later commit then tries again."""
        self._wal_holds_erased = True
        connection.execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
        with suppress(sqlite3.Error):  # the commit stands
            [(self._wal_holds_erased, *_)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def _attempt(self, tx: _Transaction, group: list[_Job]) -> bool:
        """False if a job failed after it wrote. That is rare, so going again beats a savepoint for each."""
        connection = tx.connection
        connection.execute("BEGIN IMMEDIATE")
        for job in group:
            if job.error is None:
                changes = connection.total_changes
                try:
                    job.result = tx.perform(job.operation)
                except Exception as error:
                    job.error = error
                    if connection.total_changes != changes or not connection.in_transaction:
                        return False
        return True

    def _read_forever(self, connection: sqlite3.Connection) -> None:
        tx = _Transaction(connection)
        next_poll = 0.0
        while True:
            if self._watches and time.monotonic() >= next_poll:
                with suppress(sqlite3.Error):
                    self._hear_other_processes(connection)
                next_poll = time.monotonic() + NOTICE_POLL_SECONDS
            try:
                # Every watcher reads once it watches, which ends a wait that has no timeout.
                job = self._reads.get(timeout=NOTICE_POLL_SECONDS if self._watches else None)
            except Empty:
                continue
            if job is None:
                break
            try:
                job.result = tx.perform(job.operation)
            except Exception as error:
                job.error = error
            job.report()
        connection.close()

    def _hear_other_processes(self, connection: sqlite3.Connection) -> None:
        [(last, topics)] = connection.execute(
            "SELECT max(n), group_concat(topics, char(10)) FROM gw_notices WHERE n > ?", [self._last_notice]
        ).fetchall()
        if last is not None:
            self._last_notice = last
            self._wake(set(topics.split("\n")))
