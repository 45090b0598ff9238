"""A signature that leaves its vendor's own protocol says who made it, so that it goes back only there.

Clients carry the tag for us, so it needs no state. It is no secret: a vendor checks its own signatures.
"""

from msgspec import Struct

_TAG = "gws:"


class Signature(Struct):
    vendor: str  # "" if it is not known
    protocol: str
    value: str

    def tagged(self) -> str:
        return f"{_TAG}{self.vendor}:{self.protocol}:{self.value}"


def tagged_signature(text: str | None) -> Signature | None:
    if not (text and text.startswith(_TAG)):
        return None
    fields = text.removeprefix(_TAG).split(":", 2)
    return Signature(*fields) if len(fields) == 3 else None
