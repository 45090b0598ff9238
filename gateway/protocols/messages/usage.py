"""Token counts. Anthropic's `input_tokens` leaves out the cached ones, and the core's includes them."""

from typing import Any

import msgspec

from gateway.core.events import Usage
from gateway.models import messages as wire
from gateway.protocols.messages.blocks import PROTOCOL
from gateway.protocols.wire import with_native

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def usage_to_wire(usage: Usage, shape: type[wire.Usage | wire.DeltaUsage] = wire.Usage) -> Any:
    struct = shape(
        input_tokens=max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_input_tokens=usage.cached_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
    )
    return with_native(PROTOCOL, struct, usage)


def usage_from_wire(fields: dict[str, Any]) -> Usage:
    fresh, output, read, written = msgspec.convert([fields.get(name) or 0 for name in _COUNTS], list[int])
    details = {name: value for name, value in fields.items() if name not in _COUNTS}
    return Usage(
        fresh + read + written, output, read, written, native={PROTOCOL: details} if details else None
    )
