"""A PostgreSQL cluster on the load's core, and what it has spent."""

import os
from contextlib import suppress
from pathlib import Path

import asyncpg

from tests.support import Postgres

_COUNTERS = (
    "SELECT txid_snapshot_xmax(txid_current_snapshot()), (pg_current_wal_insert_lsn() - '0/0')::bigint"
)
_TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"


class Cluster(Postgres):
    def __enter__(self):
        self._pid = int((self._folder / "data/postmaster.pid").read_text().split()[0])
        return self

    def __exit__(self, *error):
        self.remove()

    def cpu_seconds(self):
        """Of all its processes, also those that have ended."""
        children = Path(f"/proc/{self._pid}/task/{self._pid}/children").read_text().split()
        ended = Path(f"/proc/{self._pid}/stat").read_text().split()[15:17]
        seconds = sum(map(int, ended)) / os.sysconf("SC_CLK_TCK")
        for pid in [self._pid, *children]:
            with suppress(OSError):
                seconds += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
        return seconds


async def commits_and_wal_bytes(url):
    """Of the whole cluster, so far."""
    return await _row(url, _COUNTERS)


async def table_bytes(url):
    """Of all tables and indexes of this database."""
    return (await _row(url, _TABLE_BYTES))[0]


async def vacuum(url):
    """Leaves only the rows that are alive."""
    await _row(url, "VACUUM FULL")


async def _row(url, sql):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchrow(sql)
    finally:
        await connection.close()
