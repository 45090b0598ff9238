"""An operation's view of an SQLite connection."""

import re
import sqlite3
from collections.abc import Sequence
from functools import cache
from typing import Any

from gateway.store.database import Operation, Row, Statement, T


@cache
def _dialect(sql: str) -> str:
    sql = re.sub(r"\{each (\$\d+)\}", r"(SELECT value FROM json_each(\1))", sql)
    sql = sql.replace("{now}", "((julianday('now') - 2440587.5) * 86400.0)")
    sql = sql.replace("{locked}", "").replace("{unless_locked}", "")  # there is one writer at a time
    return sql.replace("{concat}", "group_concat").replace("{size}", "length").replace("$", "?")


class SQLiteTransaction:
    """Its methods never suspend, so a thread with no event loop can run an operation."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.topics: set[str] = set()

    async def rows(self, sql: str, *args: Any) -> Sequence[Row]:
        return self.connection.execute(_dialect(sql), args).fetchall()

    async def run(self, sql: str, *args: Any) -> None:
        self.connection.execute(_dialect(sql), args)

    async def many(self, sql: str, rows: Sequence[Row]) -> None:
        self.connection.executemany(_dialect(sql), rows)

    async def run_all(self, statements: Sequence[Statement]) -> None:
        for sql, args in statements:
            await self.run(sql, *args)

    def notify(self, topic: str) -> None:
        self.topics.add(topic)

    async def lock(self, name: str, shared: bool = False) -> None:
        pass  # there is one writer at a time

    async def exclusive(self) -> None:
        pass  # BEGIN IMMEDIATE already is

    def perform(self, operation: Operation[T]) -> T:
        try:
            operation(self).send(None)
        except StopIteration as done:
            result: T = done.value
            return result
        raise RuntimeError("a store operation awaited something other than its transaction")
