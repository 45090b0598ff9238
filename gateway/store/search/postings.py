"""Which entries of a block have each term, so that a search reads only blocks where its terms meet.

The terms are dealt into parts by their hash, and a search fetches only the parts of its own. A part is text:
for each term a space, four digits of its hash, and a character for each entry that has it. Terms with one
hash share their entries, which can cost a needless read, and never a match.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from zlib import crc32

PARTS = 64


def place_of(term: str) -> tuple[int, str]:
    """Its part, and the text before its entries in that. About one absent term in 700 seems to be there."""
    hash = crc32(term.encode())
    return hash % PARTS, f" {hash >> 16:04x}"


def build(entries: Iterable[Iterable[str]]) -> list[bytes]:
    """The parts, from each entry's terms."""
    having: dict[str, str] = defaultdict(str)
    for number, terms in enumerate(entries):
        mark = chr(ord(" ") + 1 + number)
        for term in terms:
            having[term] += mark
    parts: list[dict[str, str]] = [defaultdict(str) for _ in range(PARTS)]
    for term, marks in having.items():
        part, key = place_of(term)
        parts[part][key] += marks
    return ["".join(map("".join, part.items())).encode() for part in parts]


def may_meet(parts: Sequence[bytes], keys: Sequence[str]) -> bool:
    """Whether one entry may have all these terms, each of which is given as its part and its key."""
    first, *others = (
        part.decode().partition(key)[2].partition(" ")[0] for part, key in zip(parts, keys, strict=True)
    )
    return bool(set(first).intersection(*others))
