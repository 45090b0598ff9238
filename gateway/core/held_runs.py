"""How the runs of tools that have finished still reach the answer when a turn is cancelled.

A framework or the tool loop yields the runs that it holds when it is cancelled, so they pass the user's agent
and hooks, which may redact them. But a cancel may find the stream's reader busy, as with a commit. Closing
the stream would then lose those runs, since a generator that is being closed cannot yield.
"""

import asyncio
from contextlib import suppress

from gateway.core.context import Context
from gateway.core.events import Events
from gateway.core.items import ToolRun

MAX_EVENTS = 10_000  # for an agent that swallows the cancel, and yields without end

STOPPED = "This call was stopped while it ran, and may have taken effect."


async def remaining_tool_runs(events: Events, ctx: Context) -> list[ToolRun]:
    """Cancel a stream that its reader is about to close, and return the tool runs that it yields then."""
    runs: list[ToolRun] = []
    if not (ctx.may_hold_tool_runs and (task := asyncio.current_task())):
        return runs
    with suppress(asyncio.CancelledError):  # one that is on its way would cut the stream's cleanup short
        await asyncio.sleep(0)
    task.cancel()  # it is raised where the stream next waits
    try:
        with suppress(asyncio.CancelledError):
            for _ in range(MAX_EVENTS):
                if (event := await anext(events, None)) is None:
                    break
                if type(event) is ToolRun:
                    runs.append(event)
    finally:
        with suppress(asyncio.CancelledError):  # the stream may have ended without waiting
            await asyncio.sleep(0)
        task.uncancel()
    return runs


async def raise_pending_cancel() -> None:
    """Called after a yield, so that a stream which is read only for its tool runs starts no more work."""
    if (task := asyncio.current_task()) and task.cancelling():
        await asyncio.sleep(0)
