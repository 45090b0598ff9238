"""An agent's yields and its checkpoints as one stream of events."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar

from gateway.core.context import Context
from gateway.core.events import BREAK, Checkpoint, Event, Events, Progress
from gateway.core.held_runs import raise_pending_cancel, remaining_tool_runs
from gateway.core.items import ToolCall, ToolRun
from gateway.runtime.task_switch import TaskSwitch, Wakeup

Cleanup = Callable[[], Awaitable[None]]

_enclosing: ContextVar["TaskStream | None"] = ContextVar("enclosing_stream", default=None)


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

    def __init__(self, ctx: Context, switch: TaskSwitch) -> None:
        self._ctx = ctx
        self._switch = switch
        self._waiting: deque[tuple[Event, Wakeup] | None] = deque()
        self._reader: Wakeup | None = None
        self._is_closed = False
        self._has_new_output = False

    async def add(self, event: Event) -> None:
        if self._is_closed:
            if type(event) is not ToolRun:
                raise asyncio.CancelledError
            return self._put((event, Wakeup()))
        self._has_new_output = type(event) is not Checkpoint and (
            self._has_new_output or not isinstance(event, Progress)
        )
        self._put((event, handled := Wakeup()))
        await handled

    async def add_if_from_agent(self, event: Event) -> None:
        """A hook is this stream's reader, so it would wait for ever for an event of its own."""
        if _enclosing.get() is self:
            await self.add(event)

    async def add_if_new_output(self, checkpoint: Checkpoint) -> None:
        if self._has_new_output:
            await self.add(checkpoint)

    def events(self, parts: Events, cleanup: Cleanup) -> Events:
        return self.merged_with(InlineStream().events(parts, cleanup))

    async def merged_with(self, events: Events) -> Events:
        agent = asyncio.create_task(self._forward(events))
        try:
            while entry := await self._take():
                event, handled = entry
                yield event
                await raise_pending_cancel()
                self._switch.wake(handled)
            if failure := await agent:
                raise failure
        except asyncio.CancelledError:
            # A cancelled agent may still yield the tool runs that it had held back.
            await self._close(agent)
            while self._waiting:
                if (entry := self._waiting.popleft()) and type(entry[0]) is ToolRun:
                    yield entry[0]
            raise
        finally:
            await self._close(agent)

    def _put(self, entry: tuple[Event, Wakeup] | None) -> None:
        self._waiting.append(entry)
        if self._reader:
            self._switch.wake(self._reader)

    async def _take(self) -> tuple[Event, Wakeup] | None:
        if not self._waiting:
            self._reader = Wakeup()
            try:
                await self._reader
            finally:
                self._reader = None
        return self._waiting.popleft()

    async def _close(self, agent: asyncio.Task[BaseException | None]) -> None:
        self._is_closed = True
        if agent.cancel():
            with suppress(asyncio.CancelledError):
                await agent

    async def _forward(self, events: Events) -> BaseException | None:
        """Returns the agent's failure: a task that raised SystemExit would stop the event loop."""
        _enclosing.set(self)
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
            self._put(None)
        return None
