"""A framework's run, made durable by recording its model calls and tool calls from the framework's hooks.

After a crash or a pause the run starts again, and each call that had finished is answered from the journal.
The hooks emit all output again, and the runtime drops what the client already has.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import astuple

from gateway.backends.adapters.dependencies import Dependencies
from gateway.backends.adapters.inner_agents import CallScope, enclosing_call
from gateway.backends.adapters.parallel_calls import ParallelCalls
from gateway.core.context import Context
from gateway.core.events import Event, Events, Progress, Usage
from gateway.core.held_runs import raise_pending_cancel
from gateway.core.ids import new_key
from gateway.core.items import ToolRun
from gateway.core.questions import Approval, ToolUse
from gateway.runtime.durable.values import fingerprint

T = TypeVar("T")

MAX_WAITING_EVENTS = 256

_runs_started: WeakKeyDictionary[Context, Counter[str]] = WeakKeyDictionary()
_run_of_tool: ContextVar["RecordedRun | None"] = ContextVar("run_of_tool", default=None)


class RecordedRun:
    def __init__(
        self, ctx: Context, agent_name: str, total_usage: Callable[[], Usage] = Usage, deps: Any = None
    ) -> None:
        """`total_usage` is the framework's own count, which includes the agents that its tools call."""
        self.ctx = ctx
        self.deps = Dependencies(deps)
        self.model_calls = 0  # that have been answered
        self.emitted: list[Event] = []
        self.has_own_spans = False  # the framework makes the spans of its tools
        self._calls = ParallelCalls()
        self._total_usage = total_usage
        self._counted = Usage()
        self._waiting: deque[Event | asyncio.Future[None]] = deque()
        self._running: dict[str, ToolRun] = {}  # by step, what the answer gets if the call is stopped
        self._cancelled: list[ToolRun] = []  # the same, for those stopped since the model last answered
        self._has_news = asyncio.Event()
        self._names: Counter[str] = Counter()
        # An agent may relay several runs in one turn. The key tells apart those inside different steps.
        stem = fingerprint(agent_name)[:8]
        started, place = _runs_started.setdefault(ctx, Counter()), ctx.step_key(stem)
        started[place] += 1
        self._stem = f"{stem}.{started[place]}"
        self._restarts = 0

    @property
    def prefix(self) -> str:
        """Of the names in the journal."""
        return f"{self._stem}.{self._restarts}"

    def start_again(self) -> None:
        """The framework goes on from a snapshot of its own, so the calls before it will not be replayed."""
        self._restarts += 1
        self.model_calls = 0

    async def events(self, run: Callable[[], Coroutine[Any, Any, None]]) -> Events:
        """Call `run` in a task of its own, and yield what is emitted meanwhile."""
        context = copy_context()
        context.run(enclosing_call.set, None)  # a tool may relay to an agent, whose calls this run records
        task = asyncio.create_task(run(), context=context)
        task.add_done_callback(lambda _: self._has_news.set())
        try:
            while self._waiting or not task.done():
                if not self._waiting:
                    self._has_news.clear()
                    await self._has_news.wait()
                elif not isinstance(entry := self._waiting.popleft(), asyncio.Future):
                    yield entry
                    await raise_pending_cancel()
                elif not entry.done():
                    entry.set_result(None)
            if not task.cancelled() and task.exception():
                for tool_run in self._unreported([*self._running.values(), *self._cancelled]):
                    yield tool_run
            task.result()
        except asyncio.CancelledError:
            # A tool that ran is not forgotten, even if its run was held back or still waits here.
            stopped = [] if self.ctx.discards_tool_runs else list(self._running.values())
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            finished = [entry for entry in self._waiting if isinstance(entry, ToolRun)]
            ids = {each.call_id for each in finished}  # a tool may end though it is cancelled
            for tool_run in [*finished, *(each for each in stopped if each.call_id not in ids)]:
                yield tool_run
            raise
        finally:
            task.cancel()
            try:
                await asyncio.gather(task, return_exceptions=True)
            finally:
                # Also if it is nothing, or a response that called no model would be given an estimate.
                self.ctx.add_usage(self._take_uncounted_usage() or Usage())

    def emit(self, *events: Event) -> None:
        self._waiting += events
        self.emitted += [event for event in events if not isinstance(event, Progress)]
        self._has_news.set()

    async def flush(self) -> None:
        """Wait until all that was emitted has been yielded, and so belongs to the next commit."""
        self._waiting.append(yielded := asyncio.get_running_loop().create_future())
        self._has_news.set()
        await yielded

    async def keep_pace(self) -> None:
        """Make a fast model wait for a slow client."""
        if len(self._waiting) > MAX_WAITING_EVENTS:
            await self.flush()

    @property
    def is_inside_tool(self) -> bool:
        return _run_of_tool.get() is self

    def replayed_answer(self) -> Any:
        """What `save_answer` was given for the next model call, or None if that call must be made."""
        if (saved := self.ctx.saved(self._next_model_call)) is None:
            return None
        self.model_calls += 1
        self._counted += msgspec.convert(saved["usage"], Usage)
        return saved["answer"]

    async def save_answer(self, answer: Any, usage: Usage) -> None:
        """`answer` is JSON. The framework adds `usage` to its total, now and when the answer is replayed."""
        name = self._next_model_call
        self._cancelled.clear()
        self.model_calls += 1
        self._counted += usage
        await self.ctx.save(name, {"answer": answer, "usage": msgspec.to_builtins(usage)}, usage)

    async def call_tool(
        self,
        name: str,
        call_id: str,
        call: Callable[[], Awaitable[T]],
        encode: Callable[[T], Any],
        decode: Callable[[Any], T],
        if_stopped: ToolRun | None = None,
    ) -> T:
        """Run the call once. The first time, the result is the tool's own object, not a decoded copy.

        `if_stopped` goes into the answer if the turn is cancelled while the call runs.
        """

        async def announced() -> T:
            self.emit(Progress(f"Calling {name}"))
            if if_stopped:
                self._running[step] = if_stopped
            token = _run_of_tool.set(self)
            try:
                result = await call()
            finally:
                _run_of_tool.reset(token)
            await self.save_usage()
            return result

        step = self.step_name("tool", name, call_id)
        await self.flush()
        try:
            return await CallScope(self.ctx, self._count, self.deps, self._calls).call_once(
                step, name, self.has_own_spans, announced, encode, decode
            )
        except asyncio.CancelledError:  # perhaps because a call beside it has failed
            self._cancelled += [self._running[step]] if step in self._running else []
            raise
        finally:
            self._running.pop(step, None)

    async def approve(self, name: str, call_id: str, arguments: str, server: str = "agent") -> Approval:
        step = self.step_name("approve", name, call_id)
        await self.flush()
        if not self.has_asked(name, call_id):
            await self.ctx.save(self._call_name("asked", name, call_id), True)
        return await self.ctx.approve(step, ToolUse(name, arguments, server))

    def has_asked(self, name: str, call_id: str) -> bool:
        """Whether `approve` was called for this call, also before a crash or a pause."""
        return bool(self.ctx.saved(self._call_name("asked", name, call_id)))

    async def ask(self, name: str, call_id: str, question: str) -> str:
        step = f"{name[:64]}:{fingerprint(self.step_name('ask', name, call_id))[:8]}"  # the client sees it
        await self.flush()
        return await self.ctx.ask(step, question)

    async def save_usage(self) -> None:
        """Record the tokens that the framework has counted and no saved answer holds."""
        if usage := self._take_uncounted_usage():
            await self.ctx.save(f"{self.prefix}.usage.{new_key()}", True, usage)

    def skip_usage(self) -> None:
        """The framework has restored a total whose tokens were counted before."""
        self._counted = self._total_usage()

    def _unreported(self, runs: list[ToolRun]) -> list[ToolRun]:
        reported = {(each.call_id, each.arguments) for each in self.emitted if isinstance(each, ToolRun)}
        return [each for each in runs if (each.call_id, each.arguments) not in reported]

    def _count(self, usage: Usage) -> None:
        self._counted += usage

    @property
    def _next_model_call(self) -> str:
        return f"{self.prefix}.model.{self.model_calls}"

    def _call_name(self, kind: str, tool: str, call_id: str) -> str:
        return f"{self.prefix}.{kind}.{self.model_calls}.{fingerprint(tool, call_id)[:12]}"

    def step_name(self, kind: str, tool: str, call_id: str) -> str:
        """Some model servers reuse call ids, even in one answer."""
        name = self._call_name(kind, tool, call_id)
        self._names[name] += 1
        return f"{name}.{self._names[name]}"

    def _take_uncounted_usage(self) -> Usage | None:
        pairs = zip(astuple(self._total_usage())[:5], astuple(self._counted), strict=False)
        counts = [max(0, total - counted) for total, counted in pairs]
        self._counted += (usage := Usage(*counts))
        return usage if any(counts) else None
