"""Writes of many runs that share one commit, each under its own lease."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from gateway.store.database import Database, Priority, Transaction
from gateway.store.lease import Lease, LeaseLost, still_held

T = TypeVar("T")


class GroupWriter(Generic[T]):
    """What arrives during one commit goes into the next. `pause_after` gives the seconds between the two."""

    def __init__(
        self,
        database: Database,
        insert: Callable[[Transaction, Sequence[tuple[Lease, T]]], Awaitable[None]],
        pause_after: Callable[[Sequence[tuple[Lease, T]]], float] = lambda entries: 0,
    ) -> None:
        self._database = database
        self._insert = insert
        self._pause_after = pause_after
        self._waiting: list[tuple[tuple[Lease, T], asyncio.Future[None]]] = []
        self._committer: asyncio.Task[None] | None = None

    async def write(self, lease: Lease, value: T) -> None:
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append(((lease, value), committed))
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_groups())
        await committed

    async def _commit_groups(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            entries = [entry for entry, _ in group]
            failure: Exception | None = None
            held: set[str] = set()
            try:
                held = await self._database.write(
                    partial(self._write_held, entries=entries), Priority.BACKGROUND
                )
            except Exception as error:
                failure = error
            for (lease, _), committed in group:
                if committed.done():
                    continue
                if lease.owner in held:
                    committed.set_result(None)
                else:
                    committed.set_exception(failure or LeaseLost())
            await asyncio.sleep(self._pause_after(entries))

    async def _write_held(self, tx: Transaction, entries: list[tuple[Lease, T]]) -> set[str]:
        held = await still_held(tx, [lease.owner for lease, _ in entries])
        await self._insert(tx, [entry for entry in entries if entry[0].owner in held])
        return held
