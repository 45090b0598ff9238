"""Chat has no place for a signature, so vendors add their own. In the core, those are signed reasoning.

Gemini puts `extra_content` on a call or a message, and OpenRouter puts `reasoning_details` on a message.
A Chat client gets each back in its place. It gets other protocols' signatures as `reasoning_details` too.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.items import Native, Reasoning
from gateway.core.signatures import Signature, tagged_signature
from gateway.models import chat as wire
from gateway.protocols.choices import PROTOCOL
from gateway.protocols.client import Dialect
from gateway.protocols.signatures import vendor_of
from gateway.protocols.wire import encode

DETAILS, EXTRA_CONTENT = "reasoning_details", "extra_content"

# The key of `native` under which reasoning names the fields that it came in, if not just `reasoning_content`.
CAME_IN = "chat.reasoning"

_SIGNED_PATH = re.compile(rf"messages\[(\d+)\]\.(?:tool_calls\[(\d+)\]\.)?({DETAILS}|{EXTRA_CONTENT})")


class SignedFields(Struct, omit_defaults=True):
    fields: dict[str, Any] = {}
    on_call: bool = False  # they belong to the next call, not to the message
    reasoning_field: str | None = None  # the only one in which the server sent its reasoning

    def signature(self, vendor: str) -> str:
        return Signature(vendor, PROTOCOL, urlsafe_b64encode(encode(self)).decode()).tagged()


def came_in(reasoning_content: str | None, reasoning: str | None) -> Native | None:
    if not reasoning:
        return None
    return {CAME_IN: {"reasoning": True} | ({"reasoning_content": True} if reasoning_content else {})}


def signed_fields(reasoning: Reasoning, dialect: Dialect | None = None) -> SignedFields | None:
    """What its signature stands for. With a dialect, only what that server is to get."""
    signature = tagged_signature(reasoning.signature)
    if signature is None or signature.protocol != PROTOCOL:
        return None
    names: tuple[str, ...] = (DETAILS, EXTRA_CONTENT)  # a client could write any others into the signature
    if dialect and not signature.vendor:
        names = dialect.signed_fields
    elif dialect and signature.vendor != vendor_of(dialect, PROTOCOL):
        return None
    try:
        signed = msgspec.json.decode(urlsafe_b64decode(signature.value), type=SignedFields)
    except (ValueError, RecursionError):
        return None
    signed.fields = {name: value for name, value in signed.fields.items() if name in names}
    return signed


def add_signed(message: dict[str, Any], fields: dict[str, Any]) -> None:
    """A message may have several runs of reasoning, each with its details."""
    for name, value in fields.items():
        if isinstance(value, list) and isinstance(message.get(name), list):
            message[name] += value
        else:
            message[name] = value


def as_detail(reasoning: Reasoning, index: int) -> dict[str, Any]:
    """For a signature of another protocol, which is good only with its own text."""
    detail = {"type": "reasoning.text", "text": reasoning.text, "signature": reasoning.signature}
    return {DETAILS: [detail | {"index": index}]}


def take_signed(
    extra: dict[str, Any], messages: list[wire.Message]
) -> dict[tuple[int, int | None], list[Reasoning]]:
    """Takes them out of a request's unknown fields. By the number of the message, and of its call if any."""
    taken: dict[tuple[int, int | None], list[Reasoning]] = {}
    for found in [found for path in extra if (found := _SIGNED_PATH.fullmatch(path))]:
        message, call, name = found.groups()
        if type(messages[int(message)]) is not wire.AssistantMessage:
            continue
        items = taken.setdefault((int(message), int(call) if call else None), [])
        value = extra.pop(found[0])
        if name == DETAILS and isinstance(value, list):
            items += [
                Reasoning(each.get("text") or "", each["signature"]) for each in value if _is_ours(each)
            ]
            value = [each for each in value if not _is_ours(each)]
        if value:
            items.append(Reasoning(signature=SignedFields({name: value}, bool(call)).signature("")))
    return taken


def _is_ours(detail: Any) -> bool:
    match detail:
        case {"signature": str(signature)} if isinstance(detail.get("text") or "", str):
            return tagged_signature(signature) is not None
    return False


def joined_details(fragments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A stream sends each detail's text in pieces, and its signature last."""
    details: list[dict[str, Any]] = []
    texts: list[list[str]] = []
    for fragment in fragments:
        key = _text_key(fragment)
        last = details[-1] if details else {}
        is_same = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        if not (key and is_same and not last.get("signature")):
            details.append(last := dict(fragment))
            texts.append([])
        last |= {name: value for name, value in fragment.items() if value}
        if key and isinstance(fragment.get(key), str):
            texts[-1].append(fragment[key])
    return [
        detail | {_text_key(detail): "".join(pieces)} if pieces else detail
        for detail, pieces in zip(details, texts, strict=True)
    ]


def _text_key(detail: dict[str, Any]) -> str:
    return {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(detail.get("type")), "")
