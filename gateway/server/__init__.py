"""Hypercorn or uvicorn, set up for life behind a load balancer."""

import asyncio
from collections.abc import Callable

MAX_HEADER_BYTES = 64 * 1024
LAST_WRITES_SECONDS = 1  # after the drain, for the last events to leave

ProtocolFactory = Callable[[], asyncio.Protocol]
