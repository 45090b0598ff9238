"""PostgreSQL: a pool and a listener, on an event loop of their own."""

import asyncio
import logging
import re
import threading
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import asyncpg

from gateway.store.database import Database, Operation, Row, StoreUnavailable, T
from gateway.store.schema import migrate

log = logging.getLogger("gateway.store")

CHANNEL = "gateway"
CONNECTIONS = 10
CONNECT_SECONDS = 3
OPERATION_SECONDS = 10
PLAN_SECONDS = 5  # a prepared statement keeps its plan, and one made for a small table reads all of it
MIGRATION_LOCK = 0x6761746577617921

_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_MISCONFIGURED = (
    asyncpg.ClientConfigurationError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientPrivilegeError,
)


@cache
def _dialect(sql: str) -> str:
    # An array, not a subquery: the planner takes a set-returning function for 100 rows, and scans.
    sql = re.sub(r"IN \{each (\$\d+)\}", r"= ANY (ARRAY(SELECT json_array_elements_text(\1::json)))", sql)
    sql = sql.replace("{locked}", "FOR UPDATE")
    return sql.replace("{now}", "date_part('epoch', clock_timestamp())").replace("{concat}", "string_agg")


class _Transaction:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._topics: list[str] = []

    async def rows(self, sql: str, *args: Any) -> Sequence[Row]:
        rows: Sequence[Row] = await self._connection.fetch(_dialect(sql), *args)
        return rows

    async def run(self, sql: str, *args: Any) -> None:
        await self._connection.execute(_dialect(sql), *args)

    async def many(self, sql: str, rows: Sequence[Row]) -> None:
        await self._connection.executemany(_dialect(sql), rows)

    def notify(self, topic: str) -> None:
        self._topics.append(topic)

    async def send_notices(self) -> None:
        if self._topics:
            await self.run("SELECT pg_notify($1, topic) FROM unnest($2::text[]) topic", CHANNEL, self._topics)

    async def exclusive(self) -> None:
        await self.run("SELECT pg_advisory_xact_lock($1)", MIGRATION_LOCK)

    def erased(self) -> None:
        pass  # vacuum does it


async def _no_reset(connection: object) -> None:
    """We leave no session state behind, so a connection goes back to the pool without a round trip."""


class Postgres(Database):
    def __init__(self, url: str, lease: float) -> None:
        super().__init__()
        self._url = url
        self._session = {
            "application_name": "gateway",
            # A replica that is paused in mid-transaction must not hold its locks past its lease.
            "idle_in_transaction_session_timeout": str(int(max(lease / 3, 1) * 1000)),
        }
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        self._pool: asyncio.Task[asyncpg.Pool[asyncpg.Record]] | None = None
        self._listener: asyncio.Task[None] | None = None
        self._last_complaint = 0.0

    async def open(self) -> None:
        await self._on_own_loop(self._open())

    async def close(self) -> None:
        if loop := self._loop:
            await self._on_own_loop(self._close())
            self._loop = None
            loop.call_soon_threadsafe(loop.stop)

    async def read(self, operation: Operation[T]) -> T:
        return await self._on_own_loop(self._perform(operation, writes=False))

    async def write(self, operation: Operation[T]) -> T:
        # Shielded: a commit that is cancelled half way leaves nobody knowing its result.
        return await asyncio.shield(self._on_own_loop(self._perform(operation, writes=True)))

    def _on_own_loop(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        with self._starting:
            if self._loop is None:
                self._loop = _start_loop()
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _open(self) -> None:
        try:
            await self._opened()
        except (ValueError, *_MISCONFIGURED) as error:
            raise ValueError(f"cannot open the PostgreSQL store: {error}") from None
        except _FAILURES as error:
            raise self._unavailable(error) from None

    async def _opened(self) -> "asyncpg.Pool[asyncpg.Record]":
        if self._pool is None or (self._pool.done() and self._pool.exception()):
            self._pool = asyncio.create_task(self._connect())
        return self._pool.result() if self._pool.done() else await asyncio.shield(self._pool)

    async def _connect(self) -> "asyncpg.Pool[asyncpg.Record]":
        pool = await asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=CONNECTIONS,
            timeout=CONNECT_SECONDS,
            reset=_no_reset,
            max_cached_statement_lifetime=PLAN_SECONDS,
            server_settings=self._session,
        )
        try:
            async with pool.acquire() as connection, connection.transaction():
                await migrate(_Transaction(connection))
        except BaseException:
            pool.terminate()
            raise
        self._listener = asyncio.create_task(self._listen_forever())
        return pool

    async def _close(self) -> None:
        pool, self._pool = self._pool, None
        listener, self._listener = self._listener, None
        if listener:
            listener.cancel()
            await asyncio.wait([listener])
        if pool:
            with suppress(ValueError, *_FAILURES):
                await asyncio.wait_for((await pool).close(), CONNECT_SECONDS)

    async def _perform(self, operation: Operation[T], writes: bool) -> T:
        tries = 2  # for a deadlock, or a connection that died in the pool
        while True:
            committing = False
            try:
                async with asyncio.timeout(OPERATION_SECONDS), (await self._opened()).acquire() as connection:
                    try:
                        tx = _Transaction(connection)
                        if not writes:
                            return await operation(tx)
                        async with connection.transaction():
                            result = await operation(tx)
                            await tx.send_notices()
                            committing = True
                        return result
                    except asyncio.CancelledError:
                        # Otherwise its release waits on a server that may never answer.
                        connection.terminate()
                        raise
            except _FAILURES as error:
                tries -= 1
                if committing or not tries or isinstance(error, TimeoutError):
                    raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        if time.monotonic() - self._last_complaint > 5:
            self._last_complaint = time.monotonic()
            log.error("PostgreSQL: %s: %s", type(error).__name__, error)
        return StoreUnavailable()

    async def _listen_forever(self) -> None:
        while True:
            with suppress(*_FAILURES):
                connection = await asyncpg.connect(self._url, timeout=CONNECT_SECONDS)
                try:
                    await connection.add_listener(CHANNEL, lambda *notice: self._wake([notice[-1]]))
                    self._wake(list(self._watches))  # for what was missed
                    while True:
                        await asyncio.sleep(1)
                        await connection.execute("SELECT 1", timeout=OPERATION_SECONDS)
                finally:
                    connection.terminate()
            await asyncio.sleep(0.25)


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = type(asyncio.get_running_loop())()  # uvloop, if that is what the server runs on

    def run() -> None:
        loop.run_forever()
        loop.close()

    threading.Thread(target=run, name="gateway-store", daemon=True).start()
    return loop
