"""SQLite: one thread commits in groups, another reads."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, cast

from gateway.store.database import Database, Operation, Priority, Row, T, Transaction
from gateway.store.sqlite.files import Reserve
from gateway.store.sqlite.jobs import Job
from gateway.store.sqlite.transaction import SQLiteTransaction
from gateway.store.sqlite.writer import BUSY_SECONDS, Writer

MAX_GROUP = 256
PAGE_BYTES = 16_384  # a quarter of the writes for a long prompt
CHECKPOINT_PAGES = 256  # on a full disk, the reserve must have room for the checkpoint of a whole WAL
MEMORY_BYTES = 64 * 2**20
NOTICE_POLL_SECONDS = 0.01

_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")

Jobs = SimpleQueue[Job | None]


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

    async def open(self) -> None:
        await _in_own_thread(self._open)

    async def close(self) -> None:
        await _in_own_thread(self._close)

    async def read(self, operation: Operation[T]) -> T:
        return cast(T, await self._submit(self._reads, Job(operation)))

    async def write(self, operation: Operation[T], priority: Priority = Priority.REQUEST) -> T:
        return cast(T, await self._submit(self._writes, Job(operation)))

    async def insert_each(self, sql: str, rows: Sequence[Row], topics: Sequence[str], is_wanted: str) -> int:
        async def insert(tx: Any) -> int:
            before = tx.connection.total_changes
            await tx.many(sql, rows)
            tx.topics.update(topics)
            return int(tx.connection.total_changes - before)

        return await self.write(insert)

    async def erase(self, operation: Operation[T]) -> T:
        return cast(T, await self._submit(self._writes, Job(operation, erases=True)))

    def listen(self, topic: str, callback: Callable[[], object]) -> None:
        is_first = not self._listeners
        super().listen(topic, callback)
        if is_first and self.shared:  # the reading thread waits with no timeout while nobody listens
            self._reads.put(Job(_nothing))

    async def overfull(self) -> bool:
        if self.shared:
            return False
        [(used,)] = await self.rows(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return bool(used > MEMORY_BYTES)

    async def _submit(self, jobs: Jobs, job: Job) -> Any:
        if not self._threads:
            await self.open()
        jobs.put(job)
        return await job.future

    def _open(self) -> None:
        with self._opening:
            if self._threads:
                return
            try:
                writer = self._start_writer()
                workers = [(partial(self._write_forever, writer), self._writes)]
                if self.shared:
                    workers.append((partial(self._read_forever, self._connect()), self._reads))
            except (OSError, sqlite3.Error) as error:
                raise ValueError(f"cannot open the store {self._path}: {error}") from None
            for work, jobs in workers:
                thread = threading.Thread(target=work, name="gateway-store", daemon=True)
                thread.start()
                self._threads.append((thread, jobs))
            self.was_reached = True

    def _start_writer(self, uses_reserve: bool = False) -> Writer:
        """Opening needs room for the WAL and its index, and on a full disk only the reserve has any."""
        try:
            writer = Writer(self._connect(), self._path, self._wake)
            writer.migrate()
            return writer
        except sqlite3.OperationalError as error:
            if uses_reserve or not self._path or getattr(error, "sqlite_errorname", None) not in _NO_ROOM:
                raise
        Reserve(self._path).release()
        return self._start_writer(uses_reserve=True)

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
        if not connection.execute("PRAGMA page_count").fetchall()[0][0]:  # only a new file can take it
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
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
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
            f" PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}"
        )
        return connection

    def _write_forever(self, writer: Writer) -> None:
        writer.fill_reserve()
        while True:
            waiting = [self._writes.get()]
            while waiting[-1] and len(waiting) < MAX_GROUP and not self._writes.empty():
                waiting.append(self._writes.get())
            if group := [job for job in waiting if job and not job.erases]:
                writer.write(group)
            for job in group:
                job.report()
            for job in [job for job in waiting if job and job.erases]:
                writer.erase(job)
                job.report()
            if waiting[-1] is None:
                return writer.close()

    def _read_forever(self, connection: sqlite3.Connection) -> None:
        tx = SQLiteTransaction(connection)
        next_poll = 0.0
        while True:
            if self._listeners and time.monotonic() >= next_poll:
                with suppress(sqlite3.Error):
                    self._hear_other_processes(connection)
                next_poll = time.monotonic() + NOTICE_POLL_SECONDS
            try:
                job = self._reads.get(timeout=NOTICE_POLL_SECONDS if self._listeners else None)
            except Empty:
                continue
            if job is None:
                break
            job.perform(tx)
            job.report()
        connection.close()

    def _hear_other_processes(self, connection: sqlite3.Connection) -> None:
        [(last, topics)] = connection.execute(
            "SELECT max(n), group_concat(topics, char(10)) FROM gw_notices WHERE n > ?", [self._last_notice]
        ).fetchall()
        if last is not None:
            self._last_notice = last
            self._wake(set(topics.split("\n")))


async def _nothing(tx: Transaction) -> None:
    pass


async def _in_own_thread(work: Callable[[], None]) -> None:
    """Agents may have filled the loop's default pool of threads."""
    pool = ThreadPoolExecutor(1)
    try:
        await asyncio.wrap_future(pool.submit(work))
    finally:
        pool.shutdown(wait=False)
