"""A chain or a conversation as a list of responses, for the inspector.

A chain may start in a conversation, and its thread then goes on back through that conversation's turns.
"""

from gateway.core.items import Item
from gateway.store import conversations
from gateway.store.database import Database, to_json
from gateway.store.search.tables import CAN_BE_OPENED

MAX_ITEMS = 1000

_LATEST = f"""
    WITH RECURSIVE later (depth, id) AS (
        SELECT 0, CAST($2 AS TEXT)
        UNION ALL
        SELECT depth + 1, (
            SELECT r.id FROM gw_responses r WHERE r.tenant = $1 AND r.previous_id = later.id
            AND {CAN_BE_OPENED} ORDER BY r.created_at DESC LIMIT 1
        ) FROM later WHERE later.id IS NOT NULL
    )
    SELECT id FROM later WHERE id IS NOT NULL ORDER BY depth DESC LIMIT 1
"""
_CHAIN = """
    WITH RECURSIVE chain (depth, id, previous_id, conversation_id, created_at) AS (
        SELECT 1, id, previous_id, conversation_id, created_at FROM gw_responses WHERE tenant = $1 AND id = $2
        UNION ALL
        SELECT depth + 1, r.id, r.previous_id, r.conversation_id, r.created_at
        FROM chain JOIN gw_responses r ON r.tenant = $1 AND r.id = chain.previous_id AND depth < $3
    )
    SELECT id, conversation_id, created_at FROM chain ORDER BY depth
"""
_IN_CONVERSATION = f"""
    SELECT id FROM gw_responses r WHERE tenant = $1 AND conversation_id = $2 AND created_at < $3
    AND {CAN_BE_OPENED} ORDER BY created_at DESC LIMIT $4
"""


class Threads:
    def __init__(self, database: Database, tenant: str) -> None:
        self._database = database
        self._tenant = tenant

    async def latest_after(self, id: str) -> str:
        """The end of this response's chain. At a fork, the newer branch counts."""
        [(latest,)] = await self._database.rows(_LATEST, self._tenant, id)
        return str(latest)

    async def up_to(self, id: str, limit: int) -> list[str]:
        """This response and those before it, newest first."""
        rows = await self._database.rows(_CHAIN, self._tenant, id, limit)
        ids = [row[0] for row in rows]
        if rows and (conversation := rows[-1][1]):
            ids += await self.in_conversation(conversation, limit - len(ids), before=rows[-1][2])
        return ids

    async def in_conversation(self, id: str, limit: int, before: float = float("inf")) -> list[str]:
        """Newest first."""
        return [id for (id,) in await self._database.rows(_IN_CONVERSATION, self._tenant, id, before, limit)]

    async def conversation_items(self, id: str, start: int, end: int) -> list[tuple[int, Item]]:
        """The last of those from one position to below another, in order, each with its own."""
        placed = await self._database.read(
            lambda tx: conversations.between(tx, self._tenant, id, start - 1, end, MAX_ITEMS, False)
        )
        return placed[::-1]

    async def paused(self, ids: list[str]) -> set[str]:
        """Those of these responses whose questions can be answered now."""
        rows = await self._database.rows(
            "SELECT response_id FROM gw_pauses WHERE tenant = $1 AND response_id IN {each $2}"
            " AND answered_by IS NULL AND expires_at > {now}",
            *(self._tenant, to_json(ids)),
        )
        return {id for (id,) in rows}
