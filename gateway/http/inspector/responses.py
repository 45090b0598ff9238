"""Searching stored responses, and reading one with its timeline."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from msgspec.structs import asdict

from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.core.outcome import Status
from gateway.http.exchange import Exchange
from gateway.http.inspector.viewer import HIDDEN_MODEL, is_end_user, is_hidden, is_operator
from gateway.http.paging import query_of
from gateway.protocols.responses.encoder import response
from gateway.protocols.responses.items import is_representable, item_to_wire
from gateway.runtime.stored import StoredResponse
from gateway.store.database import storable
from gateway.store.records import Record
from gateway.store.search.search import Place, Query, Search, owner_of
from gateway.store.threads import Threads

PAGE_SIZE = 30
MAX_INPUT_ITEMS = 200  # the last ones of a response
MAX_QUERY_CHARS = 1000


async def search(exchange: Exchange) -> None:
    given, store = query_of(exchange, "q", "model", "status", "since", "before"), exchange.runtime.store
    if (status := given.get("status")) and status not in get_args(Status):
        raise GatewayError(f"'status' must be one of {', '.join(get_args(Status))}.", param="status")
    if len(text := given.get("q", "")) > MAX_QUERY_CHARS:
        raise GatewayError(f"A search has at most {MAX_QUERY_CHARS} characters.", param="q")
    before, _, before_id = given.get("before", "inf").partition("/")
    query = Query(
        text=text,
        model=given.get("model"),
        status=status,
        since=_time(given.get("since", "0"), "since"),
        before=Place(_time(before, "before"), before_id if storable(before_id) else ""),
    )
    if (tenant := await _tenant_for(exchange, text.strip())) != exchange.tenant:
        record = await StoredResponse(exchange.runtime, tenant, text.strip()).get()
        return await exchange.json({"data": [_without_content(record)], "next": None, "is_indexed": True})
    index = Search(store.database, store.responses.each_with_input, store.indexer)
    found = await index.find(exchange.tenant, query, PAGE_SIZE)
    await exchange.json(
        {
            "data": [
                {"id": each.id, "created_at": each.created_at, "status": each.status, **asdict(each.summary)}
                for each in found.responses
            ],
            "next": found.next and f"{found.next.created_at!r}/{found.next.id}",
            "is_indexed": found.is_indexed,
        }
    )


async def get(exchange: Exchange) -> None:
    record = await (await _stored(exchange)).get(with_input=True)
    if record.tenant != exchange.tenant:
        return await exchange.json(_without_content(record))
    threads = Threads(exchange.runtime.store.database, exchange.tenant)
    await exchange.json(
        {
            **shown(record, record.input),
            "first_event_ms": record.result.first_event_ms,
            "verdicts": record.result.verdicts,
            "thread": record.conversation_id or await threads.latest_after(record.id),
        }
    )


async def timeline(exchange: Exchange) -> None:
    record, store = await (await _stored(exchange)).get(), exchange.runtime.store
    attempts = await store.timelines.attempts(record.tenant, record.id)
    if not is_operator(exchange):
        for span in (span for attempt in attempts for span in attempt.spans):
            span.upstream = None
            if is_end_user(exchange):  # an app's users do not learn how its agent works
                span.name = ""
            elif span.kind in ("model", "agent") and is_hidden(exchange, span.name):
                span.name = HIDDEN_MODEL
    asker_id = attempts[0].answers if attempts else None
    asker = await store.responses.get(record.tenant, asker_id) if asker_id else None
    await exchange.json(
        {
            "status": record.status,
            "created_at": record.created_at,
            "ended_at": record.result.ended_at,
            "now": time.time(),
            "asked": asker and {"id": asker.id, "at": asker.result.ended_at},
            "attempts": attempts,
            "exceptions": await store.timelines.exceptions(record.tenant, record.id)
            if is_operator(exchange)
            else [],
        }
    )


def shown(record: Record, input: Sequence[Item]) -> dict[str, Any]:
    """`input` is the end of the record's input that is of interest."""
    return {
        "id": record.id,
        "model": record.response_template.get("model"),
        "status": record.status,
        "created_at": record.created_at,
        "ended_at": record.result.ended_at,
        "replayable": record.replayable,
        "input": wire_items(input[-MAX_INPUT_ITEMS:]),
        "omitted_input": len(record.input) - len(input[-MAX_INPUT_ITEMS:]),
        "response": response(record.response_template, record.outcome),
    }


def wire_items(items: Sequence[Item]) -> list[Any]:
    return [item_to_wire(item) for item in items if is_representable(item)]


def _without_content(record: Record) -> dict[str, Any]:
    """What the operator sees of another tenant's response: how it ran, and not what was said."""
    whole = response(record.response_template, record.outcome)
    return {
        "id": record.id,
        "tenant": record.tenant,
        "model": whole.get("model"),
        "status": record.status,
        "created_at": record.created_at,
        "ended_at": record.result.ended_at,
        "first_event_ms": record.result.first_event_ms,
        "response": {name: whole.get(name) for name in ("usage", "error", "incomplete_details")},
    }


async def _tenant_for(exchange: Exchange, id: str) -> str:
    """The caller's own, unless the operator names another tenant's response."""
    if not is_operator(exchange):
        return exchange.tenant
    return await owner_of(exchange.runtime.store.database, id, exchange.tenant)


async def _stored(exchange: Exchange) -> StoredResponse:
    id = exchange.path["id"]
    return StoredResponse(exchange.runtime, await _tenant_for(exchange, id), id)


def _time(text: str, param: str) -> float:
    with suppress(ValueError):
        if not math.isnan(seconds := float(text)):
            return seconds
    raise GatewayError(f"'{param}' must be a time in seconds since 1970.", param=param)
