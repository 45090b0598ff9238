"""The answer of `/responses/compact`, which is never streamed."""

import time

from gateway.core.items import Item
from gateway.core.outcome import Outcome
from gateway.models import responses as wire
from gateway.protocols.responses.items import item_to_wire, usage_to_wire
from gateway.protocols.wire import encode


def compacted(id: str, retained: list[Item], outcome: Outcome) -> bytes:
    if outcome.error:
        raise outcome.error
    output = [item_to_wire(item) for item in retained + outcome.answers[0].items]
    usage = usage_to_wire(outcome.usage)
    return encode(wire.CompactedResponse(id=id, created_at=int(time.time()), output=output, usage=usage))
