"""What a browser's chat needs of its conversation: its end, a way back, and its stopped answers."""

from gateway.core.errors import GatewayError
from gateway.core.history import is_user_message, lasting
from gateway.core.ids import response_of
from gateway.core.items import Item, ToolRun
from gateway.store import chunks, conversations, turn_queue
from gateway.store.conversations import END
from gateway.store.database import Transaction, storable, to_json
from gateway.store.records import Record

PAGE_ITEMS = 32


async def length(tx: Transaction, tenant: str, id: str) -> int | None:
    rows = await tx.rows("SELECT length FROM gw_conversations WHERE tenant = $1 AND id = $2", tenant, id)
    return int(rows[0][0]) if rows else None


async def check_length(tx: Transaction, tenant: str, id: str, expected: int) -> None:
    """A turn that has ended since the chat was read may have been given the same input."""
    if await length(tx, tenant, id) != expected:
        message = "Another turn has just ended on this conversation. Send the request again."
        raise GatewayError(message, code="conversation_locked")


async def positions(tx: Transaction, tenant: str, id: str, item_ids: list[str]) -> dict[str, int]:
    """Of those items that it has."""
    rows = await tx.rows(
        "SELECT id, position FROM gw_conversation_items WHERE tenant = $1 AND conversation_id = $2"
        " AND id IN {each $3}",
        *(tenant, id, to_json(list(filter(storable, item_ids)))),
    )
    return {row[0]: row[1] for row in rows}


async def from_last_user_message(tx: Transaction, tenant: str, id: str, before: int) -> list[Item]:
    items: list[Item] = []
    while page := await conversations.between(tx, tenant, id, -1, before, PAGE_ITEMS, ascending=False):
        for before, item in page:  # noqa: B007
            items.append(item)
            if is_user_message(item):
                return items[::-1]
    return items[::-1]


async def rewind(tx: Transaction, tenant: str, id: str, item_id: str) -> bool:
    """Remove an item, all after it, and what their turns did to the state.

    Returns False, and removes nothing, if one of those turns ran a tool or has a response chained to it.
    """
    await conversations.lock(tx, tenant, id)
    await turn_queue.join(tx, tenant, id, steering=False)  # it raises while a turn is running
    if (start := (await positions(tx, tenant, id, [item_id])).get(item_id)) is None:
        return True
    after = start
    while page := await conversations.between(tx, tenant, id, after, END, PAGE_ITEMS, ascending=True):
        if any(type(item) is ToolRun for _, item in page):
            return False
        after = page[-1][0]
    owners = [row[1] for row in await tx.rows(chunks.ITEM_OWNERS, tenant, to_json([item_id]))]
    rows = await tx.rows(
        "SELECT id FROM gw_responses WHERE tenant = $1 AND conversation_id = $2"
        " AND (conversation_position >= $3 OR id IN {each $4})",
        *(tenant, id, start, to_json([*owners, response_of(item_id)])),
    )
    turns = to_json([row[0] for row in rows])
    if await tx.rows(
        "SELECT 1 FROM gw_responses WHERE tenant = $1 AND previous_id IN {each $2}", tenant, turns
    ):
        return False
    await tx.run(
        "DELETE FROM gw_states WHERE tenant = $1 AND owner = $2"
        " AND (position >= $3 OR response_id IN {each $4})",
        *(tenant, id, start, turns),
    )
    await tx.run(
        "DELETE FROM gw_conversation_items WHERE tenant = $1 AND conversation_id = $2 AND position >= $3",
        *(tenant, id, start),
    )
    return True


async def keep_stopped_turn(tx: Transaction, record: Record) -> None:
    """Add a cancelled turn to its conversation, unless that has it or has gone on."""
    tenant, id = record.tenant, record.conversation_id or ""
    now = await conversations.lock(tx, tenant, id)
    is_idle = not await tx.rows("SELECT 1 FROM gw_runs WHERE tenant = $1 AND lane = $2", tenant, id)
    if now is not None and now == record.conversation_position and is_idle:
        await conversations.append(tx, tenant, id, now, record.input + lasting(record.output))
