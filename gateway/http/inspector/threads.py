"""A whole chain or conversation: its turns, what it waits for, and its state.

A thread's id is that of a conversation, or of the response that the thread is to end with.
"""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError, not_found
from gateway.core.items import Item, Message, ToolCall
from gateway.core.outcome import RUNNING
from gateway.core.questions import (
    pause_of,
    question_id_of,
    replied_id,
)
from gateway.http.exchange import Exchange
from gateway.http.inspector.responses import shown, wire_items
from gateway.http.inspector.viewer import is_end_user, is_operator
from gateway.http.paging import query_of
from gateway.models import responses as wire
from gateway.protocols.responses.request import response_template
from gateway.runtime.stored import StoredResponse
from gateway.store.conversations import END
from gateway.store.records import Record
from gateway.store.search.entries import own_input
from gateway.store.threads import Threads

PAGE_TURNS = 20

_NOT_SETTINGS = ("model", "background", "conversation", "previous_response_id")
_SETTINGS = [name for name in wire.CreateResponse.__struct_fields__ if name not in _NOT_SETTINGS]
_DEFAULTS = msgspec.to_builtins(response_template(wire.CreateResponse(), "", "", 0))


class _Turn(Struct):
    record: Record  # with only its own input
    shown: dict[str, Any]


async def get(exchange: Exchange) -> None:
    """Its last turns, or with `before` the turns before that one."""
    id, threads = exchange.path["id"], Threads(exchange.runtime.store.database, exchange.tenant)
    edge = last = await _last_response(exchange)
    if before := query_of(exchange, "before").get("before"):
        edge = await StoredResponse(exchange.runtime, exchange.tenant, before).get()
        ids = (await threads.up_to(before, PAGE_TURNS + 2))[1:]
    else:
        ids = await (threads.up_to if last else threads.in_conversation)(id, PAGE_TURNS + 1)
    has_earlier = len(ids) > PAGE_TURNS
    turns = await _read_turns(
        exchange, ids[:PAGE_TURNS], first_id=None if has_earlier or not ids else ids[-1]
    )
    records = [turn.record for turn in turns]
    added = await _added_items(threads, id, records, edge, has_earlier)
    followed = [record for record in records if _is_followed(record)]
    is_running = bool(records) and records[-1].status in RUNNING
    await exchange.json(
        {
            "is_conversation": last is None,
            "has_earlier": has_earlier,
            "turns": [turn.shown | {"added_before": wire_items(added[turn.record.id])} for turn in turns],
            "added_after": wire_items(added[None]),
            # What a next turn would follow in a chain, would answer, and would have to repeat.
            "previous_response_id": followed[-1].id if followed else last and last.previous_id,
            "open": [] if is_running else await _open_items(threads, followed),
            "settings": _settings(records[-1]) if records else {},
            "latest": last and (last.conversation_id or await threads.latest_after(id)),
        }
    )


async def state(exchange: Exchange) -> None:
    if is_end_user(exchange):
        raise GatewayError("An agent's state is not shown to end users.", status=403, code="forbidden")
    states = exchange.runtime.store.states
    read = states.of_chain if await _last_response(exchange) else states.of_conversation
    parts = msgspec.json.decode((await read(exchange.tenant, exchange.path["id"])).json)
    own = parts.pop("state", {})
    # A framework's part holds the agent's prompts and its private messages.
    await exchange.json({"state": own, "frameworks": parts if is_operator(exchange) else {}})


async def _last_response(exchange: Exchange) -> Record | None:
    """None for a conversation. Raises if the thread is neither."""
    id, store = exchange.path["id"], exchange.runtime.store
    try:
        return await StoredResponse(exchange.runtime, exchange.tenant, id).get()
    except GatewayError as error:
        if error.status != 404:
            raise
    try:
        await store.conversations.get(exchange.tenant, id)
    except GatewayError as error:
        raise not_found("Response or conversation", id) if error.status == 404 else error from None
    return None


async def _read_turns(exchange: Exchange, ids: list[str], first_id: str | None) -> list[_Turn]:
    """Oldest first. Only the thread's first turn is shown with the history that its client sent."""
    turns = {}
    async for record in exchange.runtime.store.responses.each_with_input(exchange.tenant, ids):
        own = own_input(record)
        turns[record.id] = _Turn(record, shown(record, record.input if record.id == first_id else own))
        record.input = record.input if record.conversation_id else own
    return [turns[id] for id in reversed(ids) if id in turns]


async def _added_items(
    threads: Threads, thread_id: str, records: list[Record], edge: Record | None, has_earlier: bool
) -> dict[str | None, list[Item]]:
    """A conversation's items that no stored turn holds, by the turn that follows them.

    `edge` is the turn at which the page ends, unless that is the conversation's end.
    """
    added: dict[str | None, list[Item]] = defaultdict(list)
    inside = [record for record in [*records, edge] if record and record.conversation_id]
    if edge and not inside:
        return added
    start = inside[0].conversation_position or 0 if has_earlier and inside else 0
    end = inside[-1].conversation_position or 0 if edge else END
    held = {item.id for record in records for item in (*record.input, *record.output)}
    conversation = inside[0].conversation_id if inside else None
    for position, item in await threads.conversation_items(conversation or thread_id, start, end):
        if item.id not in held:
            later = (r.id for r in records if (r.conversation_position or 0) > position)
            added[next(later, None)].append(item)
    return added


def _is_followed(record: Record) -> bool:
    """Whether the next turn comes after it. Else that turn takes its place."""
    if record.expires_at is not None:
        return False
    was_stopped = record.status == "cancelled" and not record.conversation_id
    return record.outcome.is_remembered or (was_stopped and not any(map(replied_id, record.input)))


async def _open_items(threads: Threads, records: list[Record]) -> list[dict[str, Any]]:
    """The questions, approval requests and function calls that a next turn can answer."""
    waiting: dict[str, tuple[str, Item]] = {}
    for record in records:
        if any(isinstance(item, Message) for item in record.input):
            waiting.clear()
        for item in record.input:
            waiting.pop(replied_id(item) or "", None)
        for item in record.output:
            waiting.pop(replied_id(item) or "", None)
            if id := _asked_id(item):
                waiting[id] = (record.id, item)
    paused = await threads.paused([record.id for record in records])
    return [
        {"response_id": response_id, "is_question": bool(pause_of(id)), "item": wire_items([item])[0]}
        for id, (response_id, item) in waiting.items()
        if response_id in paused or not pause_of(id)
    ]


def _asked_id(item: Item) -> str | None:
    if type(item) is ToolCall and (item.status != "completed" or item.kind == "search"):
        return None
    return question_id_of(item)


def _settings(record: Record) -> dict[str, Any]:
    """The request's fields that its response repeats, where they are not the defaults."""
    template = record.response_template
    return {
        name: template[name] for name in _SETTINGS if template.get(name) not in (None, _DEFAULTS.get(name))
    }
