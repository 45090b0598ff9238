"""A file's content, in a form that no browser runs as a page or a script."""

from urllib.parse import quote

from gateway.core.files import UNKNOWN_TYPE
from gateway.http.exchange import STREAM_BYTES, Exchange
from gateway.http.paging import query_of
from gateway.runtime.capacity import Reservation
from gateway.store.files.records import StoredFile

# No browser runs these. Any other, such as HTML, SVG or JavaScript, is sent as plain bytes.
_INERT_TYPES = frozenset(
    {"text/plain", "text/csv", "text/markdown", "application/json", "application/pdf", "application/zip"}
    | {"image/png", "image/jpeg", "image/gif", "image/webp", "image/avif"}
    | {"audio/mpeg", "audio/wav", "audio/x-wav", "audio/ogg", "audio/webm", "video/mp4", "video/webm"}
)
_GUARDS = (
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; sandbox"),
    (b"cache-control", b"private, no-store"),
)


async def download(exchange: Exchange) -> None:
    query_of(exchange)
    runtime = exchange.runtime
    file = await runtime.store.files.get(exchange.tenant, exchange.path["id"])
    if exchange.info.method == "HEAD" or not file.size:
        return await exchange.send_empty(200, _headers(file))
    with Reservation(exchange.tenant) as reservation:
        runtime.reserve_bytes(reservation, min(file.size, STREAM_BYTES))
        exchange.abort_on_disconnect()
        left = file.size
        async for chunk in runtime.store.files.content(file):
            if not exchange.started:
                await exchange.start(200, _headers(file))
            left -= len(chunk)
            await exchange.write(chunk, last=not left)


def _headers(file: StoredFile) -> list[tuple[bytes, bytes]]:
    media_type = file.media_type if file.media_type in _INERT_TYPES else UNKNOWN_TYPE
    return [
        (b"content-type", media_type.encode()),
        (b"content-length", b"%d" % file.size),  # so that a client notices a download that was cut off
        (b"content-disposition", f"attachment; filename*=UTF-8''{quote(file.name, safe='')}".encode()),
        *_GUARDS,
    ]
