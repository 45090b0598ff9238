"""Ids. An item's id holds its response's key, so the store finds most items without an index."""

import re
import secrets
import time
from collections.abc import Callable
from itertools import count

KEY_LENGTH = 32
CLIENT_ID = re.compile(r"[A-Za-z0-9_.:-]{1,256}")  # what a client may choose as an id

IdMaker = Callable[[str], str]


def new_key() -> str:
    """Time first, so that an index of keys grows at its end; then 80 random bits."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def new_id(prefix: str) -> str:
    return f"{prefix}_{new_key()}"


def item_ids(response_id: str) -> IdMaker:
    """A maker of ids for the items of one response. Call it with the id's prefix."""
    key = response_id.removeprefix("resp_")
    if len(key) != KEY_LENGTH or not key.isalnum():
        key = new_key()
    numbers = count()
    return lambda prefix: item_id(prefix, key, next(numbers))


def item_id(prefix: str, key: str, number: int) -> str:
    return f"{prefix}_{key}{number:04x}"


def response_of(id: str) -> str:
    """The response that would have made this item id."""
    return "resp_" + id.rpartition("_")[2][:KEY_LENGTH]
