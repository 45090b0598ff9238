"""Ids. An item's id holds its response's key, so the store finds most items without an index."""

import os
import re
import time
from collections.abc import Callable
from itertools import count

KEY_LENGTH = 32
FOUNDRY_PREFIX = "caresp_"
PARTITION_LENGTH = 18
CLIENT_ID = re.compile(r"[A-Za-z0-9_.:-]{1,256}")  # what a client may choose as an id

IdMaker = Callable[[str], str]


# Fetched many at a time, since each call to the system also hands the interpreter to another thread.
_random: list[str] = []
os.register_at_fork(after_in_child=_random.clear)


def random_hex() -> str:
    """128 random bits."""
    while True:
        try:
            return _random.pop()
        except IndexError:
            _random.extend(os.urandom(16 * 256).hex(" ", 16).split())


def new_uuid() -> str:
    """A UUID4, at a tenth of the standard library's cost."""
    h = random_hex()
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-{'89ab'[int(h[16], 16) & 3]}{h[17:20]}-{h[20:]}"


def new_key() -> str:
    """Time first, so that an index of keys grows at its end; then 80 random bits."""
    return f"{time.time_ns() // 1_000_000:012x}{random_hex()[:20]}"


def new_id(prefix: str) -> str:
    return f"{prefix}_{new_key()}"


def item_ids(response_id: str) -> IdMaker:
    """A maker of ids for the items of one response. Call it with the id's prefix."""
    if response_id.startswith(FOUNDRY_PREFIX):
        return lambda prefix: f"{prefix}_{partition_of(response_id)}{new_key()}"
    key = response_id.removeprefix("resp_")
    if len(key) != KEY_LENGTH or not key.isalnum():
        key = new_key()
    numbers = count()
    return lambda prefix: f"{prefix}_{key}{next(numbers):04x}"


def partition_of(id: str) -> str:
    """The key that Foundry's related ids share. Empty for an id of another form."""
    body = id.partition("_")[2]
    return body[:PARTITION_LENGTH] if len(body) == PARTITION_LENGTH + KEY_LENGTH else ""


def response_of(item_id: str) -> str:
    """The response that would have made this item id."""
    return "resp_" + item_id.rpartition("_")[2][:KEY_LENGTH]
