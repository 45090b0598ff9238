"""A stored run's writes: its row and lease, its event log, its checkpoints and its result."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct, field

from gateway.core.assembler import Assembler
from gateway.core.events import Usage
from gateway.core.outcome import Outcome
from gateway.runtime.outbox import Outbox
from gateway.runtime.production import Stop
from gateway.runtime.services import Services
from gateway.store.database import StoreUnavailable, to_json
from gateway.store.idempotency import Idempotency
from gateway.store.lanes import LANES_TOPIC, stop_topic
from gateway.store.lease import Lease, LeaseLost
from gateway.store.log import Frames
from gateway.store.records import Record
from gateway.store.runs import Admission, Resumable

T = TypeVar("T")

UNSTORED_SECONDS = 600  # how long a background response with store:false can be read
BACKGROUND_PATIENCE_SECONDS = 300  # with a store that is away


class Checkpoint(Struct, omit_defaults=True):
    state: dict[str, Any] = {}
    usage: Usage = field(default_factory=Usage)
    size: int = 0  # of the output, as its limit counts it


class Journal:
    def __init__(self, services: Services, record: Record, idempotency: Idempotency | None) -> None:
        self.record = record
        self.lease: Lease | None = None
        self.logged = 0  # frames so far
        self.queued = False
        self._kept = 0  # items that its checkpoints have written
        self._services = services
        self._runs = services.store.runs
        self._idempotency = idempotency
        self._writing = asyncio.Lock()
        self._helpers: list[asyncio.Task[None]] = []
        self._broken: Exception | None = None

    async def admit(self, resumable: Resumable | None = None) -> Admission:
        lease = Lease(self.record.tenant, self.record.id)
        admission = await self._runs.admit(
            self.record,
            lease,
            steering=self._services.steering,
            idempotency=self._idempotency,
            resumable=resumable,
        )
        if admission.repeat_of is None:
            self.lease, self.queued = lease, admission.queued
        return admission

    def attend(self, outbox: Outbox, stop: Callable[[Stop], None]) -> None:
        """Keep the lease, listen for a stop from any replica, and log what the run emits."""
        assert self.lease
        self._services.leases.keep(self.lease, partial(stop, "lost"))
        if self.record.background or self._services.steering:
            self._helpers.append(asyncio.create_task(self._await_stop(self.lease, stop)))
        if self.record.replayable:
            self._helpers.append(asyncio.create_task(self._log_forever(outbox, stop)))

    async def await_turn(self, given_up: asyncio.Future[None]) -> int | None:
        """Wait for the turns ahead to end. Returns the conversation's length then."""
        assert self.lease
        with self._services.store.database.watch(LANES_TOPIC) as watch:
            given_up.add_done_callback(lambda _: watch.wake())
            while not await self._persistently(partial(self._runs.is_first_in_lane, self.lease)):
                await watch.changed()
                if given_up.done():
                    return None
        return await self._persistently(
            partial(self._runs.leave_queue, self.lease, self.record.conversation_id)
        )

    async def checkpoint(self, outbox: Outbox, assembler: Assembler, state: dict[str, Any]) -> None:
        assert self.lease
        answer = assembler.answer
        saved = to_json(Checkpoint(state, answer.usage, assembler.size))
        first, self._kept = self._kept, len(answer.items)
        items = answer.items[first:]
        write = partial(self._runs.checkpoint, self.lease, first_index=first, items=items, checkpoint=saved)
        await self._write(outbox, write)

    async def finish(self, outcome: Outcome, outbox: Outbox, last: bytes) -> None:
        record = self.record.ended(outcome)
        if self.lease is None:
            return await self._runs.save(record)
        if record.expires_at is not None:
            record.expires_at = time.time() + UNSTORED_SECONDS
        has_kept = bool(self._kept or self.record.output)  # its own checkpoints, or an earlier owner's
        write = partial(self._runs.finish, self.lease, record, has_kept=has_kept)
        if record.replayable:
            # Under the lock, so that the last frames and the result cannot be parted.
            await self._write(outbox, write, last)
        else:
            await self._persistently(partial(write, Frames(0, b"")))

    async def discard(self) -> None:
        if self.lease:
            with suppress(StoreUnavailable):  # recovery will mark it failed
                await self._runs.discard(self.lease, self._idempotency)

    async def hand_over(self) -> None:
        assert self.lease
        async with self._writing:
            with suppress(StoreUnavailable):  # the lease will run out
                await self._runs.hand_over(self.lease)

    def close(self) -> None:
        for helper in self._helpers:
            helper.cancel()
        if self.lease:
            self._services.leases.drop(self.lease)

    async def _write(
        self, outbox: Outbox, write: Callable[[Frames], Awaitable[None]], last: bytes = b""
    ) -> None:
        async def in_order() -> None:
            async with self._writing:
                frames = Frames(self.logged, outbox.take() + last)
                if self._broken is None:  # else frames are missing from the log, and nothing may follow them
                    try:
                        await self._persistently(partial(write, frames))
                        self.logged = frames.end
                    except Exception as error:
                        self._broken = error

        # Shielded: frames that were taken must reach the log, even if the agent is cancelled meanwhile.
        await asyncio.shield(in_order())
        if self._broken:
            raise self._broken

    async def _persistently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        patience = BACKGROUND_PATIENCE_SECONDS if self.record.background else self._runs.lease_seconds / 2
        deadline = time.monotonic() + patience
        while True:
            try:
                return await attempt()
            except StoreUnavailable:
                if time.monotonic() > deadline or self._services.draining.is_set():
                    raise
                await asyncio.sleep(0.2)

    async def _log_forever(self, outbox: Outbox, stop: Callable[[Stop], None]) -> None:
        assert self.lease
        try:
            while not outbox.closed:
                await outbox.ready()
                await self._write(outbox, partial(self._services.store.log.append, self.lease))
        except (LeaseLost, StoreUnavailable):
            stop("lost")

    async def _await_stop(self, lease: Lease, stop: Callable[[Stop], None]) -> None:
        with self._services.store.database.watch(stop_topic(lease.id)) as watch:
            while True:
                with suppress(StoreUnavailable):
                    if why := await self._runs.stop_request(lease):
                        return stop(why)
                await watch.changed(at_most=5)
