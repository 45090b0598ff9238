"""A task as the request that is relayed to an upstream, and that upstream's answer as payloads."""

import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import reduce
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from gateway.core.backend import Payload
from gateway.core.events import Usage
from gateway.core.turn import FormField, RouteTask, Upload
from gateway.protocols.client import ByteReader, Request, upstream_error
from gateway.protocols.wire import encode

_FILENAME_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in '"\\\r\n'}


def request(task: RouteTask) -> Request:
    """It is written anew, so that a server cannot read in it another field or model than the gateway did."""
    at_root = not task.path.startswith("/v1/")
    path = task.path if at_root else task.path.removeprefix("/v1")
    model = {"model": task.model} if task.model else {}
    if task.form is None:
        return Request(path, encode(task.extra | task.fields | model), at_root=at_root)
    kept = [field for field in task.form if field.key in task.fields or field.key in task.extra]
    body = _FormBody([*(FormField(*pair) for pair in model.items()), *kept])
    return Request(path, body, body.headers, at_root)


class _FormBody:
    """A multipart form that is read from its files while it is sent. It can be sent again."""

    def __init__(self, form: list[FormField]) -> None:
        boundary = secrets.token_hex(16)
        self._pieces: list[bytes | Upload] = []
        for field in form:
            head, value = f'--{boundary}\r\nContent-Disposition: form-data; name="{field.name}"', field.value
            if isinstance(value, Upload):
                head += f'; filename="{value.filename.translate(_FILENAME_ESCAPES)}"'
                head += f"\r\nContent-Type: {value.content_type}"
                self._pieces += [f"{head}\r\n\r\n".encode(), value, b"\r\n"]
            else:
                self._pieces.append(f"{head}\r\n\r\n{value}\r\n".encode())
        self._pieces.append(f"--{boundary}--\r\n".encode())
        size = sum(piece.size if isinstance(piece, Upload) else len(piece) for piece in self._pieces)
        self.headers = {
            "content-type": f"multipart/form-data; boundary={boundary}",
            "content-length": str(size),
        }

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self._pieces:
            if isinstance(piece, Upload):
                async for chunk in piece.chunks():
                    yield chunk
            else:
                yield piece


class _RelayedUsage(Struct):
    prompt_tokens: int | None = None
    input_tokens: int | None = None
    completion_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None


_Amount = Annotated[float, Meta(ge=0, le=1e9)]
# Where in an answer servers say what they bill by. A later place wins.
_UNIT_PATHS = [
    ("audio_seconds", ["duration"]),
    ("audio_seconds", ["usage", "seconds"]),
    ("searches", ["meta", "billed_units", "search_units"]),
]

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class RelayReader(ByteReader[Payload]):
    """JSON is passed on whole, server-sent events as each is complete, and anything else as it arrives."""

    def __init__(self, model: str | None) -> None:
        """`model` replaces the name in a JSON answer."""
        super().__init__()
        self.usage: Usage | None = None
        self.units: dict[str, float] = {}  # by the fields of `Units`
        self._model = model
        self._is_empty = True
        self._unsent = bytearray()  # the start of an event

    def whole(self, body: bytes) -> None:
        fields, self._is_empty = _fields_of(body), False
        self._inspect(fields)
        if self._model and "model" in fields:
            body = encode(fields | {"model": self._model})
        self.events.append(Payload(self.content_type, body, is_whole=True))

    def feed(self, data: bytes) -> None:
        self._is_empty = False
        if not self.content_type.startswith("text/event-stream"):
            return self.events.append(Payload(self.content_type, data))
        searched = max(len(self._unsent) - 3, 0)
        self._unsent += data
        ends = [(self._unsent.rfind(blank, searched), len(blank)) for blank in (b"\n\n", b"\r\n\r\n")]
        if end := max((start + length for start, length in ends if start >= 0), default=0):
            self._pass_events(end)

    def flush(self) -> None:
        if self._unsent:
            self._pass_events(len(self._unsent))
        if self._is_empty:  # such as the transcript of silence
            self.events.append(Payload(self.content_type, b"", is_whole=True))

    def _pass_events(self, end: int) -> None:
        """Those before an error are passed on, however the bytes were split."""
        lines, self._unsent = bytes(self._unsent[:end]).splitlines(keepends=True), self._unsent[end:]
        passed = 0
        try:
            for number, line in enumerate(lines, 1):
                if line.startswith(b"data:") and (b'"usage"' in line or b'"error"' in line):
                    with suppress(msgspec.DecodeError):
                        self._inspect(_fields_of(line[5:]))
                passed = passed if line.strip() else number
            passed = len(lines)
        finally:
            if passed:
                self.events.append(Payload(self.content_type, b"".join(lines[:passed])))

    def _inspect(self, fields: dict[str, Any]) -> None:
        """An error is raised, so that keys and addresses are taken out of it."""
        if "error" in fields and msgspec.json.decode(fields["error"]):
            raise upstream_error(encode(fields))
        for unit, (*outer, name) in _UNIT_PATHS:
            with suppress(KeyError, msgspec.ValidationError):
                inner = reduce(lambda found, key: _fields_of(found[key]), outer, fields)
                self.units[unit] = msgspec.json.decode(inner[name], type=_Amount, strict=False)
        with suppress(KeyError, msgspec.ValidationError):
            counts = msgspec.json.decode(fields["usage"], type=_RelayedUsage)
            written = counts.completion_tokens or counts.output_tokens or 0
            read = counts.prompt_tokens or counts.input_tokens or (counts.total_tokens or written) - written
            if read > 0 or written > 0:
                self.usage = Usage(max(read, 0), max(written, 0))


def _fields_of(body: bytes) -> dict[str, Any]:
    """Empty for JSON that is not an object."""
    try:
        return _decode_object(body)
    except msgspec.ValidationError:
        return {}
