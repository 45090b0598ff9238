"""An image, file or sound, for a framework that wants bytes or a URL with a media type."""

from base64 import b64decode
from mimetypes import guess_type

from gateway.core.errors import GatewayError
from gateway.core.items import Audio, File, Image


def read_media(part: Image | File | Audio) -> tuple[bytes | str, str]:
    if isinstance(part, Audio):
        return _decoded(part.data), f"audio/{part.format}"
    url = part.url or ""
    if url.startswith("data:"):
        head, _, data = url.partition(",")
        return _decoded(data), head.removeprefix("data:").partition(";")[0] or "text/plain"
    if isinstance(part, Image):
        return url, guess_type(url)[0] or "image/jpeg"
    return url, guess_type(part.name or url)[0] or "application/pdf"


def _decoded(data: str) -> bytes:
    try:
        return b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise GatewayError("Inline files and images must be valid base64.", param="input") from None
