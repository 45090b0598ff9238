"""A stored run's writes: its row and lease, its event log, its checkpoints and its result."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.outcome import RUNNING, Answer, Outcome
from gateway.core.run_request import Idempotency
from gateway.runtime.frames import FrameBuffer
from gateway.runtime.leases import HeldLease, LeaseNews
from gateway.runtime.outages import RETRY_SECONDS, persistently
from gateway.runtime.runtime import Runtime
from gateway.store.database import CommitUnknown, Operation, StoreUnavailable, to_json
from gateway.store.lease import Lease
from gateway.store.live_log import LiveLog
from gateway.store.log_entries import Frames
from gateway.store.pauses import PauseClaim
from gateway.store.records import EncodedRequest, Record, SavedCheckpoint
from gateway.store.runs import Admission, Resumable
from gateway.store.steps import StepRecord, to_step_row
from gateway.store.turn_queue import QUEUE_TOPIC

T = TypeVar("T")

UNSTORED_SECONDS = 600  # how long a background response with store:false can be read
MANY_ITEMS = 2000
MANY_BYTES = 4 * 2**20

# Its own, since agents can fill the loop's. One thread, since each more would take time from the loop.
_encoding = ThreadPoolExecutor(1, "gateway-encoding")


async def encode_request(record: Record, body_bytes: int) -> EncodedRequest:
    """A large one is encoded in a thread, so that other streams go on meanwhile."""
    if len(record.input) <= MANY_ITEMS and body_bytes <= MANY_BYTES:
        return EncodedRequest.of(record)
    return await asyncio.get_running_loop().run_in_executor(_encoding, EncodedRequest.of, record)


class Journal:
    """A new run is given its `request`, and has no lease until `admit`.

    A recovered run is given its lease and the length of its log.
    """

    def __init__(
        self,
        runtime: Runtime,
        record: Record,
        idempotency: Idempotency | None = None,
        request: EncodedRequest | None = None,
        held: HeldLease | None = None,
        logged: int = 0,
    ) -> None:
        self.record = record
        self.queued = record.status == "queued"
        self._runtime = runtime
        self._runs = runtime.store.runs
        self._idempotency = idempotency
        self._held = held
        self._request = request
        self._logged = logged
        self._saved_items = 0  # that its checkpoints have written
        self._writing = asyncio.Lock()
        self._logger: asyncio.Task[None] | None = None
        self._live: LiveLog | None = None
        self._broken: Exception | None = None
        self._step_writes: set[asyncio.Future[None]] = set()

    @property
    def has_row(self) -> bool:
        return self._held is not None

    async def admit(
        self,
        resumable: Resumable | None = None,
        holds_parent: bool = False,
        answers: PauseClaim | None = None,
        also: Sequence[Operation[Any]] = (),
    ) -> Admission:
        record, steering = self.record, self._runtime.settings.steering
        lease = Lease(record.tenant, record.id)
        write = partial(
            self._runs.admit,
            *(record, lease, self._request),
            steering=steering,
            holds_parent=holds_parent,
            idempotency=self._idempotency,
            resumable=resumable,
            answers=answers,
            also=also,
        )
        # Held from before the commit, so that no request to stop can be missed.
        held = self._runtime.leases.hold(lease, is_stored=False, can_be_stopped=record.background or steering)
        try:
            try:
                admission = await write()
            except CommitUnknown:
                admission = await self._persistently(partial(self._admit_again, write, lease), in_doubt=True)
            if admission.repeat_of is None:
                held.is_stored, record.conversation_position = True, admission.conversation_position
                self._held, self._request, self.queued = held, None, admission.queued
            return admission
        finally:
            if self._held is None:
                self._runtime.leases.drop(held)

    def attend(self, frames: FrameBuffer, stop: Callable[[LeaseNews], None]) -> None:
        """Pass on a stop from any replica, and log what the run emits."""
        assert self._held
        self._held.subscribe(stop)
        if self.record.replayable:
            self._live = self._runtime.store.log.live[self._key] = LiveLog(self._logged)
            self._logger = self._runtime.tasks.start(self._log_forever(frames, stop))

    async def await_turn(self) -> int | None:
        """Wait for the turns ahead to end. Returns the conversation's length then."""
        with self._runtime.store.database.watch(QUEUE_TOPIC) as watch:
            while not await self._persistently(partial(self._runs.is_first_in_queue, self._lease)):
                await watch.changed()
        self.record.conversation_position = await self._persistently(
            partial(self._runs.leave_queue, self._lease, self.record.conversation_id)
        )
        return self.record.conversation_position

    async def checkpoint(self, frames: FrameBuffer, answer: Answer, checkpoint: SavedCheckpoint) -> None:
        saved = to_json(checkpoint)
        first, self._saved_items = self._saved_items, len(answer.items)
        items = answer.items[first:]
        write = partial(self._runs.checkpoint, self._lease, first_index=first, items=items, checkpoint=saved)
        # Shielded: entries that were taken must reach the log, even if the agent is cancelled meanwhile.
        await asyncio.shield(self._runtime.tasks.start(self._write_with_log(frames, write)))
        self._check_log()

    async def add_step(self, journal_id: str, step: StepRecord) -> None:
        """A step that has finished is recorded even if its agent is cancelled now."""
        write = partial(
            self._runtime.store.journals.add, self._lease, to_step_row(self.record.tenant, journal_id, step)
        )
        # Nearly every first try succeeds, and a task for each would be a fifth of a step's cost.
        self._step_writes.add(first_try := write())
        try:
            return await first_try
        except asyncio.CancelledError:
            self._write_step_in_task(write)
            raise
        except Exception:
            further_tries = self._write_step_in_task(write)
        finally:
            self._step_writes.discard(first_try)
        await asyncio.shield(further_tries)

    async def finish(self, outcome: Outcome, frames: FrameBuffer, also: list[Operation[Any]]) -> None:
        """Raises CommitUnknown if it could not learn whether the result is stored."""
        await self._commit_end(outcome, frames, also)
        self._runtime.store.indexer.note(self.record.tenant, self.record.id)

    async def _commit_end(self, outcome: Outcome, frames: FrameBuffer, also: list[Operation[Any]]) -> None:
        record = self.record.ended(outcome)
        if record.background:
            also = also + self._runtime.webhooks.writes_for(record.id, outcome)
        if self._held is None:
            save = partial(self._runs.save, record, self._request, also)
            try:
                return await save()
            except CommitUnknown:
                return await self._persistently(save, in_doubt=True)
        if record.expires_at is not None:
            record.expires_at = time.time() + UNSTORED_SECONDS
        await self._await_step_writes()
        await self._write_with_log(frames, partial(self._runs.finish, self._lease, record, also=also), record)
        self._check_log()

    async def stored_outcome(self) -> Outcome | None:
        """How the replica that took this run has ended it, if that can be learned soon."""
        record, deadline = self.record, time.monotonic() + self._runs.lease_seconds / 2
        while time.monotonic() < deadline:
            with suppress(StoreUnavailable):
                stored = await self._runtime.store.responses.get(record.tenant, record.id)
                if stored is None or stored.status not in RUNNING:
                    return stored.outcome if stored else None
            await asyncio.sleep(RETRY_SECONDS)
        return None

    async def discard(self, also: list[Operation[Any]]) -> None:
        if self._held:
            with suppress(StoreUnavailable):  # recovery will mark it failed
                await self._runs.discard(self._lease, self._idempotency, also)

    async def park(self, journal_id: str, until: float, messages: list[str]) -> None:
        await self._await_step_writes()
        async with self._writing:
            with suppress(StoreUnavailable):  # the lease will run out
                await self._persistently(
                    partial(self._runs.park, self._lease, journal_id, until - time.time(), messages)
                )

    async def hand_over(self) -> None:
        await self._await_step_writes()
        async with self._writing:
            with suppress(StoreUnavailable):  # the lease will run out
                await self._runs.hand_over(self._lease)

    def close(self) -> None:
        # A cancelled task keeps its frames, and through them this journal and the whole request.
        logger, self._logger = self._logger, None
        if logger:
            logger.cancel()
        if self._live:
            self._live.close()
            if self._runtime.store.log.live.get(self._key) is self._live:  # else it was resumed here already
                del self._runtime.store.log.live[self._key]
        if self._held:
            self._runtime.leases.drop(self._held)

    @property
    def _key(self) -> tuple[str, str]:
        return self.record.tenant, self.record.id

    @property
    def _lease(self) -> Lease:
        assert self._held
        return self._held.lease

    def _write_step_in_task(self, write: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        self._step_writes.add(task := self._runtime.tasks.start(self._persistently(write)))
        task.add_done_callback(self._forget_step_write)
        return task

    def _forget_step_write(self, task: asyncio.Task[None]) -> None:
        self._step_writes.discard(task)
        if not task.cancelled() and task.exception() and self._held:
            self._held.tell("lost")

    async def _await_step_writes(self) -> None:
        while self._step_writes:  # a first try may be followed by more
            await asyncio.wait(self._step_writes)

    async def _admit_again(self, write: Callable[[], Awaitable[Admission]], lease: Lease) -> Admission:
        """The write waits for the locks of the first, and then collides with it if that was committed."""
        try:
            admission = await write()
        except StoreUnavailable:
            raise
        except GatewayError:
            if first := await self._runs.admission(lease):
                return first
            raise
        return await self._runs.admission(lease) or admission

    async def _write_with_log(
        self, frames: FrameBuffer, write: Callable[[Frames], Awaitable[None]], ended: Record | None = None
    ) -> None:
        """The write gets the entries that are not logged yet, so that one commit has both."""
        async with self._writing:
            entries = Frames(self._logged, b"".join(frames.take()) if self.record.replayable else b"")
            if self._broken is None:  # else entries are missing from the log, and nothing may follow them
                try:
                    await self._persistently(partial(write, entries))
                except Exception as error:
                    self._broken = error
                    return
                self._logged = entries.end
                if self._live:
                    self._live.add(entries, ended and replace(ended, input=[]))

    def _check_log(self) -> None:
        if self._broken:
            raise self._broken

    async def _persistently(self, attempt: Callable[[], Awaitable[T]], in_doubt: bool = False) -> T:
        return await persistently(self._runtime, attempt, self.record.background, in_doubt)

    async def _log_forever(self, frames: FrameBuffer, stop: Callable[[LeaseNews], None]) -> None:
        log = self._runtime.store.log
        append = partial(log.append, self._lease)
        while not (frames.closed or self._broken):
            await frames.ready()
            await log.ready()
            await self._write_with_log(frames, append)
        stop("lost")
