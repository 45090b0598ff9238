"""Whose a Messages signature or a Responses `encrypted_content` is. `chat/signatures.py` has Chat's."""

from gateway.core.items import REDACTED
from gateway.core.signatures import Signature, tagged_signature
from gateway.core.turn import Turn
from gateway.protocols.client import Dialect

_OWNERS = {"messages": "anthropic", "responses": "openai", "chat": "generic"}
_OPENAI_PREFIX = "gAAAA"


def vendor_of(dialect: Dialect, protocol: str) -> str:
    return dialect.vendor or _OWNERS[protocol]


def for_client(value: str, turn: Turn, dialect: Dialect, protocol: str) -> str:
    """A vendor's own client gets it unchanged, and can take the conversation straight to that vendor."""
    vendor = vendor_of(dialect, protocol)
    if turn.protocol == protocol and vendor == _OWNERS[protocol]:
        return value
    return Signature(vendor, protocol, value).tagged()


def for_server(text: str, turn: Turn, dialect: Dialect, protocol: str) -> str | None:
    """None if another vendor made it."""
    signature = tagged_signature(text)
    if signature is None:
        origin = turn.protocol if turn.protocol in ("messages", "responses") else protocol
        if text.startswith((_OPENAI_PREFIX, REDACTED)):
            origin = "messages" if text.startswith(REDACTED) else "responses"
        signature = Signature(_OWNERS[origin], origin, text)
    is_own = (signature.vendor, signature.protocol) == (vendor_of(dialect, protocol), protocol)
    return signature.value if is_own else None
