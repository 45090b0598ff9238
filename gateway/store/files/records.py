"""A stored file, and its row."""

from msgspec import Struct

CHUNK_BYTES = 3 * 2**18  # a multiple of three, so that each chunk becomes base64 by itself


class StoredFile(Struct):
    tenant: str
    id: str
    name: str
    media_type: str
    purpose: str
    size: int
    created_at: float
    expires_at: float | None
    used_at: float

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_BYTES)


COLUMNS = ", ".join(StoredFile.__struct_fields__)
THE_FILE = "tenant = $1 AND id = $2"
READABLE = "is_ready AND (expires_at IS NULL OR expires_at > {now})"
