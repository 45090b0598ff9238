"""A file that is being written. Nobody can read it before its last commit."""

import time
from functools import partial

from msgspec import Struct
from msgspec.structs import astuple, replace

from gateway.core.errors import GatewayError
from gateway.core.files import UNKNOWN_TYPE, media_type_of, safe_name
from gateway.store.database import Database, StoreUnavailable, Transaction
from gateway.store.files import erasure
from gateway.store.files.records import CHUNK_BYTES, COLUMNS, THE_FILE, StoredFile


class FileLimits(Struct, frozen=True):
    file_bytes: int
    tenant_bytes: int
    stall_seconds: float  # without a commit, after which an upload counts as abandoned

    def check_file_size(self, size: int) -> None:
        if size > self.file_bytes:
            message = f"The file is over this server's limit of {self.file_bytes} bytes."
            raise GatewayError(message, status=413, code="file_too_large", param="file")


class FileWriter:
    """It holds one chunk. A file that fits in one takes one commit."""

    def __init__(self, database: Database, limits: FileLimits, tenant: str, id: str) -> None:
        now = time.time()
        self._file = StoredFile(tenant, id, "", UNKNOWN_TYPE, "", 0, now, None, now)  # as far as committed
        self._database = database
        self._limits = limits
        self._buffer = bytearray()
        self._declared_type: str | None = None
        self._may_have_row = False

    @property
    def size(self) -> int:
        return self._file.size + len(self._buffer)

    def describe(self, name: str | None, media_type: str | None) -> None:
        """Before the first write."""
        self._file.name, self._declared_type = safe_name(name), media_type

    async def write(self, data: bytes) -> None:
        self._limits.check_file_size(self.size + len(data))
        for start in range(0, len(data), CHUNK_BYTES):
            self._buffer += data[start : start + CHUNK_BYTES]
            if len(self._buffer) > CHUNK_BYTES:
                await self._commit(is_last=False)

    async def finish(
        self, purpose: str, lifetime: float | None = None, replay_key: str | None = None
    ) -> StoredFile:
        file = self._file
        file.purpose, file.created_at = purpose, time.time()
        file.used_at, file.expires_at = file.created_at, lifetime and file.created_at + lifetime
        await self._commit(is_last=True, replay_key=replay_key)
        return self._file

    async def discard(self) -> None:
        try:
            if self._may_have_row:
                await erasure.erase(self._database, self._file.tenant, self._file.id)
        except StoreUnavailable:
            pass  # the janitor takes it once it has stalled for long enough

    async def _commit(self, is_last: bool, replay_key: str | None = None) -> None:
        chunk = bytes(self._buffer[:CHUNK_BYTES])
        del self._buffer[:CHUNK_BYTES]
        if not self._file.size:
            self._file.media_type = media_type_of(chunk, self._file.name, self._declared_type)
        file = replace(self._file, size=self._file.size + len(chunk))
        self._may_have_row = True
        await self._database.write(
            partial(self._add_chunk, file=file, chunk=chunk, is_last=is_last, replay_key=replay_key)
        )
        self._file = file

    async def _add_chunk(
        self, tx: Transaction, file: StoredFile, chunk: bytes, is_last: bool, replay_key: str | None
    ) -> None:
        tenant, id = file.tenant, file.id
        if file.size == len(chunk):
            await tx.run(
                f"INSERT INTO gw_files ({COLUMNS}, is_ready)"
                " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, FALSE)",
                *astuple(replace(file, expires_at=None)),
            )
        if not await tx.rows(
            f"UPDATE gw_files SET size = $3, expires_at = {{now}} + $4 WHERE {THE_FILE}"
            " AND (expires_at IS NULL OR expires_at > {now}) RETURNING 1",
            *(tenant, id, file.size, self._limits.stall_seconds),
        ):
            raise GatewayError("The upload stalled, and has been given up. Send it again.", status=408)
        if is_last:
            await tx.run(
                "UPDATE gw_files SET is_ready = TRUE, purpose = $3, created_at = $4, used_at = $4,"
                f" expires_at = $5, replay_key = $6 WHERE {THE_FILE}",
                *(tenant, id, file.purpose, file.created_at, file.expires_at, replay_key),
            )
        if chunk:
            await tx.run(
                "INSERT INTO gw_file_chunks (tenant, file_id, number, data) VALUES ($1, $2, $3, $4)",
                *(tenant, id, file.chunks - 1, chunk),
            )
            await self._count(tx, tenant, len(chunk))

    async def _count(self, tx: Transaction, tenant: str, more: int) -> None:
        """The total's row is locked until the commit, so uploads at once cannot pass the limit together."""
        [(total,)] = await tx.rows(
            "INSERT INTO gw_file_totals (tenant, size) VALUES ($1, $2)"
            " ON CONFLICT (tenant) DO UPDATE SET size = gw_file_totals.size + $2 RETURNING size",
            *(tenant, more),
        )
        if total > (limit := self._limits.tenant_bytes):
            message = f"Your files would be over this server's limit of {limit} bytes in all. Delete some."
            raise GatewayError(message, status=413, code="file_quota_exceeded", param="file")
