"""What a browser's chat needs of its conversation: its end, a way back, and its stopped answers."""

from functools import partial

from msgspec.structs import replace

from gateway.core.errors import CONVERSATION_LOCKED, GatewayError, is_retried
from gateway.core.history import is_user_message, lasting
from gateway.core.ids import new_id, response_of
from gateway.core.items import Item, ToolRun
from gateway.store import chunks, conversations, turn_queue
from gateway.store.conversations import END
from gateway.store.database import Operation, Transaction, storable, to_json
from gateway.store.records import Failure, Record, decode_result

PAGE_ITEMS = 32

_OF_CHAT = "WHERE tenant = $1 AND conversation_id = $2"
_TURNS = f"FROM gw_responses {_OF_CHAT}"


async def length(tx: Transaction, tenant: str, id: str) -> int | None:
    rows = await tx.rows("SELECT length FROM gw_conversations WHERE tenant = $1 AND id = $2", tenant, id)
    return int(rows[0][0]) if rows else None


async def check_unchanged(tx: Transaction, tenant: str, id: str, old_length: int, turns: list[str]) -> None:
    """A turn that has begun since the chat was read may have been given the same input.

    `turns` are those that were running then, and the one that is being stored.
    """
    running = set(await turn_queue.turns_in(tx, tenant, id))
    if await length(tx, tenant, id) != old_length or not running.issubset(turns):
        message = "Another turn has just begun on this conversation. Send the request again."
        raise GatewayError(message, code=CONVERSATION_LOCKED)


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
    while before and (
        page := await conversations.between(tx, tenant, id, -1, before, PAGE_ITEMS, ascending=False)
    ):
        for before, item in page:  # noqa: B007
            items.append(item)
            if is_user_message(item):
                return items[::-1]
    return items[::-1]


async def plan_edit(tx: Transaction, tenant: str, id: str, item_id: str) -> Operation[None]:
    """The write that makes room for a new message with this stored message's id.

    It removes the message, all after it, and what their turns did to the state. If one of those turns ran a
    tool or a step, or has a response chained to it, the message only gets another id.
    """
    start = (await positions(tx, tenant, id, [item_id])).get(item_id, END)
    owners = [row[1] for row in await tx.rows(chunks.ITEM_OWNERS, tenant, to_json([item_id]))]
    [(own_turn,)] = await tx.rows(
        f"SELECT max(conversation_position) {_TURNS} AND conversation_position <= $3 AND id IN {{each $4}}",
        *(tenant, id, start, to_json([*owners, response_of(item_id)])),
    )
    first_turn = start if own_turn is None else own_turn
    if await _can_be_undone(tx, tenant, id, start, first_turn):
        return partial(_rewind, tenant=tenant, id=id, start=start, first_turn=first_turn)
    return partial(_give_new_id, tenant=tenant, id=id, position=start)


async def failed_messages(
    tx: Transaction, tenant: str, id: str, position: int, item_ids: list[str]
) -> dict[str, Failure | None]:
    """Those of these that were the input of a turn at this position which failed, with its failure."""
    sql = (
        f"SELECT id, result {_TURNS} AND conversation_position = $3 AND status = 'failed' ORDER BY created_at"
    )
    failures = {
        turn: decode_result(result).failure for turn, result in await tx.rows(sql, tenant, id, position)
    }
    owners = await tx.rows(chunks.ITEM_OWNERS, tenant, to_json(item_ids)) if failures else ()
    # A message is in the input of each later turn too, and its own is the first.
    order = {turn: number for number, turn in enumerate(failures)}
    latest_first = sorted((row for row in owners if row[1] in order), key=lambda row: -order[row[1]])
    return {item_id: failures[turn] for item_id, turn in latest_first}


def is_refusal(error: GatewayError | Failure | None) -> bool:
    """Whether the same input would fail again."""
    if error is None or error.code == CONVERSATION_LOCKED:
        return False
    return not is_retried(error.status)


async def keep_stopped_turn(tx: Transaction, record: Record) -> None:
    """Add a cancelled turn to its conversation, unless that has it or has gone on."""
    tenant, id = record.tenant, record.conversation_id or ""
    now = await conversations.lock(tx, tenant, id)
    is_idle = not await turn_queue.turns_in(tx, tenant, id)
    if now is not None and now == record.conversation_position and is_idle:
        await conversations.append(tx, tenant, id, now, record.input + lasting(record.output))


async def _can_be_undone(tx: Transaction, tenant: str, id: str, start: int, first_turn: int) -> bool:
    while page := await conversations.between(tx, tenant, id, start, END, PAGE_ITEMS, ascending=True):
        if any(type(item) is ToolRun for _, item in page):
            return False
        start = page[-1][0]
    turns = await tx.rows(
        f"SELECT id, result {_TURNS} AND conversation_position >= $3", tenant, id, first_turn
    )
    if any(decode_result(result).has_acted for _, result in turns):
        return False
    sql = "SELECT 1 FROM gw_responses WHERE tenant = $1 AND previous_id IN {each $2}"
    return not await tx.rows(sql, tenant, to_json([turn for turn, _ in turns]))


async def _rewind(tx: Transaction, tenant: str, id: str, start: int, first_turn: int) -> None:
    await tx.run(
        "DELETE FROM gw_states WHERE tenant = $1 AND owner = $2 AND position >= $3", tenant, id, first_turn
    )
    await tx.run(
        f"DELETE FROM gw_conversation_items {_OF_CHAT} AND position >= $3 AND position >= 0",
        tenant,
        id,
        start,
    )


async def _give_new_id(tx: Transaction, tenant: str, id: str, position: int) -> None:
    for _, item in await conversations.between(tx, tenant, id, position - 1, position + 1, 1, ascending=True):
        renamed = replace(item, id=new_id("msg"))
        await tx.run(
            f"UPDATE gw_conversation_items SET id = $4, item = $5 {_OF_CHAT} AND id = $3",
            *(tenant, id, item.id, renamed.id, to_json(renamed)),
        )
