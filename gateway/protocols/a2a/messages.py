"""A client's message as the turn that starts a task."""

import re
from base64 import b64decode, b64encode
from mimetypes import guess_type
from os.path import splitext
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.files import UNKNOWN_TYPE
from gateway.core.items import Message, Part, Text
from gateway.core.turn import Turn
from gateway.models import a2a as wire
from gateway.protocols.a2a.errors import CONTENT_TYPE_NOT_SUPPORTED, push_not_supported
from gateway.protocols.a2a.protojson import JSON_NULL
from gateway.protocols.media import media_part
from gateway.protocols.wire import encode

PROTOCOL = "a2a"  # also the key of `ctx.metadata` that holds A2A's own fields

_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]{1,127}/[\w!#$&^.+-]{1,127}", re.ASCII)


def check_request(request: wire.SendMessageRequest) -> None:
    """Check what the schema cannot say, and leave each part in the one spelling that a history shows."""
    if request.configuration and request.configuration.taskPushNotificationConfig:
        raise push_not_supported()
    if request.message.role != "ROLE_USER":
        raise GatewayError("A client's message has the role ROLE_USER.", param="message.role")
    for index, part in enumerate(request.message.parts):
        others = sum(each is not None for each in (part.text, part.raw, part.url))
        if others and part.data is JSON_NULL:  # some clients write each field that is not set as null
            part.data = None
        if others + (part.data is not None) != 1:
            param = f"message.parts[{index}]"
            raise GatewayError(f"'{param}' must have exactly one of text, raw, url and data.", param=param)
        if part.raw is not None:
            part.raw = _standard_base64(part.raw, f"message.parts[{index}].raw")


def first_turn(request: wire.SendMessageRequest, model: str, base_url: str) -> tuple[Turn, list[str]]:
    """With the fields that are ignored."""
    parts = [
        _content(part, f"message.parts[{index}]", base_url)
        for index, part in enumerate(request.message.parts)
    ]
    sources = {"metadata": request.metadata or {}, "message.metadata": request.message.metadata or {}}
    metadata = sources["metadata"] | sources["message.metadata"] | {PROTOCOL: _own_fields(request)}
    ignored = [
        f"{path}.{name}"
        for path, given in sources.items()
        for name, value in given.items()
        if metadata[name] != value
    ]
    return Turn(protocol=PROTOCOL, model=model, input=[Message("user", parts)], metadata=metadata), ignored


def _own_fields(request: wire.SendMessageRequest) -> dict[str, Any]:
    message = request.message
    described = [
        _those_set(filename=part.filename, mediaType=part.mediaType, metadata=part.metadata)
        for part in message.parts
    ]
    return _those_set(
        messageId=message.messageId,
        taskId=message.taskId,
        contextId=message.contextId,
        referenceTaskIds=message.referenceTaskIds,
        extensions=message.extensions,
        acceptedOutputModes=request.configuration and request.configuration.acceptedOutputModes,
        parts=any(described) and described,
    )


def _those_set(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _content(part: wire.Part, param: str, base_url: str) -> Part:
    if part.text is not None:
        return Text(part.text)
    if part.data is not None:
        return Text(encode(part.data).decode())
    media_type = _media_type(part, param)
    if not (url := part.url if part.raw is None else f"data:{media_type};base64,{part.raw}"):
        raise GatewayError(f"'{param}.url' is empty.", param=f"{param}.url")
    return media_part(url, media_type, part.filename or None, base_url)


def _media_type(part: wire.Part, param: str) -> str:
    if not part.mediaType:
        return _guessed_media_type(part.filename or part.url or "")
    media_type = part.mediaType.partition(";")[0].strip().lower()
    if not _MEDIA_TYPE.fullmatch(media_type):
        message = f"'{param}.mediaType' must be a media type, such as application/pdf."
        raise CONTENT_TYPE_NOT_SUPPORTED.error(message, f"{param}.mediaType")
    return media_type


def _guessed_media_type(name: str) -> str:
    """`name` may be a URL, and need not be a valid one."""
    if name.startswith("data:") and (declared := _MEDIA_TYPE.match(name, len("data:"))):
        return declared[0].lower()
    return guess_type(f"file{splitext(name.partition('?')[0])[1]}")[0] or UNKNOWN_TYPE


def _standard_base64(text: str, param: str) -> str:
    """ProtoJSON also allows the alphabet for URLs, and no padding."""
    text = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return b64encode(b64decode(text + "=" * (-len(text) % 4), validate=True)).decode()
    except ValueError:
        raise GatewayError(f"'{param}' is not valid base64.", param=param) from None
