"""What is left of a rate limit, in the headers of the client's vendor."""

import time
from collections.abc import Sequence

from gateway.core.rates import RateLeft
from gateway.protocols.errors import Envelope, anthropic_error


def rate_headers(rates: Sequence[RateLeft], envelope: Envelope) -> dict[bytes, bytes]:
    spell = _anthropic if envelope is anthropic_error else _openai
    return {name.encode(): str(value).encode() for rate in rates for name, value in spell(*rate).items()}


def _openai(remaining: int, limit: int, seconds: int, unit: str) -> dict[str, object]:
    return {
        f"x-ratelimit-limit-{unit}": limit,
        f"x-ratelimit-remaining-{unit}": remaining,
        f"x-ratelimit-reset-{unit}": f"{seconds // 60}m{seconds % 60}s" if seconds >= 60 else f"{seconds}s",
    }


def _anthropic(remaining: int, limit: int, seconds: int, unit: str) -> dict[str, object]:
    reset = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
    return {
        f"anthropic-ratelimit-{unit}-limit": limit,
        f"anthropic-ratelimit-{unit}-remaining": remaining,
        f"anthropic-ratelimit-{unit}-reset": reset,
    }
