"""PostgreSQL: a pool and a listener, on an event loop of their own."""

import asyncio
import logging
import re
import threading
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import asyncpg

from gateway.store.database import (
    CommitUnknown,
    Database,
    Operation,
    Priority,
    Row,
    Statement,
    StoreUnavailable,
    T,
)
from gateway.store.postgres.batches import Batches
from gateway.store.postgres.connections import Connection, ConnectionPool, Connector
from gateway.store.postgres.merging import merged
from gateway.store.schema import migrate

log = logging.getLogger("gateway.store")

CHANNEL = "gateway"
OPERATION_SECONDS = 10
TIDY_SECONDS = 10
MIGRATION_LOCK = 0x6761746577617921

# Whatever the database's default is: a statement must see what was committed while it waited for a lock.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# When one of its operations waits this long, each is run alone, so that the others do not wait with it.
_BEGIN_SHARED = f"{_BEGIN}; SET LOCAL lock_timeout = '500ms'"

_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_MISCONFIGURED = (
    ValueError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InvalidSchemaNameError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.UndefinedObjectError,  # a parameter in the URL that the server does not know
    asyncpg.InvalidParameterValueError,
)
_SERVER_FACTS = """
    SELECT current_setting('server_encoding'), least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1))
    FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()
"""


@cache
def _dialect(sql: str) -> str:
    # An array, not a subquery: the planner takes a set-returning function for 100 rows, and scans.
    sql = re.sub(r"IN \{each (\$\d+)\}", r"= ANY (ARRAY(SELECT json_array_elements_text(\1::json)))", sql)
    sql = sql.replace("{locked}", "FOR UPDATE").replace("{unless_locked}", "FOR UPDATE SKIP LOCKED")
    sql = sql.replace("{size}", "octet_length")
    # A bound that moves during its statement cannot be looked up in an index.
    sql = re.sub(r"(<=?) \{now\}", r"\1 date_part('epoch', statement_timestamp())", sql)
    return sql.replace("{now}", "date_part('epoch', clock_timestamp())").replace("{concat}", "string_agg")


class _Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._topics: list[str] = []

    async def rows(self, sql: str, *args: Any) -> Sequence[Row]:
        rows: Sequence[Row] = await self._connection.fetch(_dialect(sql), *args)
        return rows

    async def run(self, sql: str, *args: Any) -> None:
        await self._connection.execute(_dialect(sql), *args)

    async def many(self, sql: str, rows: Sequence[Row]) -> None:
        if rows:
            await self._connection.executemany(_dialect(sql), rows)

    async def run_all(self, statements: Sequence[Statement]) -> None:
        sql, args = merged(statements)
        await self.run(sql, *args)

    async def rows_for_each(self, sql: str, parameters: Sequence[Row]) -> Sequence[Row]:
        """In one round trip. Outside a transaction, all of it is one."""
        rows: Sequence[Row] = await self._connection.fetchmany(_dialect(sql), parameters)
        return rows

    def notify(self, topic: str) -> None:
        self._topics.append(topic)

    async def send_notices(self) -> None:
        if self._topics:
            await self.run("SELECT pg_notify($1, topic) FROM unnest($2::text[]) topic", CHANNEL, self._topics)

    async def lock(self, name: str, shared: bool = False) -> None:
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        await self.run(f"SELECT {function}(hashtextextended($1, 0))", name)

    async def exclusive(self) -> None:
        await self.run("SELECT pg_advisory_xact_lock($1)", MIGRATION_LOCK)


class Postgres(Database):
    def __init__(self, url: str, lease_seconds: float) -> None:
        super().__init__()
        self._connector = Connector(url, lease_seconds)
        self._pool = ConnectionPool(self._connector)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        self._opening: asyncio.Task[None] | None = None
        self._upkeep: asyncio.Task[None] | None = None
        self._last_complaint = 0.0
        self._writes = Batches(self.write, partial(self._write, begin=_BEGIN_SHARED))
        self._reads = Batches(self._read, self._read)

    async def open(self) -> None:
        await self._on_own_loop(self._open())

    async def close(self) -> None:
        if loop := self._loop:
            await self._on_own_loop(self._close())
            self._loop = None
            loop.call_soon_threadsafe(loop.stop)

    async def read(self, operation: Operation[T]) -> T:
        return await self._read(operation, Priority.REQUEST)

    async def write(self, operation: Operation[T], priority: Priority = Priority.REQUEST) -> T:
        return await self._write(operation, priority, _BEGIN)

    async def write_together(
        self, operation: Operation[T], kind: str, key: str, priority: Priority = Priority.REQUEST
    ) -> T:
        result: T = await self._writes.add(operation, kind, key, priority)
        return result

    async def rows_together(self, sql: str, *args: Any) -> Sequence[Row]:
        rows: Sequence[Row] = await self._reads.add(
            lambda tx: tx.rows(sql, *args), sql, object(), Priority.REQUEST
        )
        return rows

    async def insert_each(self, sql: str, rows: Sequence[Row], topics: Sequence[str], is_wanted: str) -> int:
        notify = f"pg_notify('{CHANNEL}', ${len(rows[0]) + 1})"
        returned = f"CASE WHEN {is_wanted} THEN {notify} END" if topics else "1"
        parameters = [(*row, topic) for row, topic in zip(rows, topics, strict=True)] if topics else rows

        async def insert(tx: Any) -> int:
            return len(await tx.rows_for_each(f"{sql} RETURNING {returned}", parameters))

        return await self._on_own_loop(self._perform(insert, Priority.BACKGROUND, begin=None))

    def _read(self, operation: Operation[T], priority: Priority) -> asyncio.Future[T]:
        return self._on_own_loop(self._perform(operation, priority, begin=None))

    def _write(self, operation: Operation[T], priority: Priority, begin: str) -> asyncio.Future[T]:
        # Shielded: a commit that is cancelled half way leaves nobody knowing its result.
        return asyncio.shield(self._on_own_loop(self._perform(operation, priority, begin)))

    def _on_own_loop(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        with self._starting:
            if self._loop is None:
                self._loop = _start_loop()
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _open(self) -> None:
        try:
            await self._ensure_open()
        except _MISCONFIGURED as error:
            raise ValueError(f"cannot open the PostgreSQL store: {error}") from None
        except _FAILURES as error:
            self._complain(error)
            raise StoreUnavailable from None

    async def _ensure_open(self) -> None:
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = asyncio.create_task(self._check_and_migrate())
        if not self._opening.done():
            await asyncio.shield(self._opening)

    async def _check_and_migrate(self) -> None:
        connection = await self._pool.acquire(Priority.REQUEST)
        try:
            encoding, connection_limit = await connection.fetchrow(_SERVER_FACTS, timeout=OPERATION_SECONDS)
            if encoding not in ("UTF8", "SQL_ASCII"):  # the second stores any bytes as they come
                raise ValueError(f"its encoding is {encoding}, which cannot hold all text. Use UTF8")
            if connection_limit is not None:  # half, less the listener's, so that a second replica fits
                self._pool.max_size = min(self._pool.max_size, max(2, connection_limit // 2 - 1))
            async with connection.transaction(isolation="read_committed"):
                await migrate(_Transaction(connection))
        except BaseException:
            connection.terminate()
            raise
        finally:
            self._pool.release(connection)
        self._upkeep = asyncio.create_task(self._keep_up())
        self.was_reached = True

    async def _close(self) -> None:
        for task in (self._opening, self._upkeep):
            if task:
                task.cancel()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=1)
        self._opening = self._upkeep = None
        self._pool.close_idle()
        self._pool = ConnectionPool(self._connector)

    async def _perform(self, operation: Operation[T], priority: Priority, begin: str | None) -> T:
        """With no statement to `begin` a transaction, the operation must be safe to repeat."""
        tries = 2  # for a deadlock, or a connection that died in the pool
        while True:
            committing = False
            try:
                async with asyncio.timeout(OPERATION_SECONDS):
                    await self._open()
                    pool = self._pool
                    connection = await pool.acquire(priority)
                    try:
                        await pool.renew_plans(connection)
                        tx = _Transaction(connection)
                        if begin is None:
                            return await operation(tx)
                        await connection.execute(begin)
                        result = await operation(tx)
                        await tx.send_notices()
                        committing = True
                        await connection.execute("COMMIT")
                        return result
                    except _FAILURES:
                        # Its server may be gone, or a standby by now, and then so is that of the others.
                        connection.terminate()
                        pool.close_idle()
                        raise
                    except asyncio.CancelledError:
                        connection.terminate()
                        raise
                    except Exception:
                        await _roll_back(connection)
                        raise
                    finally:
                        pool.release(connection)
            except (ValueError, *_FAILURES) as error:
                if isinstance(error, ValueError) and self.was_reached:
                    raise
                tries -= 1
                if committing or not tries or isinstance(error, TimeoutError):
                    self._complain(error)
                    raise (CommitUnknown if committing else StoreUnavailable)() from None

    def _complain(self, error: Exception) -> None:
        if time.monotonic() - self._last_complaint > 5:
            self._last_complaint = time.monotonic()
            log.error("PostgreSQL: %s: %s", type(error).__name__, error)

    async def _keep_up(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._listen_forever())
            while True:
                await asyncio.sleep(TIDY_SECONDS)
                self._pool.tidy()

    async def _listen_forever(self) -> None:
        while True:
            with suppress(*_FAILURES):
                connection = await self._connector.connect()
                try:
                    await connection.add_listener(CHANNEL, lambda *notice: self._wake([notice[-1]]))
                    self._wake(list(self._listeners))  # for what was missed
                    while True:
                        await asyncio.sleep(1)
                        await connection.execute("SELECT 1", timeout=OPERATION_SECONDS)
                finally:
                    connection.terminate()
            await asyncio.sleep(0.25)


async def _roll_back(connection: Connection) -> None:
    try:
        if connection.is_in_transaction():
            await connection.execute("ROLLBACK")
    except BaseException:
        connection.terminate()
        raise


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = type(asyncio.get_running_loop())()  # uvloop, if that is what the server runs on

    def run() -> None:
        loop.run_forever()
        loop.close()

    threading.Thread(target=run, name="gateway-store", daemon=True).start()
    return loop
