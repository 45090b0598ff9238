"""Finds stored items by their ids alone, for `item_reference`."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.ids import response_of
from gateway.core.items import Item
from gateway.store import chunks
from gateway.store.checkpoints import OUTPUT
from gateway.store.database import Database, storable, stored_decoder, to_json

ROWS_PER_READ = 16  # only the items that were asked for are kept from each

_decode_items = stored_decoder(list[Item])


class References:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, tenant: str, ids: Sequence[str], max_bytes: int) -> dict[str, Item]:
        """An item's maker wins, then its oldest holder, so no client can replace one.

        `ids` may repeat. A few bytes can name a large item many times, so all copies count as `max_bytes`.
        """
        search = _Search(self._database, tenant, ids, max_bytes)
        # Most references are to answers, which are often far smaller than the input beside them.
        for column in (OUTPUT, "input"):
            await search.in_responses(column, {response_of(id) for id in search.wanted})
        if search.wanted:
            await search.in_holders()
        return search.found


class _Search:
    def __init__(self, database: Database, tenant: str, ids: Sequence[str], max_bytes: int) -> None:
        self.wanted = Counter(id for id in ids if storable(id))
        self.found: dict[str, Item] = {}
        self._database = database
        self._tenant = tenant
        self._max_bytes = max_bytes
        self._bytes = 0

    async def in_responses(self, column: str, responses: Iterable[str]) -> None:
        """Among the items that these responses made."""
        sql = f"SELECT id, {column} FROM gw_responses r WHERE tenant = $1 AND id IN {{each $2}}"
        ids = list(responses)
        for start in range(0, len(ids), ROWS_PER_READ):
            batch = to_json(ids[start : start + ROWS_PER_READ])
            for id, text in await self._database.rows(sql, self._tenant, batch):
                self._keep(item for item in await self._items(text) if response_of(item.id or "") == id)

    async def in_holders(self) -> None:
        """In each item's oldest indexed response, or its oldest copy in a conversation."""
        holders = await self._database.rows(
            f"SELECT r.created_at, o.id, r.id, '' FROM ({chunks.ITEM_OWNERS}) o"
            " CROSS JOIN gw_responses r WHERE r.tenant = $1 AND r.id = o.response_id"
            " UNION ALL SELECT c.created_at, i.id, '', c.id FROM gw_conversation_items i"
            " JOIN gw_conversations c ON c.tenant = i.tenant AND c.id = i.conversation_id"
            " WHERE i.tenant = $1 AND i.id IN {each $2} ORDER BY 1",
            *(self._tenant, to_json(list(self.wanted))),
        )
        for _, id, response, conversation in holders:
            if id in self.wanted:
                self._keep(await (self._of_response(response) if response else self._copy(conversation, id)))

    async def _of_response(self, id: str) -> Collection[Item]:
        sql = f"SELECT input, {OUTPUT} FROM gw_responses r WHERE tenant = $1 AND id = $2"
        rows = await self._database.rows(sql, self._tenant, id)
        return [item for row in rows for text in row for item in await self._items(text)]

    async def _items(self, column: str) -> list[Item]:
        return await chunks.read_items(self._database, self._tenant, column) or []

    async def _copy(self, conversation: str, id: str) -> Collection[Item]:
        sql = "SELECT item FROM gw_conversation_items WHERE tenant = $1 AND conversation_id = $2 AND id = $3"
        rows = await self._database.rows(sql, self._tenant, conversation, id)
        return [item for (text,) in rows for item in _decode_items(f"[{text}]")]

    def _keep(self, items: Iterable[Item]) -> None:
        for item in items:
            if item.id and (copies := self.wanted.pop(item.id, 0)):
                self.found[item.id] = item
                self._bytes += copies * len(msgspec.json.encode(item))
        if self._bytes > self._max_bytes:
            message = f"The referenced items are over this server's limit of {self._max_bytes} bytes."
            raise GatewayError(message, code="request_too_large", param="input")
