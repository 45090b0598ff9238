"""A multipart form, read part by part as it arrives."""

from collections import deque
from collections.abc import AsyncIterator

from msgspec import Struct
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from gateway.core.errors import GatewayError
from gateway.http.exchange import Exchange

MAX_PARTS = 1000
MAX_FIELD_BYTES = 2**20
MAX_HEAD_BYTES = 16_384

Head = dict[bytes, bytes]  # a part's headers, by lower-case name


class FormPart(Struct):
    name: str
    filename: str | None  # None for a field
    content_type: str  # empty if it names none
    chunks: AsyncIterator[bytes]  # valid until the next part is asked for

    async def text(self) -> str:
        data = bytearray()
        async for chunk in self.chunks:
            data += chunk
            if len(data) > MAX_FIELD_BYTES:
                raise GatewayError(f"A field has at most {MAX_FIELD_BYTES} bytes.", param=self.name[:256])
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise GatewayError("A field's text must be UTF-8.", param=self.name[:256]) from None


async def parts(exchange: Exchange, limit: int) -> AsyncIterator[FormPart]:
    """The parts in the order in which they were sent. `limit` is for the whole body, in bytes."""
    reader = _FormReader(exchange, limit)
    while (event := await reader.next_event()) is not None:
        if isinstance(event, dict):  # else it is content that the caller has passed over
            _, options = parse_options_header(event.get(b"content-disposition"))
            if b"name" not in options:
                raise _malformed("a part has no name")
            filename = options.get(b"filename")
            yield FormPart(
                options[b"name"].decode(errors="replace"),
                None if filename is None else filename.decode(errors="replace"),
                event.get(b"content-type", b"").decode("latin-1"),
                reader.content(),
            )


class _FormReader:
    """Turns the parser's callbacks into events: each part's head, its chunks, and then an empty chunk."""

    def __init__(self, exchange: Exchange, limit: int) -> None:
        kind, options = parse_options_header(exchange.headers.get("content-type"))
        if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            raise GatewayError("Send the request as multipart/form-data, with a boundary.")
        exchange.refuse_compressed_body()
        self._exchange = exchange
        self._limit = limit
        self._events: deque[Head | bytes] = deque()
        self._head: Head = {}
        self._name = self._value = b""
        self._head_bytes = self._parts = 0
        self._has_ended = False
        try:
            self._parser = MultipartParser(
                options[b"boundary"],
                {
                    "on_header_field": self._on_header_name,
                    "on_header_value": self._on_header_value,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_head_end,
                    "on_part_data": self._on_content,
                    "on_part_end": lambda: self._events.append(b""),
                    "on_end": self._on_end,
                },
            )
        except FormParserError as error:
            raise _malformed(str(error)) from None

    async def next_event(self) -> Head | bytes | None:
        """None once the whole body has been read."""
        while not self._events:
            if not (chunk := await self._exchange.next_chunk(self._limit)):
                if not self._has_ended:
                    raise _malformed("it ends before its last boundary")
                return None
            try:
                if not self._has_ended:
                    self._parser.write(chunk)
            except FormParserError as error:
                raise _malformed(str(error)) from None
        return self._events.popleft()

    async def content(self) -> AsyncIterator[bytes]:
        while isinstance(chunk := await self.next_event(), bytes) and chunk:
            yield chunk

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._count_head_bytes(end - start)
        self._name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._count_head_bytes(end - start)
        self._value += data[start:end]

    def _count_head_bytes(self, more: int) -> None:
        self._head_bytes += more
        if self._head_bytes > MAX_HEAD_BYTES:
            raise _malformed(f"a part's headers have over {MAX_HEAD_BYTES} bytes")

    def _on_header_end(self) -> None:
        self._head[self._name.lower()] = self._value
        self._name = self._value = b""

    def _on_head_end(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise _malformed(f"it has over {MAX_PARTS} parts")
        self._events.append(self._head)
        self._head, self._head_bytes = {}, 0

    def _on_content(self, data: bytes, start: int, end: int) -> None:
        if end > start:
            self._events.append(data[start:end])

    def _on_end(self) -> None:
        self._has_ended = True


def _malformed(cause: str) -> GatewayError:
    return GatewayError(f"The multipart form cannot be read: {cause[:200].rstrip('.')}.")
