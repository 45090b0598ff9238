"""Finding, reading and adding files. Every query names the tenant."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from gateway.core.errors import GatewayError, not_found
from gateway.core.files import FILE_ID
from gateway.core.ids import new_key
from gateway.store.database import Database, Operation, StoreUnavailable, storable
from gateway.store.files import erasure
from gateway.store.files.records import COLUMNS, READABLE, THE_FILE, StoredFile
from gateway.store.files.upload import FileLimits, FileWriter

USE_PRECISION_SECONDS = 60  # of `used_at`, so that most reads write nothing

_SELECT = f"SELECT {COLUMNS} FROM gw_files WHERE {READABLE}"


class Files:
    def __init__(self, database: Database, read_secret: Operation[bytes]) -> None:
        self._database = database
        self._read_secret = read_secret
        self._id_suffix: str | None = None

    @asynccontextmanager
    async def upload(self, tenant: str, limits: FileLimits) -> AsyncIterator[FileWriter]:
        """If the block raises, what it has written is erased."""
        id = f"file-{new_key()}{await self._suffix()}"
        upload = FileWriter(self._database, limits, tenant, id)
        try:
            yield upload
        except BaseException:
            await asyncio.shield(upload.discard())
            raise

    async def is_own_id(self, id: str) -> bool:
        """Whether this store would have made it, and not an upstream, which may be a gateway too."""
        return bool(FILE_ID.fullmatch(id)) and id.endswith(await self._suffix())

    async def find(self, tenant: str, id: str) -> StoredFile | None:
        rows = await self._database.rows(f"{_SELECT} AND {THE_FILE}", tenant, id) if storable(id) else ()
        return StoredFile(*rows[0]) if rows else None

    async def get(self, tenant: str, id: str) -> StoredFile:
        if file := await self.find(tenant, id):
            return file
        raise not_found("File", id)

    async def find_replayed(self, tenant: str, replay_key: str) -> StoredFile | None:
        rows = await self._database.rows(f"{_SELECT} AND replay_key = $1", replay_key)
        return next((file for row in rows if (file := StoredFile(*row)).tenant == tenant), None)

    async def page(
        self, tenant: str, purpose: str | None, after: str | None, limit: int, ascending: bool
    ) -> list[StoredFile]:
        """Ids start with their time, so `after` may be one that has been deleted since."""
        if after is not None and not FILE_ID.fullmatch(after):
            raise GatewayError("'after' must be the id of a file.", param="after")
        if purpose is not None and not storable(purpose):
            return []
        beyond, order, start = (">", "ASC", "") if ascending else ("<", "DESC", "g")
        rows = await self._database.rows(
            f"{_SELECT} AND tenant = $1 AND id {beyond} $2 AND purpose = coalesce($3, purpose)"
            f" ORDER BY id {order} LIMIT $4",
            *(tenant, after or start, purpose, limit),
        )
        return [StoredFile(*row) for row in rows]

    async def content(self, file: StoredFile) -> AsyncIterator[bytes]:
        """Chunk by chunk, with no connection held between them. Raises a 404 if it is deleted meanwhile."""
        if file.used_at < (now := time.time()) - USE_PRECISION_SECONDS:
            touch = f"UPDATE gw_files SET used_at = $3 WHERE {THE_FILE}"
            with suppress(StoreUnavailable):  # a full disk must not stop reading
                await self._database.write(lambda tx: tx.run(touch, file.tenant, file.id, now))
        sql = "SELECT data FROM gw_file_chunks WHERE tenant = $1 AND file_id = $2 AND number = $3"
        for number in range(file.chunks):
            if not (rows := await self._database.rows(sql, file.tenant, file.id, number)):
                raise not_found("File", file.id)
            yield rows[0][0]

    async def delete(self, tenant: str, id: str) -> None:
        if not (storable(id) and await erasure.erase(self._database, tenant, id, READABLE)):
            raise not_found("File", id)

    async def _suffix(self) -> str:
        if self._id_suffix is None:
            secret = await self._database.read(self._read_secret)
            self._id_suffix = hmac.digest(secret, b"file ids", "sha256").hex()[:8]
        return self._id_suffix
