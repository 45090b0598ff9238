"""Blobs that clients carry for us: encrypted under the store's key, and bound to their tenant."""

import base64
import os
from typing import TYPE_CHECKING

from gateway.store import schema
from gateway.store.database import Database

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PREFIX = "gw1."
NONCE_BYTES = 12


class Sealer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cipher: AESGCM | None = None

    async def seal(self, tenant: str, text: str) -> str:
        nonce = os.urandom(NONCE_BYTES)
        sealed = (await self._loaded()).encrypt(nonce, text.encode(), tenant.encode())
        return PREFIX + base64.urlsafe_b64encode(nonce + sealed).decode()

    async def open(self, tenant: str, blob: str) -> str | None:
        """None if it was changed, or is another tenant's or another store's."""
        from cryptography.exceptions import InvalidTag

        cipher = await self._loaded()
        try:
            data = base64.urlsafe_b64decode(blob.removeprefix(PREFIX))
            return cipher.decrypt(data[:NONCE_BYTES], data[NONCE_BYTES:], tenant.encode()).decode()
        except (InvalidTag, ValueError):
            return None

    async def _loaded(self) -> "AESGCM":
        if self._cipher is None:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            self._cipher = AESGCM(await self._database.read(schema.seal_key))
        return self._cipher
