"""Rows of many runs that share one commit, each under its own lease."""

import asyncio
from collections.abc import Callable, Sequence

from gateway.store.database import Database, Row, to_json
from gateway.store.lease import Lease, LeaseLost

# It locks the run of the owner $1, and adds no row if that has none. SQLite's grammar needs the last WHERE.
_IF_HELD = """
    WITH run AS (SELECT tenant, response_id, is_watched FROM gw_runs WHERE owner = $1 {{locked}})
    {insert} FROM run WHERE TRUE ON CONFLICT DO NOTHING
"""
_IS_WATCHED = "(SELECT is_watched FROM run)"


class GroupWriter:
    """What arrives during one commit goes into the next.

    `insert` is an INSERT up to its SELECT's values, which may name the run's `tenant` and `response_id`.
    `topic_of` gives the topic of a watched run's notice, from its id. `pause_after` gives the seconds between
    a commit of these rows and the next.
    """

    def __init__(
        self,
        database: Database,
        insert: str,
        topic_of: Callable[[str], str] | None = None,
        pause_after: Callable[[Sequence[Row]], float] = lambda rows: 0,
    ) -> None:
        self._database = database
        self._insert = _IF_HELD.format(insert=insert)
        self._topic_of = topic_of
        self._pause_after = pause_after
        self._ready: list[asyncio.Future[None]] = []
        self._waiting: list[tuple[Lease, Row, asyncio.Future[None]]] = []
        self._committer: asyncio.Task[None] | None = None

    async def ready(self) -> None:
        """Returns when a row that is written at once goes into a commit at once."""
        if self._committer is None or self._committer.done():
            return await asyncio.sleep(0)
        self._ready.append(ready := asyncio.get_running_loop().create_future())
        await ready

    def write(self, lease: Lease, *values: object) -> asyncio.Future[None]:
        """The values are the parameters from $2 on. Raises LeaseLost. It is safe to repeat."""
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append((lease, (lease.owner, *values), committed))
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_groups())
        return committed

    async def _commit_groups(self) -> None:
        while self._waiting:
            # In the order in which all writers lock runs.
            group, self._waiting = sorted(self._waiting, key=lambda entry: entry[0].owner), []
            rows = [row for _, row, _ in group]
            failure: Exception | None = None
            held: set[str] = set()
            try:
                held = await self._write([lease for lease, _, _ in group], rows)
            except Exception as error:
                failure = error
            for lease, _, committed in group:
                if committed.done():
                    continue
                if lease.owner in held:
                    committed.set_result(None)
                else:
                    committed.set_exception(failure or LeaseLost())
            await asyncio.sleep(self._pause_after(rows))
            while self._ready:
                for ready in self._ready:
                    if not ready.done():
                        ready.set_result(None)
                self._ready = []
                await asyncio.sleep(0)

    async def _write(self, leases: Sequence[Lease], rows: Sequence[Row]) -> set[str]:
        """Returns the owners whose rows are stored."""
        owners = [lease.owner for lease in leases]
        topics = [self._topic_of(lease.id) for lease in leases] if self._topic_of else []
        if await self._database.insert_each(self._insert, rows, topics, _IS_WATCHED) == len(rows):
            return set(owners)
        # A row was there already, or its lease is lost. Whoever owns a run now also owned it a moment ago.
        sql = "SELECT owner FROM gw_runs WHERE owner IN {each $1}"
        return {owner for (owner,) in await self._database.rows(sql, to_json(owners))}
