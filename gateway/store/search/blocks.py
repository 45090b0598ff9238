"""Changes to the index. Each drops its block's postings, and a block without them is always read.

Locks are taken in this order: response, block. A response that another holds is left for a later try, since
waiting for it could deadlock with a commit that several runs share.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gateway.core.outcome import RUNNING
from gateway.store.database import Database, Priority, Transaction, to_json
from gateway.store.search import postings
from gateway.store.search.tables import BLOCK_ENTRIES

_BLOCK = "tenant = $1 AND number = $2"
_DROP_POSTINGS = "DELETE FROM gw_search_postings WHERE tenant = $1 AND block = $2"
_GROW = """
    INSERT INTO gw_search_blocks AS b (tenant, number, oldest, newest, added, removed, has_postings)
    VALUES ($1, $2, $3, $4, $5, 0, FALSE) ON CONFLICT (tenant, number) DO UPDATE SET
        oldest = CASE WHEN $3 < b.oldest THEN $3 ELSE b.oldest END,
        newest = CASE WHEN $4 > b.newest THEN $4 ELSE b.newest END,
        added = b.added + $5, has_postings = FALSE
    RETURNING added, removed
"""
_WANTED = """
    SELECT id, created_at, status FROM gw_responses r WHERE tenant = $1 AND id IN {each $2}
    AND status != coalesce(
        (SELECT e.status FROM gw_search_entries e WHERE e.response_id = r.id AND e.tenant = $1), ''
    ) {unless_locked}
"""


class Entry(NamedTuple):
    response_id: str
    created_at: float
    status: str
    summary: str
    terms: str


async def add(tx: Transaction, tenant: str, entries: Sequence[Entry]) -> tuple[int, int] | None:
    """Returns the number of the block and its count of changes, if it is now full.

    Passes over the entries whose response has been deleted, has ended, or has been indexed since it was read.
    """
    rows = await tx.rows(_WANTED, tenant, to_json([entry.response_id for entry in entries]))
    wanted = {(id, created_at, status in RUNNING) for id, created_at, status in rows}
    entries = [each for each in entries if (*each[:2], each.status in RUNNING) in wanted]
    if not entries:
        return None
    await erase(tx, tenant, [entry.response_id for entry in entries])
    number, times = await _block_for(tx, tenant, len(entries)), [entry.created_at for entry in entries]
    [(added, removed)] = await tx.rows(_GROW, tenant, number, min(times), max(times), len(entries))
    await tx.run(_DROP_POSTINGS, tenant, number)
    await tx.many(
        "INSERT INTO gw_search_entries (tenant, block, response_id, created_at, status, summary, terms)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7)",
        [(tenant, number, *entry) for entry in entries],
    )
    return (number, added + removed) if added >= BLOCK_ENTRIES else None


async def _block_for(tx: Transaction, tenant: str, count: int) -> int:
    """The highest block takes entries until it is full. A whole batch, often old, gets a new lowest."""
    is_whole = count >= BLOCK_ENTRIES
    order = "ASC" if is_whole else "DESC"
    sql = f"SELECT number, added FROM gw_search_blocks WHERE tenant = $1 ORDER BY number {order} LIMIT 1"
    [(number, added)] = await tx.rows(sql, tenant) or [(0, 0)]
    return int(number - 1 if is_whole else number + (added >= BLOCK_ENTRIES))


async def erase(tx: Transaction, tenant: str, ids: list[str]) -> None:
    """Leaves nothing of these responses' text, in entries or in postings."""
    sql = "DELETE FROM gw_search_entries WHERE tenant = $1 AND response_id IN {each $2} RETURNING block"
    counts = Counter(block for (block,) in await tx.rows(sql, tenant, to_json(ids)))
    for number, count in sorted(counts.items()):
        sql = f"UPDATE gw_search_blocks SET removed = removed + $3, has_postings = FALSE WHERE {_BLOCK}"
        await tx.run(sql, tenant, number, count)
        await tx.run(_DROP_POSTINGS, tenant, number)
        await tx.run(f"DELETE FROM gw_search_blocks WHERE {_BLOCK} AND removed = added", tenant, number)


async def build_postings(database: Database, tenant: str, number: int, changes: int) -> None:
    """`changes` is the block's count of them, read before this call. If it has grown, nothing is stored."""
    sql = "SELECT {concat}(terms, '|') FROM gw_search_entries WHERE tenant = $1 AND block = $2"
    [(terms,)] = await database.rows(sql, tenant, number)
    parts = postings.build(map(str.split, (terms or "").split("|")))

    async def write(tx: Transaction) -> None:
        if await tx.rows(
            f"UPDATE gw_search_blocks SET has_postings = TRUE WHERE {_BLOCK}"
            " AND added + removed = $3 AND NOT has_postings RETURNING 1",
            *(tenant, number, changes),
        ):
            await tx.many(
                "INSERT INTO gw_search_postings (tenant, block, part, postings) VALUES ($1, $2, $3, $4)",
                [(tenant, number, *part) for part in enumerate(parts)],
            )

    await database.write(write, Priority.BACKGROUND)
