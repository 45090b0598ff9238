"""The chunks of large requests. A tenant has each once, for as long as one of its responses holds it.

Whoever adds a holder shares a lock on the tenant's chunks, and whoever deletes has it alone. So no chunk goes
between being found and being held. That lock comes after all others in a transaction.
"""

from collections.abc import Callable, Iterable, Sequence

from gateway.core.ids import new_key
from gateway.core.items import Item
from gateway.store.chunking import Chunk, StoredInput, StoredTemplate, hashes_in, join_input
from gateway.store.database import Database, Transaction, storable, stored_decoder, to_json

# A chunk's id starts with the time. So only one index, that of the hashes, is written at random places.
CHUNK_TABLES = """
    ALTER TABLE gw_responses ADD COLUMN chunk_bytes BIGINT NOT NULL DEFAULT 0;
    CREATE TABLE gw_chunks (
        tenant TEXT NOT NULL,
        id TEXT NOT NULL PRIMARY KEY,
        hash TEXT NOT NULL,
        data BYTEA NOT NULL,
        UNIQUE (hash, tenant)
    );
    CREATE TABLE gw_chunk_holders (
        tenant TEXT NOT NULL,
        response_id TEXT NOT NULL,
        chunk_id TEXT NOT NULL,
        PRIMARY KEY (response_id, chunk_id)
    );
    CREATE INDEX gw_chunk_holders_by_chunk ON gw_chunk_holders (chunk_id);
    CREATE TABLE gw_chunk_items (
        tenant TEXT NOT NULL,
        chunk_id TEXT NOT NULL,
        id TEXT NOT NULL,
        PRIMARY KEY (id, tenant, chunk_id)
    );
    CREATE INDEX gw_chunk_items_by_chunk ON gw_chunk_items (chunk_id);
"""

# The tenant's responses that have an item with one of these ids, unless the id leads there by itself.
ITEM_OWNERS = """
    SELECT id, response_id FROM gw_item_owners WHERE tenant = $1 AND id IN {each $2}
    UNION ALL
    SELECT i.id, h.response_id FROM gw_chunk_items i JOIN gw_chunk_holders h ON h.chunk_id = i.chunk_id
    WHERE i.tenant = $1 AND i.id IN {each $2}
"""
_BY_HASH = "FROM gw_chunks WHERE tenant = $1 AND hash IN {each $2}"

_decode_input: Callable[[str], StoredInput] = stored_decoder(StoredInput)


async def hold(tx: Transaction, tenant: str, response_id: str, chunks: Sequence[Chunk]) -> None:
    """Store those that are new, and keep all for this response."""
    if not chunks:
        return
    await tx.lock(f"chunks {tenant}", shared=True)
    by_hash = {chunk.hash: chunk for chunk in chunks}
    hashes = to_json(list(by_hash))
    stored = {hash for (hash,) in await tx.rows(f"SELECT hash {_BY_HASH}", tenant, hashes)}
    # In one order, since another transaction may be adding the same ones, and each then waits for the other.
    if new := [by_hash[hash] for hash in sorted(by_hash.keys() - stored)]:
        key = new_key()
        await tx.many(
            "INSERT INTO gw_chunks (tenant, id, hash, data) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            [(tenant, f"{key}{number:x}", chunk.hash, chunk.data) for number, chunk in enumerate(new)],
        )
    if items := [(tenant, chunk.hash, id) for chunk in new for id in chunk.item_ids if storable(id)]:
        await tx.many(
            "INSERT INTO gw_chunk_items (tenant, chunk_id, id)"
            " SELECT tenant, id, $3 FROM gw_chunks WHERE tenant = $1 AND hash = $2 ON CONFLICT DO NOTHING",
            items,
        )
    await tx.run(
        f"INSERT INTO gw_chunk_holders (tenant, response_id, chunk_id) SELECT tenant, $3, id {_BY_HASH}"
        " ON CONFLICT DO NOTHING",
        *(tenant, hashes, response_id),
    )


async def release(tx: Transaction, tenant: str, response_ids: list[str]) -> None:
    """These responses are gone. Delete the chunks that no other holds."""
    sql = "DELETE FROM gw_chunk_holders WHERE tenant = $1 AND response_id IN {each $2} RETURNING chunk_id"
    if not (held := {id for (id,) in await tx.rows(sql, tenant, to_json(response_ids))}):
        return
    await tx.lock(f"chunks {tenant}")
    deleted = await tx.rows(
        "DELETE FROM gw_chunks WHERE id IN {each $1}"
        " AND NOT EXISTS (SELECT 1 FROM gw_chunk_holders h WHERE h.chunk_id = gw_chunks.id) RETURNING id",
        to_json(list(held)),
    )
    await tx.run("DELETE FROM gw_chunk_items WHERE chunk_id IN {each $1}", to_json([id for (id,) in deleted]))


async def read(
    source: Database | Transaction, tenant: str, columns: Iterable[StoredInput | StoredTemplate]
) -> dict[str, bytes] | None:
    """The data that these name, by hash. None if some is missing, as when its response was just deleted."""
    if not (wanted := {hash for column in columns for hash in hashes_in(column)}):
        return {}
    rows = await source.rows(f"SELECT hash, data {_BY_HASH}", tenant, to_json(list(wanted)))
    return {row[0]: row[1] for row in rows} if len(rows) == len(wanted) else None


async def read_items(source: Database | Transaction, tenant: str, column: str) -> list[Item] | None:
    """From the text of a response's input or output. None if it was just deleted."""
    stored = _decode_input(column)
    data = await read(source, tenant, [stored])
    return None if data is None else join_input(stored, data)
