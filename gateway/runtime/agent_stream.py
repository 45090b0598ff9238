"""An agent's yields and its checkpoints as one stream of events."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from gateway.core.context import Context
from gateway.core.events import BREAK, Checkpoint, Event, Events, Progress
from gateway.core.held_runs import raise_pending_cancel, remaining_tool_runs
from gateway.core.items import ToolCall, ToolRun

Cleanup = Callable[[], Awaitable[None]]


class InlineStream:
    """Runs the agent in its reader's task. An added event goes out before the agent's next part."""

    def __init__(self) -> None:
        self._added: deque[Event] = deque()

    async def add(self, event: Event) -> None:
        self._added.append(event)

    async def events(self, parts: Events, cleanup: Cleanup) -> Events:
        added = self._added
        try:
            async for part in parts:
                while added:
                    yield added.popleft()
                yield part
                if type(part) is ToolCall:
                    yield BREAK  # it is whole, and the client can run it while the agent goes on
            while added:
                yield added.popleft()
        except Exception:
            while added:
                yield added.popleft()
            raise
        finally:
            try:
                await parts.aclose()
            finally:
                await cleanup()


class TaskStream:
    """Runs the agent in a task of its own, so that `add` can wait until the event has been handled."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._waiting: asyncio.Queue[tuple[Event, asyncio.Future[None]] | None] = asyncio.Queue()
        self._is_closed = False
        self._has_new_output = False

    async def add(self, event: Event) -> None:
        if self._is_closed:
            if type(event) is not ToolRun:
                raise asyncio.CancelledError
            return self._waiting.put_nowait((event, asyncio.Future()))
        self._has_new_output = type(event) is not Checkpoint and (
            self._has_new_output or not isinstance(event, Progress)
        )
        handled = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((event, handled))
        await handled

    async def add_if_new_output(self, checkpoint: Checkpoint) -> None:
        if self._has_new_output:
            await self.add(checkpoint)

    async def events(self, parts: Events, cleanup: Cleanup) -> Events:
        agent = asyncio.create_task(self._forward(InlineStream().events(parts, cleanup)))
        try:
            while entry := await self._waiting.get():
                event, handled = entry
                yield event
                await raise_pending_cancel()
                if not handled.done():
                    handled.set_result(None)
            if failure := await agent:
                raise failure
        except asyncio.CancelledError:
            # A cancelled agent may still yield the tool runs that it had held back.
            await self._close(agent)
            while not self._waiting.empty():
                if (entry := self._waiting.get_nowait()) and type(entry[0]) is ToolRun:
                    yield entry[0]
            raise
        finally:
            await self._close(agent)

    async def _close(self, agent: asyncio.Task[BaseException | None]) -> None:
        self._is_closed = True
        if agent.cancel():
            with suppress(asyncio.CancelledError):
                await agent

    async def _forward(self, events: Events) -> BaseException | None:
        """Returns the agent's failure: a task that raised SystemExit would stop the event loop."""
        try:
            async with aclosing(events):
                async for event in events:
                    try:
                        await self.add(event)
                    except asyncio.CancelledError:
                        for run in await remaining_tool_runs(events, self._ctx):
                            await self.add(run)
                        raise
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as failure:
            return failure
        finally:
            self._waiting.put_nowait(None)
        return None
