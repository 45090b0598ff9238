"""What all protocols' translations share: reading a request, and framing an answer."""

import mimetypes
from collections.abc import Callable, Collection
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.items import Carrier, Native
from gateway.core.paths import overlaid
from gateway.models.decode import InvalidRequest, decode

T = TypeVar("T")

encode = msgspec.json.Encoder().encode


def parse(body: bytes, type: type[T]) -> tuple[T, dict[str, Any]]:
    """A request's struct, and its unknown fields by path."""
    try:
        # Only a request for a model can reach a server that knows more types than the gateway does.
        return decode(body, type, open_types=hasattr(type, "model"))
    except InvalidRequest as error:
        raise GatewayError(error.message, param=error.param) from None


def unmapped_fields(struct: msgspec.Struct, translated: Collection[str], prefix: str = "") -> dict[str, Any]:
    """The fields that are set and were not translated, so that a field new to a schema gets a verdict."""
    read, unset, wire_names = _untranslated(type(struct), frozenset(translated))
    if (values := read(struct)) == unset:
        return {}
    pairs = zip(wire_names, values, strict=False)
    return {prefix + name: msgspec.to_builtins(value) for name, value in pairs if value is not None}


@cache
def _untranslated(
    kind: type[msgspec.Struct], translated: frozenset[str]
) -> tuple[Callable[[Any], tuple[Any, ...]], tuple[Any, ...], list[str]]:
    """A reader of those fields, what it gives if none is set, and their names on the wire."""
    pairs = zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True)
    names = {name: wire_name for name, wire_name in pairs if wire_name not in translated}
    padding = ("__class__",) * 2  # so that it gives a tuple, however few the names are
    return attrgetter(*names, *padding), (*(None for _ in names), kind, kind), list(names.values())


def carried(protocol: str, struct: msgspec.Struct, translated: Collection[str]) -> Native | None:
    """An item's, part's or tool's unmapped fields, to ride along on it."""
    fields = unmapped_fields(struct, translated)
    return {protocol: fields} if fields else None


def with_native(protocol: str, struct: msgspec.Struct, carrier: Carrier) -> Any:
    """The struct, or plain JSON if the carrier has fields of this protocol to put back."""
    if carrier.native and (fields := carrier.native.get(protocol)):
        return overlaid(msgspec.to_builtins(struct), fields)
    return struct


def spelled(struct: msgspec.Struct, *names: str) -> dict[str, Any]:
    """Those of these fields that are set, for `Work.spelled`."""
    return {name: value for name in names if (value := getattr(struct, name, None)) is not None}


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def file_url(data: str, name: str | None) -> str:
    """OpenAI's `file_data`, which is a data URL or bare base64, as a data URL."""
    if data.startswith("data:"):
        return data
    return f"data:{mimetypes.guess_type(name or '')[0] or 'application/pdf'};base64,{data}"


def one_line(data: bytes) -> bytes:
    """Escape the Unicode line separators, at which some clients' SSE readers would split a frame."""
    if data.isascii():
        return data
    return (
        data.replace(b"\xe2\x80\xa8", b"\\u2028")
        .replace(b"\xe2\x80\xa9", b"\\u2029")
        .replace(b"\xc2\x85", b"\\u0085")
    )


def data_frame(value: Any) -> bytes:
    return b"data: %b\n\n" % one_line(encode(value))


def event_frame(event: msgspec.Struct) -> bytes:
    """A frame named after the struct's tag."""
    name = str(event.__struct_config__.tag).encode()
    return b"event: %b\ndata: %b\n\n" % (name, one_line(encode(event)))
