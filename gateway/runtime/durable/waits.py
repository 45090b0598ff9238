"""What a turn waits for: an answer, a message, or a time.

A wait raises nothing into the agent. Once nothing else is under way, the run is stopped as any other is,
and the agent is replayed when what it waits for has come.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw

from gateway.core.errors import GatewayError
from gateway.core.events import Asking
from gateway.core.ids import new_key
from gateway.core.items import Item
from gateway.core.questions import Question, question_item
from gateway.core.run_request import RunRequest
from gateway.core.timeline import timed
from gateway.fields.schemas import validator
from gateway.runtime.durable import values
from gateway.runtime.durable.answers import AnsweredPause
from gateway.runtime.durable.steps import NOTHING, Steps
from gateway.runtime.outages import persistently
from gateway.runtime.runtime import Runtime
from gateway.store.database import StoreUnavailable, to_json
from gateway.store.inbox import inbox_topic
from gateway.store.records import GivenAnswer

log = logging.getLogger("gateway")

SETTLE_SECONDS = 0.01  # for parallel branches to come to their own steps and questions
LONGEST_LOOK_SECONDS = 0.1
PARK_SECONDS = 2  # a run gives up its task and its lease for a wait that is longer than this
FOR_EVER_SECONDS = 100 * 365 * 86400.0


class Suspension(NamedTuple):
    """What was open when the run was stopped."""

    questions: list[Question]
    until: float
    messages: list[str]


class Waits:
    def __init__(
        self, runtime: Runtime, request: RunRequest, steps: Steps, answered: AnsweredPause | None
    ) -> None:
        self.suspension: Suspension | None = None
        self._questions: dict[str, Question] = {}  # those that are open, by step
        self._deadlines: dict[str, float] = {}  # of the open sleeps and receives, by step
        self._messages: set[str] = set()  # the names that those receives wait for
        self.has_inbox = False
        self.suspend: Callable[[Literal["paused", "waiting"]], None] | None = None
        self._runtime = runtime
        self._tenant = request.user.tenant
        self._protocol = request.turns[0].protocol
        self._steps = steps
        self._answered = answered
        self.shown: dict[str, Item] = {}  # the open questions as hooks have left them, by step
        self._watcher: asyncio.Task[None] | None = None

    async def ask(self, question: Question, kind: Any, must_read_the_same: bool = False) -> GivenAnswer:
        """Its value is decoded as `kind`."""
        steps = self._steps
        validator(question.schema, "schema")  # a schema that no answer could be checked against fails here
        fingerprint = values.fingerprint(question.tool) if question.tool else ""
        await steps.begin(question.step)
        if record := await steps.replayed(question.step, fingerprint):
            return _decoded(steps.result_of(record, GivenAnswer), kind)
        if (given := self._answer_to(question, must_read_the_same)) and given.fingerprint == fingerprint:
            with suppress(ValueError):  # it fits the schema and not the type, so the question is asked again
                decoded = _decoded(given, kind)
                with steps.work():
                    await steps.save(question.step, Raw(msgspec.json.encode(given)), fingerprint)
                return decoded
        if self.suspend is None:
            raise GatewayError("This agent asks questions, so it gives one choice at a time.", param="n")
        if steps.add_event:
            asking = Asking(item=[question_item(question, new_key(), 0, self._protocol)[1]])
            with steps.work():
                await steps.add_event(asking)
            self.shown[question.step] = asking.item[0]
        self._questions[question.step] = question
        try:
            with timed("approval" if question.tool else "question", question.name), self._waiting():
                return await asyncio.Future[GivenAnswer]()
        finally:
            del self._questions[question.step]

    def detach(self) -> None:
        """The watcher's task has the agent's context variables, which lead back here."""
        self.suspend = self._watcher = None

    async def sleep(self, step: str, seconds: float) -> None:
        await self._steps.begin(step)
        deadline = await self._deadline(step, seconds)
        with timed("sleep", step), self._waiting_until(step, deadline):
            await asyncio.sleep(deadline - time.time())

    async def receive(self, step: str, name: str, kind: Any, timeout: float | None) -> Any:
        steps, schema = self._steps, values.schema_of(kind)
        await steps.begin(step)
        if record := await steps.replayed(step):
            return steps.result_of(record, kind)
        self.has_inbox = True
        key = (self._tenant, steps.journal_id, name)
        with steps.work():
            deadline = await self._deadline(step, FOR_EVER_SECONDS if timeout is None else timeout)
            await persistently(
                self._runtime,
                lambda: self._runtime.store.inbox.expect(*key, to_json(schema)),
                background=self._steps.commit_output is not None,
            )
        with timed("receive", name) as span:
            value = await self._await_message(step, key, deadline, lambda text: _fits(text, schema, kind))
            if value is None:
                span.status = "failed"
        with steps.work():
            if value is None:
                await steps.save(
                    step, NOTHING, error=(error := TimeoutError(f"'{name}' was not sent in time"))
                )
                raise error
            await steps.save(step, Raw(value.encode()))
        return values.decode_value(value, kind)

    def _answer_to(self, question: Question, must_read_the_same: bool) -> GivenAnswer | None:
        if not (self._answered and (given := self._answered.answers.get(question.step))):
            return None
        if must_read_the_same and self._answered.pause.questions[given.question_id].text != question.text:
            log.warning(
                "The question '%s' is asked again, since its text changed in the replay", question.name
            )
            return None
        return given

    async def _await_message(
        self, step: str, key: tuple[str, str, str], deadline: float, fits: Callable[[str], bool]
    ) -> str | None:
        store = self._runtime.store
        self._messages.add(key[2])
        try:
            with store.database.watch(inbox_topic(key[1])) as watch, self._waiting_until(step, deadline):
                while True:
                    is_late = time.time() >= deadline
                    with suppress(StoreUnavailable), self._steps.work():
                        value = await (store.inbox.close if is_late else store.inbox.read)(*key)
                        if value is not None and fits(value):
                            return value
                        if is_late:
                            return None
                        if value is not None:
                            log.warning("%s: a value for '%s' came early, and does not fit", *key[1:])
                            await store.inbox.discard(*key)
                    await watch.changed(at_most=min(5, max(0.05, deadline - time.time())))
        finally:
            self._messages.discard(key[2])

    async def _deadline(self, step: str, seconds: float) -> float:
        if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or math.isnan(seconds):
            raise TypeError(f"a wait takes a number of seconds, not {seconds!r:.100}")
        name = f"{step}/until"
        if record := self._steps.records.get(name):
            return float(self._steps.result_of(record, float))
        deadline = time.time() + max(0, min(seconds, FOR_EVER_SECONDS))
        with self._steps.work():
            await self._steps.save(name, Raw(msgspec.json.encode(deadline)))
        return deadline

    @contextmanager
    def _waiting_until(self, step: str, deadline: float) -> Iterator[None]:
        self._deadlines[step] = deadline
        try:
            with self._waiting():
                yield
        finally:
            del self._deadlines[step]

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        if self._watcher is None or self._watcher.done():
            self._watcher = self._runtime.tasks.start(self._suspend_when_idle())
        with self._steps.waiting():
            yield

    async def _suspend_when_idle(self) -> None:
        seconds, last_seen = SETTLE_SECONDS, None
        while self.suspend and (self._questions or (self._deadlines and self._steps.commit_output)):
            is_idle = not any(step.is_busy for step in self._steps.under_way)
            seen = (
                (self._steps.next_number, self._steps.replays, len(self._questions), len(self._deadlines))
                if is_idle
                else None
            )
            if seen and seen == last_seen:
                until = min(self._deadlines.values(), default=0)
                if self._questions or until - time.time() > PARK_SECONDS:
                    self.suspension = Suspension(list(self._questions.values()), until, list(self._messages))
                    return self.suspend("paused" if self._questions else "waiting")
            seconds = (
                SETTLE_SECONDS if is_idle and seen != last_seen else min(2 * seconds, LONGEST_LOOK_SECONDS)
            )
            last_seen = seen
            await asyncio.sleep(seconds)


def _decoded(given: GivenAnswer, kind: Any) -> GivenAnswer:
    return msgspec.structs.replace(given, value=values.decode_value(msgspec.json.encode(given.value), kind))


def _fits(text: str, schema: dict[str, Any], kind: Any) -> bool:
    try:
        values.decode_value(text, kind)
    except ValueError:
        return False
    return validator(schema, "schema")(text) is None
