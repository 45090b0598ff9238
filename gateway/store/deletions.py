"""The ids of deleted conversations and items. A browser that still has a chat sends all of it again."""

from gateway.store.database import Transaction, storable, to_json

WHOLE = ""  # in place of an item's id

DELETION_TABLES = """
    CREATE TABLE gw_deletions (
        tenant TEXT NOT NULL,
        conversation_id TEXT NOT NULL,
        item_id TEXT NOT NULL,
        deleted_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (conversation_id, tenant, item_id)
    );
    CREATE INDEX gw_deletions_by_age ON gw_deletions (deleted_at);
"""

_OF_CONVERSATION = "gw_deletions WHERE tenant = $1 AND conversation_id = $2"


async def note(tx: Transaction, tenant: str, conversation_id: str, item_id: str = WHOLE) -> None:
    if item_id == WHOLE:
        await tx.run(f"DELETE FROM {_OF_CONVERSATION}", tenant, conversation_id)
    await tx.run(
        "INSERT INTO gw_deletions (tenant, conversation_id, item_id, deleted_at) VALUES ($1, $2, $3, {now})"
        " ON CONFLICT DO NOTHING",
        *(tenant, conversation_id, item_id),
    )


async def among(tx: Transaction, tenant: str, id: str, item_ids: list[str]) -> set[str]:
    """Those that were deleted from this conversation, and `WHOLE` if one with its id was."""
    sql = f"SELECT item_id FROM {_OF_CONVERSATION} AND item_id IN {{each $3}}"
    return {row[0] for row in await tx.rows(sql, tenant, id, to_json([WHOLE, *filter(storable, item_ids)]))}
