"""How long a run that has begun waits for a store that is away."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from gateway.runtime.runtime import Runtime
from gateway.store.database import CommitUnknown, StoreUnavailable

T = TypeVar("T")

BACKGROUND_PATIENCE_SECONDS = 300
RETRY_SECONDS = 0.2


async def persistently(
    runtime: Runtime, attempt: Callable[[], Awaitable[T]], background: bool, in_doubt: bool = False
) -> T:
    """The attempt must be safe to repeat. `in_doubt` says that an earlier one may have been committed."""
    deadline = monotonic() + (BACKGROUND_PATIENCE_SECONDS if background else runtime.settings.lease / 2)
    while True:
        try:
            return await attempt()
        except StoreUnavailable as error:
            in_doubt = in_doubt or isinstance(error, CommitUnknown)
            if monotonic() > deadline or not runtime.drain.seconds_left:
                raise CommitUnknown() if in_doubt else error from None
            await asyncio.sleep(RETRY_SECONDS)
