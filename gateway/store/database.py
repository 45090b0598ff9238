"""What the store's logic needs from a database.

The logic is written as operations: coroutines that take a transaction and await nothing else. A driver
runs them on a thread of its own, so an agent that blocks the event loop holds no lock and stops no
heartbeat. It may run one again after a rollback, so an operation changes nothing outside the database.

SQL uses `$1` parameters, and these words where the dialects differ:
`{now}` the database's clock in seconds, `{concat}` the string aggregate, `{each $1}` a JSON list as rows,
`{size}` about a text's bytes, `{locked}` what holds selected rows until the commit, and `{unless_locked}`
the same, passing over the rows that another holds.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from types import UnionType
from typing import Any, Protocol, TypeVar

import msgspec

from gateway.core.errors import SERVER_ERROR, GatewayError

T = TypeVar("T")
Row = Sequence[Any]
Statement = tuple[str, Row]  # with its parameters

MAX_ID_LENGTH = 256


class Transaction(Protocol):
    async def rows(self, sql: str, *args: Any) -> Sequence[Row]: ...
    async def run(self, sql: str, *args: Any) -> None: ...
    async def many(self, sql: str, rows: Sequence[Row]) -> None: ...

    async def run_all(self, statements: Sequence[Statement]) -> None:
        """In one round trip, so none may touch a table that another changes. The first is run first."""

    def notify(self, topic: str) -> None:
        """Wake the topic's watchers on every replica, once this commits."""

    async def lock(self, name: str, shared: bool = False) -> None:
        """Hold this name until the commit: alone, or with others that share it."""

    async def exclusive(self) -> None:
        """Keep other replicas' migrations out until this commits."""


Operation = Callable[[Transaction], Coroutine[Any, Any, T]]


class StoreUnavailable(GatewayError):
    def __init__(self, message: str = "The store is unavailable. Try again shortly.") -> None:
        super().__init__(message, status=503, code="service_unavailable", retry_after=1)


class CommitUnknown(StoreUnavailable):
    """The commit was sent and its answer was lost, so it may have happened."""

    def __init__(self) -> None:
        super().__init__("The store became unavailable during a commit, which may have been stored.")


class Priority(IntEnum):
    """Who gets a connection first, when all are in use."""

    LEASES = 0
    REQUEST = 1
    BACKGROUND = 2


class Watch:
    """A hint that something changed. Hints can be lost, so a watcher also looks now and then."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._event = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self._event.set)

    async def changed(self, at_most: float = 1.0) -> None:
        timer = self._loop.call_later(at_most, self._event.set)
        try:
            await self._event.wait()
        finally:
            timer.cancel()
        self._event.clear()


class Database(ABC):
    """`read` and `write` open the database if need be, and may be awaited on any event loop."""

    shared = True  # other processes can see it

    def __init__(self) -> None:
        self.was_reached = False
        self._listeners: dict[str, tuple[Callable[[], object], ...]] = {}

    @abstractmethod
    async def open(self) -> None:
        """Connect and migrate. Raises ValueError for a store that will never work, else StoreUnavailable."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def read(self, operation: Operation[T]) -> T: ...

    @abstractmethod
    async def write(self, operation: Operation[T], priority: Priority = Priority.REQUEST) -> T:
        """Returns once the commit is on disk."""

    async def write_together(
        self, operation: Operation[T], kind: str, key: str, priority: Priority = Priority.REQUEST
    ) -> T:
        """A write that may run in step with others of its kind, in one transaction.

        It must change no row that one with another key reads. All of a kind take their locks with the same
        statements, whose first two parameters are in the order in which rows are locked elsewhere.
        """
        return await self.write(operation, priority)

    @abstractmethod
    async def insert_each(self, sql: str, rows: Sequence[Row], topics: Sequence[str], is_wanted: str) -> int:
        """One commit of an INSERT that is safe to repeat. Returns how many rows it added.

        `topics` has one to notify for each row of parameters, or is empty. `is_wanted` is a condition in
        SQL. A database whose notices are costly leaves out those of the rows for which it is false.
        """

    async def erase(self, operation: Operation[T]) -> T:
        """A write that deletes content. Where the database allows, no copy is left and the room is freed."""
        return await self.write(operation)

    async def rows(self, sql: str, *args: Any) -> Sequence[Row]:
        return await self.read(lambda tx: tx.rows(sql, *args))

    async def rows_together(self, sql: str, *args: Any) -> Sequence[Row]:
        """For a quick query that many runs make at once. They may share a round trip."""
        return await self.rows(sql, *args)

    async def overfull(self) -> bool:
        """Whether the oldest data must go."""
        return False

    def listen(self, topic: str, callback: Callable[[], object]) -> None:
        """Call back at each notice on this topic, from the driver's thread."""
        # Tuples, since that thread reads them meanwhile.
        self._listeners[topic] = (*self._listeners.get(topic, ()), callback)

    def stop_listening(self, topic: str, callback: Callable[[], object]) -> None:
        if others := tuple(each for each in self._listeners[topic] if each != callback):
            self._listeners[topic] = others
        else:
            del self._listeners[topic]

    @contextmanager
    def watch(self, topic: str) -> Iterator[Watch]:
        watch = Watch()
        self.listen(topic, watch.wake)
        try:
            yield watch
        finally:
            self.stop_listening(topic, watch.wake)

    def _wake(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for callback in self._listeners.get(topic, ()):
                callback()


_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> str:
    return _encode(value).decode()


def stored_decoder(type: type[T] | UnionType) -> Callable[[str | bytes], T]:
    """For stored JSON. If that is damaged, the client is told so."""
    decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(type)

    def decode(text: str | bytes) -> T:
        try:
            return decoder.decode(text)
        except msgspec.DecodeError as error:
            message = f"A stored item that this request needs is damaged: {error}"
            raise GatewayError(message, status=500, code=SERVER_ERROR) from None

    return decode


def storable(id: str) -> bool:
    """Whether this text can be a key. What cannot be one is never found."""
    return 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()
