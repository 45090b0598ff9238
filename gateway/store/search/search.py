"""Lists and searches a tenant's responses, newest first."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.ids import response_of
from gateway.store.database import Database, storable, to_json
from gateway.store.search import postings
from gateway.store.search.entries import ReadRecords, ResponseSummary, summary_of
from gateway.store.search.indexer import Indexer
from gateway.store.search.tables import CAN_BE_OPENED
from gateway.store.search.terms import filter_term, words_in

MAX_WORDS = 32
BLOCKS_PER_READ = 128
SEARCH_SECONDS = 0.5  # then a search returns what it has, and the place to go on from

_BEFORE = "created_at <= $3 AND (created_at < $3 OR {id} < $4)"
# SQLite starts a range from the lower bound that comes first, so the index's own condition comes last.
_OF_TENANT = f"tenant = $1 AND {_BEFORE.format(id='id')} AND created_at > 0 AND {CAN_BE_OPENED}"
# The inner query finds the page's end in the index's own order. Asked for an order by id too, a planner
# with no statistics would sort all of the tenant's rows.
_NEWEST = f"""
    SELECT created_at, id FROM gw_responses r WHERE created_at >= coalesce((
        SELECT created_at FROM gw_responses r WHERE created_at >= $2 AND {_OF_TENANT}
        ORDER BY created_at DESC LIMIT 1 OFFSET $5
    ), $2) AND {_OF_TENANT} ORDER BY created_at DESC, id DESC LIMIT $5
"""
_POSTINGS = "SELECT postings FROM gw_search_postings p WHERE p.tenant = $1 AND p.block = b.number"

_decode_summary = msgspec.json.Decoder(ResponseSummary).decode


class Place(NamedTuple):
    """A position in the list of responses, which is ordered by time and then by id."""

    created_at: float
    id: str


class Query(Struct, kw_only=True):
    text: str = ""  # an id, or words that must all be there
    model: str | None = None
    status: str | None = None
    since: float = 0.0
    before: Place = Place(math.inf, "")


class Listed(Struct):
    id: str
    created_at: float
    status: str
    summary: ResponseSummary


class Found(Struct):
    responses: list[Listed]
    next: Place | None  # the `before` of the next page. This one may have been cut short, and even be empty
    is_indexed: bool = True  # False if matches may be missing, since the index is still being made


class Search:
    def __init__(self, database: Database, read_records: ReadRecords, indexer: Indexer) -> None:
        self._database = database
        self._read_records = read_records
        self._indexer = indexer

    async def find(self, tenant: str, query: Query, limit: int) -> Found:
        text, is_indexed, resume = query.text.strip(), True, None
        if not (text or query.model or query.status):
            places = await self._newest(tenant, query, limit + 1)
        elif not (places := await self._with_id(tenant, text)) and (terms := _terms(query)):
            is_indexed = await self._indexer.catch_up(tenant)
            places, resume = await self._matching(tenant, terms, query, limit + 1)
        next = places[limit - 1] if len(places) > limit else resume
        return Found(await self._listed(tenant, places[:limit]), next, is_indexed)

    async def _newest(self, tenant: str, query: Query, limit: int) -> list[Place]:
        rows = await self._database.rows(_NEWEST, tenant, query.since, *query.before, limit)
        return [Place(*row) for row in rows]

    async def _with_id(self, tenant: str, id: str) -> list[Place]:
        """The response with this id, or the one that made this item. An id outweighs the filters."""
        if not storable(id):
            return []
        rows = await self._database.rows(
            f"SELECT created_at, id FROM gw_responses r"
            f" WHERE tenant = $1 AND id IN {{each $2}} AND {CAN_BE_OPENED}",
            *(tenant, to_json([id, response_of(id)])),
        )
        return sorted((Place(*row) for row in rows), reverse=True)

    async def _matching(
        self, tenant: str, terms: list[str], query: Query, limit: int
    ) -> tuple[list[Place], Place | None]:
        """With the place to go on from, if the time ran out."""
        has_terms = " AND ".join(f"terms LIKE ${number}" for number in range(7, 7 + len(terms)))
        sql = (
            "SELECT created_at, response_id FROM gw_search_entries WHERE tenant = $1 AND block = $5"
            f" AND created_at >= $2 AND {_BEFORE.format(id='response_id')} AND {has_terms}"
            " ORDER BY created_at DESC, response_id DESC LIMIT $6"
        )
        patterns, deadline = [f"% {term} %" for term in terms], time.monotonic() + SEARCH_SECONDS
        places: list[Place] = []
        async for number, newest, may_match in self._blocks(tenant, terms, query):
            # Blocks can overlap in time, so only what is newer than all the remaining ones is final.
            if len(places) == limit and places[-1].created_at > newest:
                break
            if time.monotonic() > deadline and (edge := math.nextafter(newest, math.inf)) < query.before[0]:
                return [place for place in places if place.created_at >= edge], Place(edge, "")
            if may_match:
                rows = await self._database.rows(
                    sql, tenant, query.since, *query.before, number, limit, *patterns
                )
                places = sorted({*places, *(Place(*row) for row in rows)}, reverse=True)[:limit]
        return places, None

    async def _blocks(
        self, tenant: str, terms: list[str], query: Query
    ) -> AsyncIterator[tuple[int, float, bool]]:
        """Each block of the query's time by its newest entry, and whether an entry may have all the terms."""
        parts, keys = zip(*map(postings.place_of, terms), strict=True)
        columns = ", ".join(f"({_POSTINGS} AND part = ${number})" for number in range(6, 6 + len(parts)))
        sql = (
            f"SELECT newest, number, {columns} FROM gw_search_blocks b"
            " WHERE tenant = $1 AND newest >= $2 AND oldest <= $3 AND (newest, number) < ($4, $5)"
            f" ORDER BY newest DESC, number DESC LIMIT {BLOCKS_PER_READ}"
        )
        last = (math.inf, 0)
        while rows := await self._database.rows(sql, tenant, query.since, query.before[0], *last, *parts):
            for newest, number, *found in rows:
                yield number, newest, found[0] is None or postings.may_meet(found, keys)
                last = (newest, number)

    async def _listed(self, tenant: str, places: Sequence[Place]) -> list[Listed]:
        """From the entries where they are current, since a response itself can be large."""
        ids = [place.id for place in places]
        rows = await self._database.rows(
            "SELECT response_id, created_at, status, summary FROM gw_search_entries e"
            " WHERE tenant = $1 AND response_id IN {each $2} AND status = "
            "(SELECT r.status FROM gw_responses r WHERE r.tenant = $1 AND r.id = e.response_id)",
            *(tenant, to_json(ids)),
        )
        listed = {id: Listed(id, at, status, _decode_summary(summary)) for id, at, status, summary in rows}
        if others := [id for id in ids if id not in listed]:
            async for record in self._read_records(tenant, others):
                listed[record.id] = Listed(record.id, record.created_at, record.status, summary_of(record))
        return [listed[id] for id in ids if id in listed]


async def owner_of(database: Database, id: str, preferred: str) -> str:
    """The tenant that has this response, else `preferred`. Several can have an id that a client chose."""
    sql = (
        f"SELECT tenant FROM gw_responses r WHERE id = $1 AND {CAN_BE_OPENED}"
        " ORDER BY tenant = $2 DESC, created_at DESC LIMIT 1"
    )
    rows = await database.rows(sql, id, preferred) if storable(id) else ()
    return str(rows[0][0]) if rows else preferred


def _terms(query: Query) -> list[str]:
    """There are none for a text that has no word."""
    if len(words := words_in(query.text)) > MAX_WORDS:
        raise GatewayError(f"A search has at most {MAX_WORDS} different words.", param="q")
    if query.text.strip() and not words:
        return []
    return words + ([filter_term(query.model, query.status)] if query.model or query.status else [])
