"""A page of a response's input items: its inherited history, then its own input.

Only the responses that the page touches are read, one at a time.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from itertools import count, islice

from gateway.core.errors import GatewayError, previous_not_found
from gateway.core.history import lasting
from gateway.core.ids import response_of
from gateway.core.items import Item
from gateway.store import chunks, conversations
from gateway.store.checkpoints import OUTPUT
from gateway.store.database import Database, storable, stored_decoder, to_json
from gateway.store.histories import ANCESTORS

# Which response of the chain holds an item, counting from the oldest, and where among its items.
Place = tuple[int, int]
IN_CONVERSATION = -1  # the source of those that precede the oldest response

_decode_items = stored_decoder(list[Item])


class InputItems:
    """For one request. A chain can hold an id twice, so a later one is listed as `ID~2`, `ID~3` and so on."""

    def __init__(self, database: Database, tenant: str, id: str) -> None:
        self._database = database
        self._tenant = tenant
        self._id = id
        self._responses: list[str] = []
        self._conversation = ""
        self._inherited = 0  # positions of the conversation
        self._offsets: dict[int, dict[str | None, list[int]]] = {}  # of each id, in the responses read so far

    async def page(self, after: str | None, limit: int, ascending: bool) -> list[Item]:
        await self._find_sources()
        start = None if after is None else await self._place_of(after)
        placed = []
        async with aclosing(self._walk(start, limit, ascending)) as walk:
            async for place, item in walk:
                placed.append((place, item))
                if len(placed) == limit:
                    break
        places = await self._places({item.id for _, item in placed if item.id})
        names = {id: await self._names(id, len(of_id)) for id, of_id in places.items()}
        for place, item in placed:
            if item.id and (earlier := bisect_left(places[item.id], place)):
                item.id = names[item.id][earlier]
        return [item for _, item in placed]

    async def _find_sources(self) -> None:
        rows = await self._database.rows(
            ANCESTORS + " SELECT id, previous_id, conversation_id, conversation_position FROM chain"
            " ORDER BY depth DESC",
            *(self._tenant, self._id),
        )
        self._responses = [row[0] for row in rows]
        _, deleted, self._conversation, position = rows[0] if rows else (None, self._id, "", 0)
        self._inherited = position or 0
        if deleted:
            raise previous_not_found(deleted)
        if (
            self._inherited
            and len(rows) > 1
            and not await self._database.rows(conversations.EXISTS, self._tenant, self._conversation)
        ):
            raise previous_not_found(self._responses[-2])

    async def _walk(
        self, start: Place | None, limit: int, ascending: bool
    ) -> AsyncGenerator[tuple[Place, Item], None]:
        def is_ahead(place: Place) -> bool:
            return start is None or (place > start if ascending else place < start)

        step = 1 if ascending else -1
        for source in range(IN_CONVERSATION, len(self._responses))[::step]:
            if start and (source - start[0]) * step < 0:
                continue
            if source == IN_CONVERSATION:
                placed = await self._conversation_page(start, limit, ascending)
            else:
                placed = list(enumerate(await self._read(source)))[::step]
            for offset, item in placed:
                if is_ahead((source, offset)):
                    yield (source, offset), item

    async def _conversation_page(
        self, start: Place | None, limit: int, ascending: bool
    ) -> list[tuple[int, Item]]:
        if not self._inherited:
            return []
        above, below = -1, self._inherited
        if start and start[0] == IN_CONVERSATION:
            above, below = (start[1], below) if ascending else (above, start[1])
        return await self._database.read(
            lambda tx: conversations.between(
                tx, self._tenant, self._conversation, above, below, limit, ascending
            )
        )

    async def _read(self, source: int) -> list[Item]:
        output = "'[]'" if self._responses[source] == self._id else OUTPUT
        sql = f"SELECT input, {output} FROM gw_responses r WHERE tenant = $1 AND id = $2"
        rows = await self._database.rows(sql, self._tenant, self._responses[source])
        if not rows or (input := await chunks.read_items(self._database, self._tenant, rows[0][0])) is None:
            raise previous_not_found(self._responses[source])
        items = input + lasting(_decode_items(rows[0][1]))
        offsets: dict[str | None, list[int]] = defaultdict(list)
        self._offsets[source] = offsets
        for offset, item in enumerate(items):
            offsets[item.id].append(offset)
        return items

    async def _place_of(self, cursor: str) -> Place:
        id = cursor.rpartition("~")[0]
        places = await self._places({cursor, id})
        if places[cursor]:
            return places[cursor][0]
        names = await self._names(id, len(places[id]))
        if cursor in names[1:]:
            return places[id][names.index(cursor)]
        raise GatewayError("'after' is not one of this response's input items.", param="after")

    async def _names(self, id: str, copies: int) -> list[str]:
        """A client may send back what it has listed, so a name that is another item's id is passed over."""
        names, numbers = [id], count(2)
        while len(names) < copies:
            candidates = [f"{id}~{number}" for number in islice(numbers, copies - len(names))]
            taken = await self._places(candidates)
            names += [name for name in candidates if not taken[name]]
        return names

    async def _places(self, ids: Collection[str]) -> dict[str, list[Place]]:
        """Every place of these ids, in order."""
        places: dict[str, list[Place]] = defaultdict(list)
        wanted = to_json([id for id in ids if storable(id)])
        if self._inherited:
            for id, position in await self._database.rows(
                "SELECT id, position FROM gw_conversation_items"
                " WHERE tenant = $1 AND conversation_id = $2 AND id IN {each $3} AND position < $4",
                *(self._tenant, self._conversation, wanted, self._inherited),
            ):
                places[id].append((IN_CONVERSATION, position))
        sql = f"SELECT DISTINCT response_id FROM ({chunks.ITEM_OWNERS}) owners"
        holders = {row[0] for row in await self._database.rows(sql, self._tenant, wanted)}
        holders.update(map(response_of, ids))
        for source, response in enumerate(self._responses):
            if response in holders:
                if source not in self._offsets:
                    await self._read(source)
                for id in ids:
                    places[id] += [(source, offset) for offset in self._offsets[source].get(id, ())]
        return places
