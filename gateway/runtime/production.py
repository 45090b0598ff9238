"""Drives a plan's backends into assemblers, a task for each choice, until all end or one stop applies."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Literal

from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.errors import GatewayError, masked
from gateway.core.events import Finish, Usage
from gateway.core.ids import IdMaker
from gateway.core.outcome import Outcome, Status
from gateway.runtime.outbox import Outbox
from gateway.runtime.plan import Choice
from gateway.runtime.services import Services

log = logging.getLogger("gateway")

# handover: another replica goes on with it. lost: another replica has taken it.
Stop = Literal["cancelled", "steered", "handover", "lost"] | GatewayError

# After this many characters a producer waits for its reader, and lets other tasks run.
PACE_CHARS = 16_384


class Production:
    def __init__(self, id: str, count: int, make_id: IdMaker, outbox: Outbox, services: Services) -> None:
        self.assemblers = [Assembler(make_id) for _ in range(count)]
        self.stopped: Stop | None = None
        self.first_event: float | None = None
        self.done: asyncio.Future[None] = outbox.loop.create_future()
        self._id = id
        self._outbox = outbox
        self._limits = services.limits
        self._alarms = services.alarms
        self._choices: list[Choice] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._running = 0

    def start(self, choices: list[Choice], begin: Callable[[Usage], None]) -> None:
        """`begin` is called before each choice's first event is heard."""
        if self.stopped is not None:
            return
        self._choices = choices
        self._running = len(choices)
        for index, choice in enumerate(choices):
            producing = self._produce(choice, self.assemblers[index], begin)
            self._tasks.append(self._outbox.loop.create_task(producing))
        self._alarms.set(self._limits.run_seconds, self._ran_too_long)

    def stop(self, why: Stop) -> None:
        """Cancel the backends. The first reason holds; their cleanup gets a bounded time."""
        if self.stopped is not None or self.done.done():
            return
        self.stopped = why
        if not self._tasks:
            return self._settle()
        self._alarms.set(self._limits.cleanup_seconds, self._abandon)
        # A pass later, when every task has entered its `try`.
        self._outbox.loop.call_soon(self._cancel_tasks)

    def outcome(self) -> Outcome:
        """Close what is open, and say how it ended."""
        status: Status = "completed"
        error = None
        if self.stopped == "steered":
            self.assemblers[0].feed(Finish("steered"))
        elif isinstance(self.stopped, GatewayError):
            status, error = "failed", self.stopped
        elif self.stopped is not None:
            status = "cancelled"
        answers = []
        for assembler in self.assemblers:
            assembler.close("incomplete")
            answers.append(assembler.answer)
        if status == "completed" and answers[0].finish.reason != "stop":
            status = "incomplete"
        usage = answers[0].usage
        for index in range(1, len(self._choices)):
            repeats_prompt = self._choices[index].ctx.request.choice > 0
            once = {"input_tokens": 0, "cached_tokens": 0, "cache_write_tokens": 0} if repeats_prompt else {}
            usage += replace(answers[index].usage, **once)
        return Outcome(status, answers, usage, error, time.time())

    async def _produce(self, choice: Choice, assembler: Assembler, begin: Callable[[Usage], None]) -> None:
        try:
            if self.stopped is None:
                await self._consume(choice, assembler, begin)
        except GatewayError as error:
            self.stop(error)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if not (isinstance(error, asyncio.CancelledError) and self.stopped):
                log.exception("%s failed", self._id)
                self.stop(masked(self._id))
        finally:
            self._running -= 1
            if not self._running:
                self._settle()

    async def _consume(self, choice: Choice, assembler: Assembler, begin: Callable[[Usage], None]) -> None:
        feed = choice.ctx.add_usage = assembler.feed
        pace_at, limit = -1, self._limits.output_chars
        async with aclosing(choice.events()) as events:
            async for event in events:
                if self.stopped is not None:  # the handler swallowed its cancellation
                    return
                if pace_at < 0:
                    begin(event if isinstance(event, Usage) else assembler.answer.usage)
                    if not isinstance(event, Usage):
                        self.first_event = self.first_event or time.monotonic()
                        pace_at = min(PACE_CHARS, limit)
                feed(event)
                if assembler.size > pace_at > 0:
                    pace_at = min(assembler.size + PACE_CHARS, limit)
                    await self._pace()
        if self.stopped is None:
            begin(assembler.answer.usage)
            assembler.close()
            assembler.listener.finished(assembler.answer)

    async def _pace(self) -> None:
        if sum(assembler.size for assembler in self.assemblers) > self._limits.output_chars:
            message = f"The output passed this server's limit of {self._limits.output_chars} characters."
            if self._choices[0].backend.abilities.kind == "agent":
                raise GatewayError(message, status=500, code="output_limit_exceeded")
            raise GatewayError(f"{message} Ask for fewer tokens, choices or logprobs.")
        await self._outbox.drained()

    def _ran_too_long(self) -> None:
        message = f"The run passed this server's limit of {self._limits.run_seconds:g} seconds."
        self.stop(GatewayError(message, status=504, code="run_timeout"))

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _abandon(self) -> None:
        log.warning("%s: its handler's cleanup took over %g s", self._id, self._limits.cleanup_seconds)
        self._cancel_tasks()
        self._settle()

    def _settle(self) -> None:
        self._alarms.cancel(self._limits.run_seconds, self._ran_too_long)
        if self.stopped is not None:
            self._alarms.cancel(self._limits.cleanup_seconds, self._abandon)
        if not self.done.done():
            self.done.set_result(None)
