"""An operation on its way from an event loop to a thread, and its result on the way back."""

import asyncio
import logging
import sqlite3
from contextlib import suppress
from typing import Any

from gateway.store.database import Operation, StoreUnavailable
from gateway.store.sqlite.transaction import SQLiteTransaction

log = logging.getLogger("gateway.store")


class Job:
    __slots__ = ("erases", "error", "future", "operation", "result")

    def __init__(self, operation: Operation[Any], erases: bool = False) -> None:
        self.operation = operation
        self.erases = erases
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.result: Any = None
        self.error: Exception | None = None

    def perform(self, tx: SQLiteTransaction) -> None:
        try:
            self.result = tx.perform(self.operation)
        except Exception as error:
            self.error = error

    def report(self) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self.future.get_loop().call_soon_threadsafe(self._settle)

    def _settle(self) -> None:
        if self.future.done():
            return
        if self.error is None:
            self.future.set_result(self.result)
        elif isinstance(self.error, sqlite3.DatabaseError):
            log.error("SQLite: %s", self.error)
            self.future.set_exception(StoreUnavailable())
        else:
            self.future.set_exception(self.error)
