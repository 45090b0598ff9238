"""Images, audio and files in the protocols that carry them as a URL and a media type."""

import re
from mimetypes import guess_type

from gateway.core.files import UNKNOWN_TYPE, file_link, linked_file
from gateway.core.items import Audio, File, Image, Part, Picture

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_BASE64_URL = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)


def media_part(url: str, media_type: str | None, name: str | None, base_url: str) -> Part:
    """The address of one of our own files stands for that file."""
    media_type, file_id = (media_type or "").partition(";")[0].strip().lower(), linked_file(url, base_url)
    if media_type in _AUDIO_FORMATS and _BASE64_URL.match(url):
        return Audio(url.partition(",")[2], _AUDIO_FORMATS[media_type])
    address = None if file_id else url
    return Image(address, file_id) if media_type.startswith("image") else File(address, file_id, name)


def media_of(part: Image | File | Audio | Picture, base_url: str) -> tuple[str, str]:
    """Its URL and its media type."""
    if isinstance(part, (Audio, Picture)):
        media_type = f"{'audio' if isinstance(part, Audio) else 'image'}/{part.format}"
        return f"data:{media_type};base64,{part.data}", media_type
    url = part.url or file_link(part.file_id or "", base_url)
    if declared := re.match(r"data:([^;,]+)", url):
        return url, declared[1]
    return url, "image/*" if isinstance(part, Image) else guess_type(part.name or "")[0] or UNKNOWN_TYPE
