"""Blobs that clients carry for us: encrypted under the store's key, and bound to their tenant."""

import base64
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.history import SUMMARY_INTRO
from gateway.core.items import Compaction, Item, Reasoning, user_message

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PREFIX = "gw1."
NONCE_BYTES = 12


class Sealer:
    def __init__(self, load_key: Callable[[], Awaitable[bytes]]) -> None:
        self._load_key = load_key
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
            data = base64.b64decode(blob.removeprefix(PREFIX), b"-_", validate=True)
            return cipher.decrypt(data[:NONCE_BYTES], data[NONCE_BYTES:], tenant.encode()).decode()
        except (InvalidTag, ValueError):
            return None

    async def open_items(self, tenant: str, items: list[Item]) -> list[Item]:
        """With the text of each reasoning and summary that we sealed."""
        opened = list(items)
        for index, item in enumerate(items):
            if type(item) is Reasoning and item.signature and item.signature.startswith(PREFIX):
                # In these words, Claude Code sends the turn again without its thinking.
                refusal = "Invalid `signature` in `thinking` block: this server did not seal that reasoning."
                text = await self._open_or_refuse(tenant, item.signature, refusal)
                opened[index] = replace(item, text=text, signature=None)
            elif type(item) is Compaction and item.sealed.startswith(PREFIX):
                refusal = "This server did not seal that compaction item's encrypted_content."
                text = await self._open_or_refuse(tenant, item.sealed, refusal)
                opened[index] = user_message(SUMMARY_INTRO + text)
        return opened

    async def _open_or_refuse(self, tenant: str, blob: str, refusal: str) -> str:
        if (text := await self.open(tenant, blob)) is None:
            raise GatewayError(refusal, code="invalid_encrypted_content", param="input")
        return text

    async def _loaded(self) -> "AESGCM":
        if self._cipher is None:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            self._cipher = AESGCM(await self._load_key())
        return self._cipher
