"""Runs the store's janitor."""

import asyncio
from contextlib import suppress
from itertools import count

from gateway.store.database import StoreUnavailable
from gateway.store.janitor import Janitor

SWEEP_SECONDS = 60


async def tidy_forever(janitor: Janitor, retention_seconds: float | None) -> None:
    every = max(1, int(min(SWEEP_SECONDS, (retention_seconds or SWEEP_SECONDS * 4) / 4)))
    for second in count(1):
        await asyncio.sleep(1)
        with suppress(StoreUnavailable):
            await janitor.make_room()
            if second % every == 0:
                await janitor.expire()
                if retention_seconds:
                    await janitor.retain(retention_seconds)
