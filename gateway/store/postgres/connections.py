"""Connections to PostgreSQL: how one is made, and who gets the next free one."""

import asyncio
import heapq
from itertools import count
from time import monotonic
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

import asyncpg

from gateway.store.database import Priority

Connection = Any  # asyncpg's class is generic only in its stubs

MAX_CONNECTIONS = 10
CONNECT_SECONDS = 3
IDLE_SECONDS = 30
MAX_STATEMENTS = 500  # prepared on one connection
PLAN_SECONDS = 5  # a prepared statement keeps its plan, and one made for a small table reads all of it

# Parameters of libpq that asyncpg lacks, and would send to the server as settings. Each states a preference
# or finds dead connections, which the driver's own timeouts do.
_CLIENT_PARAMETERS = (
    *("connect_timeout", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "channel_binding", "gssencmode", "fallback_application_name"),
    *("sslcompression", "sslsni", "load_balance_hosts", "client_encoding"),
)


class Connector:
    def __init__(self, url: str, lease_seconds: float) -> None:
        address, _, query = url.partition("?")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        given = {name: unquote(value) for name, _, value in pairs}
        for name in ("channel_binding", "gssencmode"):
            if given.get(name) == "require":
                raise ValueError(f"store: the driver cannot do {name}=require. Use sslmode=verify-full")
        if not given.get("connect_timeout", "0").isdecimal():
            raise ValueError("store: connect_timeout is a whole number of seconds")
        self._timeout = int(given.get("connect_timeout", 0)) or CONNECT_SECONDS
        kept = ["".join(pair) for pair in pairs if pair[0] not in _CLIENT_PARAMETERS]
        # After a switchover the address may lead to a standby for a while.
        defaults = {"application_name": "gateway", "target_session_attrs": "read-write"}
        kept += [f"{name}={value}" for name, value in defaults.items() if name not in given]
        self._url = f"{address}?{'&'.join(kept)}"
        self._idle_in_transaction_ms = int(max(lease_seconds / 3, 1) * 1000)

    async def connect(self) -> Connection:
        connection = await asyncpg.connect(
            self._url,
            timeout=self._timeout,
            statement_cache_size=MAX_STATEMENTS,
            max_cached_statement_lifetime=0,
        )
        try:
            # A replica that is paused in mid-transaction must not hold its locks past its lease. This is a
            # statement, since PgBouncer refuses it as a startup parameter.
            await connection.execute(
                f"SET idle_in_transaction_session_timeout = {self._idle_in_transaction_ms}",
                timeout=self._timeout,
            )
        except BaseException:
            connection.terminate()
            raise
        return connection


class ConnectionPool:
    """Unlike asyncpg's, it serves waiters by priority, and makes do when the server has no more to give."""

    def __init__(self, connector: Connector) -> None:
        self.max_size = MAX_CONNECTIONS
        self._connector = connector
        self._refused_at_size: int | None = None
        self._idle: list[tuple[Connection, float]] = []
        self._planned_at: WeakKeyDictionary[Connection, float] = WeakKeyDictionary()
        self._in_use = 0
        self._waiters: list[tuple[Priority, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    async def acquire(self, priority: Priority) -> Connection:
        while True:
            await self._wait_for_room(priority)
            try:
                return self._idle.pop()[0] if self._idle else await self._connector.connect()
            except asyncpg.TooManyConnectionsError:
                self._refused_at_size = max(1, self._in_use - 1 + len(self._idle))
                is_alone = self._in_use == 1 and not self._idle
                self._leave()
                if is_alone:
                    raise
            except BaseException:
                self._leave()
                raise

    async def renew_plans(self, connection: Connection) -> None:
        """If they are old. That costs far less than preparing each statement anew."""
        if self._planned_at.setdefault(connection, now := monotonic()) < now - PLAN_SECONDS:
            self._planned_at[connection] = now
            await connection.execute("DISCARD PLANS")

    def release(self, connection: Connection) -> None:
        if not connection.is_closed():
            self._idle.append((connection, monotonic()))
        self._leave()

    def close_idle(self, idle_for: float = 0) -> None:
        while self._idle and self._idle[0][1] <= monotonic() - idle_for:
            self._idle.pop(0)[0].terminate()

    def tidy(self) -> None:
        """Give back what has not been needed for a while, and let the pool try to grow again."""
        self.close_idle(IDLE_SECONDS)
        self._refused_at_size = None

    async def _wait_for_room(self, priority: Priority) -> None:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, next(self._arrivals), turn))
        self._admit_waiters()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._leave()
            raise

    def _leave(self) -> None:
        self._in_use -= 1
        self._admit_waiters()

    def _admit_waiters(self) -> None:
        while self._waiters and self._in_use < (self._refused_at_size or self.max_size):
            *_, turn = heapq.heappop(self._waiters)
            if not turn.cancelled():
                self._in_use += 1
                turn.set_result(None)
