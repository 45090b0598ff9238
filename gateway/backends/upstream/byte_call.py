"""A call whose answer may be of any media type, and is read as the bytes that it is."""

from typing import Any

import aiohttp

from gateway.backends.upstream.call import MAX_HELD_BYTES, Call, read_rest, too_large
from gateway.backends.upstream.keys import is_header_value
from gateway.protocols.client import ByteReader
from gateway.protocols.upstream_errors import upstream_fault


class ByteCall(Call):
    _reader: ByteReader[Any]

    async def _begin(self, response: aiohttp.ClientResponse) -> None:
        reader, content = self._reader, response.content
        kind = response.headers.get("content-type", "")
        reader.content_type = kind if kind and is_header_value(kind) else "application/octet-stream"
        if response.content_type == "application/json":
            body = await read_rest(content, b"")
            self._check_end()
            reader.whole(body)
            reader.finished = True
            self._end()

    def _feed(self, read: bytes) -> None:
        reader = self._reader
        if not read:
            self._check_end()
            reader.finished = True
            return self._end()
        reader.feed(read)
        self._started, self._patience = True, self._server.target.idle_timeout
        self._held = 0 if reader.events else self._held + len(read)
        if self._held > MAX_HELD_BYTES:
            raise too_large()

    def _check_end(self) -> None:
        """These bytes have no end of their own, so only HTTP can tell that they are all there."""
        if self._content.exception():
            raise upstream_fault("The upstream's answer ended before it was finished.")
