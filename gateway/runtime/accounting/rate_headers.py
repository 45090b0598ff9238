"""What is left of a rate limit, in the headers of the client's vendor."""

import math
import time
from collections.abc import Sequence

from gateway.runtime.accounting.allowance import Allowance, Bucket

Headers = list[tuple[bytes, bytes]]


def rate_headers(allowances: Sequence[Allowance], protocol: str) -> Headers:
    """For each unit, of the key or the tenant that has less left."""
    spell = _anthropic if protocol == "messages" else _openai
    units = {
        "requests": [_state(each.requests, -each.permits) for each in allowances if each.requests],
        "tokens": [_state(each.tokens, each.prompts.used) for each in allowances if each.tokens],
    }
    return [
        (name.encode(), str(value).encode())
        for unit, states in units.items()
        if states
        for name, value in spell(unit, *min(states)).items()
    ]


def _state(bucket: Bucket, more: int) -> tuple[int, int, int]:
    """What remains, the limit, and the seconds until all of it is there again."""
    used = max(0, bucket.used + more)
    return max(0, int(bucket.limit - used)), bucket.limit, math.ceil(used * 60 / bucket.limit)


def _openai(unit: str, remaining: int, limit: int, seconds: int) -> dict[str, object]:
    return {
        f"x-ratelimit-limit-{unit}": limit,
        f"x-ratelimit-remaining-{unit}": remaining,
        f"x-ratelimit-reset-{unit}": f"{seconds // 60}m{seconds % 60}s" if seconds >= 60 else f"{seconds}s",
    }


def _anthropic(unit: str, remaining: int, limit: int, seconds: int) -> dict[str, object]:
    reset = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
    return {
        f"anthropic-ratelimit-{unit}-limit": limit,
        f"anthropic-ratelimit-{unit}-remaining": remaining,
        f"anthropic-ratelimit-{unit}-reset": reset,
    }
