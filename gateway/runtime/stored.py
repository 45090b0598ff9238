"""What any replica can do with a stored response: read, await, follow, cancel and delete it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import NamedTuple

from gateway.core.assembler import Assembler
from gateway.core.encoder import Encoder, Listener
from gateway.core.errors import GatewayError, not_found, shutting_down
from gateway.core.events import Usage
from gateway.core.outcome import RUNNING
from gateway.runtime.runtime import Runtime
from gateway.store.database import StoreUnavailable, Watch
from gateway.store.log import progress_topic
from gateway.store.log_entries import (
    SEPARATOR,
    decode_entries,
    replay,
    split_old_frames,
    without_abandoned_output,
)
from gateway.store.records import Record

HANDOVER_SECONDS = 2  # how long a draining replica waits for news of a run that no replica holds


class _Page(NamedTuple):
    data: bytes
    has_more: bool  # in the log already
    ended: Record | None


class StoredResponse:
    def __init__(self, runtime: Runtime, tenant: str, id: str) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._tenant = tenant
        self.id = id

    async def find(self, with_input: bool = False) -> Record:
        record = await self._store.responses.get(self._tenant, self.id, with_input)
        if record and not record.is_transient:
            return record
        raise not_found("Response", self.id)

    async def get(self, with_input: bool = False) -> Record:
        """A running foreground response belongs to its request alone."""
        record = await self.find(with_input)
        if record.status in RUNNING and not record.background:
            raise not_found("Response", self.id)
        return record

    async def ended(self) -> Record:
        with self._watch_progress() as watch:
            while (record := await self.find()).status in RUNNING:
                if not self._runtime.drain.seconds_left:
                    raise shutting_down()
                await watch.changed()
        return record

    async def stop(self) -> Record:
        """Ask its run to stop, and wait for its end, which may be another than "cancelled"."""
        await self._store.runs.request_stop(self._tenant, self.id, "cancelled")
        return await self.ended()

    async def cancel(self) -> Record:
        record = await self.get()
        if not record.background:
            raise GatewayError(
                "Only a background response can be cancelled. Close a foreground one's connection."
            )
        if record.status in RUNNING:
            record = await self.stop()
        if record.status != "cancelled":
            raise GatewayError(f"Cannot cancel a response that is already {record.status}.")
        return record

    async def delete(self) -> None:
        if (await self.get()).status in RUNNING:
            raise GatewayError("Cannot delete a running response. Cancel it first.")
        if not await self._store.responses.delete(self._tenant, self.id):
            raise not_found("Response", self.id)

    async def follow(self, encoder: Encoder, skip: int = 0) -> AsyncGenerator[bytes, None]:
        """Its stream in the encoder's protocol, less the first frames."""
        stream = _Replay(encoder, skip)
        async with aclosing(self._read_log()) as pages:
            async for page in pages:
                if frames := stream.feed(page.data):
                    yield frames
                if page.ended:
                    yield stream.end(page.ended)

    async def hear(self, listener: Listener) -> AsyncGenerator[Record | None, None]:
        """Tell the listener its output, and yield each time that the listener has heard all there is.

        The first time, it has heard the output so far, without what a crash abandoned. The last value is the
        ended response, and the others are None.
        """
        assembler, is_live, entries = Assembler(listener=listener), False, []
        async with aclosing(self._read_log()) as pages:
            async for page in pages:
                entries += decode_entries(split_old_frames(page.data)[1])
                if page.has_more or (is_live and not (entries or page.ended)):
                    continue
                replay(entries if is_live else without_abandoned_output(entries), assembler)
                assembler.answer.items.clear()
                is_live, entries = True, []
                yield page.ended

    async def _read_log(self) -> AsyncGenerator[_Page, None]:
        """From memory while the run is in this process and the reader keeps up, and else from the store."""
        position, last_news = 0, monotonic()
        live = watch = None
        with ExitStack() as stack:
            while True:
                live = self._store.log.live.get((self._tenant, self.id), live)
                if live and (live.ended or not live.is_closed) and (entries := live.since(position)):
                    position, last_news = entries.end, monotonic()
                    yield _Page(entries.data, False, ended := live.ended)
                    if ended:
                        return
                    await live.wait_beyond(position)
                    continue
                watch = watch or stack.enter_context(self._watch_progress())
                page = None
                with suppress(StoreUnavailable):  # it rides out a store that is away
                    entries, state = await self._store.log.read(self._tenant, self.id, position)
                    page = _Page(
                        entries.data, state == "more", await self.find() if state == "ended" else None
                    )
                    if page.data:
                        position, last_news = entries.end, monotonic()
                if page:
                    yield page
                    if page.ended:
                        return
                if not (page and page.has_more):
                    await self._await_news(watch, last_news)

    @contextmanager
    def _watch_progress(self) -> Iterator["_ProgressWatch"]:
        with self._store.database.watch(progress_topic(self.id)) as watch:
            yield _ProgressWatch(watch, partial(self._store.log.ask_for_notices, self._tenant, self.id))

    async def _await_news(self, watch: "_ProgressWatch", last_news: float) -> None:
        drain = self._runtime.drain
        if drain.has_begun and not self._runtime.runs:
            silent_for = monotonic() - max(last_news, drain.began_at)
            if not drain.seconds_left or (silent_for > HANDOVER_SECONDS and await self._has_no_replica()):
                raise shutting_down()
        await watch.changed(at_most=0.2 if drain.has_begun else 1)

    async def _has_no_replica(self) -> bool:
        """Whether it is running, and no end is to be expected soon."""
        return (
            not await self._store.runs.is_held(self._tenant, self.id)
            and (await self.find()).status in RUNNING
        )


class _ProgressWatch:
    """It asks for a run's notices only when it first has to wait, since that is a write."""

    def __init__(self, watch: Watch, ask_for_notices: Callable[[], Awaitable[None]]) -> None:
        self._watch = watch
        self._ask_for_notices = ask_for_notices
        self._has_asked = False

    async def changed(self, at_most: float = 1.0) -> None:
        if not self._has_asked:
            with suppress(StoreUnavailable):
                await self._ask_for_notices()
                self._has_asked = True
                return  # a commit since the caller's last read has sent none
        await self._watch.changed(at_most)


class _Replay:
    """Turns log entries into one client's frames."""

    def __init__(self, encoder: Encoder, skip: int) -> None:
        self._encoder = encoder
        self._skip = skip
        self._frames: list[bytes] = []
        self._assembler: Assembler | None = None
        self._has_old_frames = False

    def feed(self, data: bytes) -> bytes:
        old, entries = split_old_frames(data)
        if old:
            self._has_old_frames = True
            self._encoder.recall(old)
            self._frames += [frame + SEPARATOR for frame in old.split(SEPARATOR)[:-1]]
        if self._assembler is None and (entries or not self._has_old_frames):
            self._encoder.begin(self._frames.append, Usage())
            self._assembler = Assembler(listener=self._encoder.listener(0))
        if self._assembler:
            replay(decode_entries(entries), self._assembler)
            self._assembler.answer.items.clear()  # a follower needs only the open item
        return self._take()

    def end(self, record: Record) -> bytes:
        if self._assembler:  # else an older release logged the whole stream, with its end
            outcome = record.outcome
            if outcome.error is None:
                self._assembler.listener.finished(outcome.answers[0])
            self._frames.append(self._encoder.end(outcome))
        return self._take()

    def _take(self) -> bytes:
        data = b"".join(self._frames[self._skip :])
        self._skip = max(0, self._skip - len(self._frames))
        self._frames.clear()
        return data
