"""Deleting files, a few chunks in each commit, so that a large one holds up no other write."""

from functools import partial

from gateway.store.database import Database, Transaction
from gateway.store.files.records import CHUNK_BYTES, THE_FILE

CHUNKS_PER_COMMIT = 4  # SQLite needs as much room again until the commit
BATCH = 100


async def erase(database: Database, tenant: str, id: str, condition: str = "TRUE", *args: float) -> bool:
    """Returns whether the file met the condition, whose parameters start at $3.

    The first commit hides it and makes it due, so the janitor finishes what a crash leaves.
    """
    hide = (
        "UPDATE gw_files SET is_ready = FALSE, expires_at = 0"
        f" WHERE {THE_FILE} AND {condition} RETURNING size"
    )

    async def start(tx: Transaction) -> int | None:
        if not (rows := await tx.rows(hide, tenant, id, *args)):
            return None
        chunks = -(-int(rows[0][0]) // CHUNK_BYTES)
        return await _erase_last_chunks(tx, tenant, id, chunks)

    left = await database.erase(start)
    while left:
        left = await database.erase(partial(_erase_last_chunks, tenant=tenant, id=id, chunks=left))
    return left is not None


async def erase_expired(database: Database) -> None:
    """With the uploads and deletions that a crash has cut short."""
    due = "expires_at < {now}"
    while rows := await database.rows(f"SELECT tenant, id FROM gw_files WHERE {due} LIMIT {BATCH}"):
        for tenant, id in rows:
            await erase(database, tenant, id, due)


async def erase_idle(database: Database, cutoff: float, limit: int = BATCH) -> int:
    """Some of those that were last used before the cutoff, the longest idle first. Returns how many."""
    sql = "SELECT tenant, id FROM gw_files WHERE used_at < $1 AND is_ready ORDER BY used_at LIMIT $2"
    rows = await database.rows(sql, cutoff, limit)
    for tenant, id in rows:
        await erase(database, tenant, id, "used_at < $3", cutoff)
    return len(rows)


async def _erase_last_chunks(tx: Transaction, tenant: str, id: str, chunks: int) -> int:
    """Returns how many are left. With the last, the row goes and the tenant has its room back."""
    left = max(0, chunks - CHUNKS_PER_COMMIT)
    await tx.run(
        "DELETE FROM gw_file_chunks WHERE tenant = $1 AND file_id = $2 AND number >= $3", tenant, id, left
    )
    if not left:
        for (size,) in await tx.rows(f"DELETE FROM gw_files WHERE {THE_FILE} RETURNING size", tenant, id):
            await tx.run("UPDATE gw_file_totals SET size = size - $2 WHERE tenant = $1", tenant, size)
            await tx.run("DELETE FROM gw_file_totals WHERE tenant = $1 AND size = 0", tenant)
    return left
