"""The inspector's files, and the two reads that the Responses protocol has no route for."""

import math
from functools import cache
from importlib.resources import files
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.items import Invocation, Message
from gateway.core.outcome import RUNNING
from gateway.http.exchange import Exchange
from gateway.http.paging import query_of
from gateway.protocols.responses.encoder import response
from gateway.protocols.responses.items import is_representable, item_to_wire
from gateway.runtime.stored import StoredResponse
from gateway.store.records import Record

PAGE_SIZE = 30
PREVIEW_CHARS = 160

_TYPES = {
    "html": b"text/html; charset=utf-8",
    "css": b"text/css; charset=utf-8",
    "js": b"text/javascript; charset=utf-8",
    "svg": b"image/svg+xml",
}
_PAGE_HEADERS = (
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
)
_PRIVATE = (b"cache-control", b"no-store")


async def redirect(exchange: Exchange) -> None:
    # Relative, like each of the page's own URLs, so that it holds under any prefix and behind any proxy.
    exchange.answer_headers.append((b"location", b"ui/"))
    await exchange.send(b"", 307, (b"content-type", b"text/plain"))


async def static(exchange: Exchange) -> None:
    name = exchange.path["file"] or "index.html"
    if name not in _files():
        raise GatewayError("The inspector has no such file.", status=404)
    exchange.answer_headers += _PAGE_HEADERS
    await exchange.send(_files()[name], content_type=(b"content-type", _TYPES[name.rpartition(".")[2]]))


async def list_responses(exchange: Exchange) -> None:
    try:
        before = float(query_of(exchange, "before").get("before", "inf"))
    except ValueError:
        before = math.nan
    if math.isnan(before):
        raise GatewayError("'before' must be the 'next' of an earlier page.", param="before")
    records = await exchange.runtime.store.responses.newest(exchange.tenant, PAGE_SIZE + 1, before)
    page = records[:PAGE_SIZE]
    exchange.answer_headers.append(_PRIVATE)
    await exchange.json(
        {
            # As in the API, a running foreground response belongs to its request alone.
            "data": [_summary(r) for r in page if r.background or r.status not in RUNNING],
            "next": page[-1].created_at if len(records) > PAGE_SIZE else None,
        }
    )


async def get_response(exchange: Exchange) -> None:
    record = await StoredResponse(exchange.runtime, exchange.tenant, exchange.path["id"]).get(with_input=True)
    exchange.answer_headers.append(_PRIVATE)
    await exchange.json(
        {
            **_summary(record),
            "first_event_ms": record.result.first_event_ms,
            "verdicts": record.result.verdicts,
            "replayable": record.replayable,
            "input": [item_to_wire(item) for item in record.input if is_representable(item)],
            "response": response(record.response_template, record.outcome),
        }
    )


def _summary(record: Record) -> dict[str, Any]:
    ended_at = record.result.ended_at
    return {
        "id": record.id,
        "model": record.response_template.get("model"),
        "status": record.status,
        "created_at": record.created_at,
        "duration_ms": ended_at and round((ended_at - record.created_at) * 1000, 1),
        "preview": _preview(record)[:PREVIEW_CHARS],
    }


def _preview(record: Record) -> str:
    if failure := record.result.failure:
        return failure.message
    said = (item.text for item in record.output if isinstance(item, Message))
    called = (f"{item.name}(…)" for item in record.output if isinstance(item, Invocation))
    return next(said, "") or next(called, "")


@cache
def _files() -> dict[str, bytes]:
    folder = files("gateway").joinpath("ui")
    return {f.name: f.read_bytes() for f in folder.iterdir() if f.name.rpartition(".")[2] in _TYPES}
