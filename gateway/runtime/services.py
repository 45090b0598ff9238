"""What all runs of one gateway share."""

import asyncio
from collections.abc import Collection

from msgspec import Struct, field

from gateway.core.observer import Observer
from gateway.runtime.alarms import Alarms
from gateway.runtime.leases import Leases
from gateway.runtime.models import Models
from gateway.runtime.seal import Sealer
from gateway.store import Store


class Limits(Struct, frozen=True, kw_only=True):
    items: int
    input_bytes: int
    output_chars: int
    run_seconds: float
    runs: int
    cleanup_seconds: float = 10  # for a cancelled handler's `finally`
    first_event_seconds: float = 15  # until then, a model's refusal is an HTTP error


class Services(Struct, kw_only=True):
    models: Models
    store: Store
    sealer: Sealer
    leases: Leases
    limits: Limits
    observers: list[Observer]
    ignore_fields: Collection[str]
    steering: bool
    alarms: Alarms = field(default_factory=Alarms)
    draining: asyncio.Event = field(default_factory=asyncio.Event)
