"""What a caller has left of a rate limit."""

from typing import Literal, NamedTuple


class RateLeft(NamedTuple):
    remaining: int
    limit: int
    seconds: int  # until all of it is there again
    unit: Literal["requests", "tokens"]
