"""Token counts. Anthropic's `input_tokens` leaves out the cached ones, and the core's includes them."""

from typing import Any

import msgspec

from gateway.core.events import Usage
from gateway.models import messages as wire
from gateway.protocols.messages.blocks import PROTOCOL
from gateway.protocols.wire import with_native

_TRANSLATED = frozenset(
    {
        *("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        *("output_tokens", "output_tokens_details"),
    }
)


def usage_to_wire(usage: Usage, shape: type[wire.Usage | wire.DeltaUsage] = wire.Usage) -> Any:
    struct = shape(
        input_tokens=max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens),
        cache_read_input_tokens=usage.cached_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        output_tokens_details=wire.OutputTokensDetails(thinking_tokens=usage.reasoning_tokens),
    )
    return with_native(PROTOCOL, struct, usage)


def usage_from_wire(fields: dict[str, Any]) -> Usage:
    counts = msgspec.convert(fields, wire.Usage)
    read, written = counts.cache_read_input_tokens or 0, counts.cache_creation_input_tokens or 0
    thought = counts.output_tokens_details.thinking_tokens if counts.output_tokens_details else 0
    usage = Usage(counts.input_tokens + read + written, counts.output_tokens, read, written, thought)
    if details := {name: value for name, value in fields.items() if name not in _TRANSLATED}:
        usage.native = {PROTOCOL: details}
    return usage
