"""The event log of background streams. All of a replica's runs share each commit.

Most runs are followed only in their owner's process, from memory. So a commit need send a notice only once
somebody has asked for the run's notices.
"""

from collections.abc import Sequence
from typing import Literal

from gateway.core.outcome import RUNNING
from gateway.store.database import Database, Priority, Row, Statement
from gateway.store.groups import GroupWriter
from gateway.store.lease import RUN, Lease
from gateway.store.live_log import LiveLog
from gateway.store.log_entries import Frames

LogState = Literal["more", "running", "ended"]

PAUSE_SECONDS = 0.008  # between commits: it bounds their rate, and adds to a follower's delay
BULK_BYTES = 16_384  # a run that brings this much at once is waiting for the log, which then does not pause
PAGE_ROWS = 32
PAGE_FRAMES = 1000  # a read ends with the row that passes this many

_INSERT = "INSERT INTO gw_events (tenant, response_id, first_number, last_number, frames)"


def progress_topic(id: str) -> str:
    return f"progress {id}"


def insertion(lease: Lease, frames: Frames) -> list[Statement]:
    """The lease must be locked."""
    row = (lease.tenant, lease.id, frames.first, frames.end - 1, frames.data)
    return [(f"{_INSERT} VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING", row)] if frames.data else []


class EventLog:
    def __init__(self, database: Database) -> None:
        self.live: dict[tuple[str, str], LiveLog] = {}  # of this process's runs, by tenant and id
        self._database = database
        insert = f"{_INSERT} SELECT tenant, response_id, $2, $3, $4"
        self._groups = GroupWriter(database, insert, progress_topic, _pause_after)

    async def ready(self) -> None:
        """Wait until the next commit can start. What a run emits meanwhile can still go into it."""
        await self._groups.ready()

    async def append(self, lease: Lease, frames: Frames) -> None:
        if frames.data:
            await self._groups.write(lease, frames.first, frames.end - 1, frames.data)

    async def ask_for_notices(self, tenant: str, id: str) -> None:
        """Every commit of this run that a read does not see from now on sends one, under any owner."""
        sql = f"UPDATE gw_runs SET is_watched = TRUE WHERE {RUN} AND NOT is_watched"
        await self._database.write(lambda tx: tx.run(sql, tenant, id), Priority.BACKGROUND)

    async def read(self, tenant: str, id: str, start: int) -> tuple[Frames, LogState]:
        """Some frames from number `start` on, and what lies beyond them."""
        # One statement, so a final status comes with the whole log.
        rows = await self._database.rows_together(
            "SELECT r.status, e.first_number, e.last_number, e.frames FROM gw_responses r LEFT JOIN ("
            " SELECT first_number, last_number, frames FROM gw_events"
            " WHERE tenant = $1 AND response_id = $2 AND last_number >= $3"
            f" AND first_number - {PAGE_FRAMES} < $3 ORDER BY last_number LIMIT {PAGE_ROWS}"
            ") e ON TRUE WHERE r.tenant = $1 AND r.id = $2 ORDER BY e.first_number",
            *(tenant, id, start),
        )
        status, first, *_ = rows[0] if rows else (None, None)
        frames = Frames(start, b"")
        if first is not None:
            data = b"".join(row[3] for row in rows).split(b"\n\n", start - first)[-1]
            frames = Frames(start, data, rows[-1][2] + 1)
        if len(rows) == PAGE_ROWS or frames.end - start >= PAGE_FRAMES:
            return frames, "more"
        return frames, "running" if status in RUNNING else "ended"


def _pause_after(rows: Sequence[Row]) -> float:
    return 0 if any(len(data) >= BULK_BYTES for *_, data in rows) else PAUSE_SECONDS
