"""A file's id, name and media type."""

import codecs
import mimetypes
import re
from base64 import b64decode
from urllib.parse import unquote_to_bytes

FILE_ID = re.compile(r"file-[0-9a-f]{40}")  # of the files of any gateway
UNKNOWN_TYPE = "application/octet-stream"
MAX_NAME_LENGTH = 255
SNIFFED_BYTES = 4096

_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,126}/[a-z0-9][a-z0-9.+_-]{0,126}")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}


def safe_name(name: str | None) -> str:
    """Without folders and control characters, since agents and clients write files under it."""
    last = _CONTROLS.sub("_", re.split(r"[/\\]", name or "")[-1])
    return last[-MAX_NAME_LENGTH:] if last.strip(". ") else "file"


def media_type_of(start: bytes, name: str, declared: str | None) -> str:
    """From the first bytes, else as declared, else from the name. Clients often declare nothing useful."""
    for media_type, signature in _SIGNATURES.items():
        if signature.match(start):
            return media_type
    declared = (declared or "").partition(";")[0].strip().lower()
    if declared != UNKNOWN_TYPE and _MEDIA_TYPE.fullmatch(declared):
        return declared
    guessed, compression = mimetypes.guess_type(f"file.{name.rpartition('.')[2]}" if "." in name else "")
    if guessed and not compression:
        return guessed
    return "text/plain" if _is_text(start[:SNIFFED_BYTES]) else UNKNOWN_TYPE


def read_data_url(url: str) -> tuple[bytes, str]:
    """Its content and its media type. Raises ValueError for bad base64."""
    header, _, data = url.partition(",")
    content = b64decode(data) if header.lower().endswith(";base64") else unquote_to_bytes(data)
    return content, header[5:].partition(";")[0].lower()


def _is_text(start: bytes) -> bool:
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False


def file_link(file_id: str, base_url: str) -> str:
    return f"{base_url}/files/{file_id}/content"


def linked_file(url: str, base_url: str) -> str | None:
    """The id of the file, if this is the address of one of this gateway's."""
    own = re.fullmatch(r"(?:/v1)?/files/([\w-]+)/content", url.removeprefix(base_url.removesuffix("/v1")))
    return own[1] if own else None
