"""The tokens of live nodes. Parallel nodes interleave theirs, so one message streams and the rest wait."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessageChunk

from gateway.backends.adapters.langgraph.messages import said_in
from gateway.backends.adapters.langgraph.shown import Shown
from gateway.core.events import BREAK, Event


class LiveMessage:
    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.sent = 0
        self.is_whole = False


class LiveMessages:
    def __init__(self, shown: Shown) -> None:
        self._shown = shown
        self._waiting: dict[str | None, LiveMessage] = {}  # by message id; the first is the one that streams
        self._held: list[Event] = []  # that would cut the streaming message in two

    @property
    def is_open(self) -> bool:
        return bool(self._waiting)

    def add(self, chunk: AIMessageChunk) -> Iterator[Event]:
        parts = [part for part in said_in(chunk) if part != ""]
        if parts or chunk.id in self._waiting:
            message = self._waiting.setdefault(chunk.id, LiveMessage())
            message.parts += parts
            message.is_whole = chunk.chunk_position == "last"
            yield from self._release()

    def put(self, events: list[Event]) -> Iterator[Event]:
        self._held += events
        yield from self._release()

    def end(self) -> Iterator[Event]:
        """Every node has finished, though a model that failed has sent no last chunk."""
        for message in self._waiting.values():
            message.is_whole = True
        yield from self._release()

    def drop(self) -> Iterator[Event]:
        self._waiting.clear()
        yield from self._release()

    def _release(self) -> Iterator[Event]:
        while self._waiting:
            id, message = next(iter(self._waiting.items()))
            unsent, message.sent = message.parts[message.sent :], len(message.parts)
            yield from unsent
            if not message.is_whole:
                return
            del self._waiting[id]
            text = "".join([part for part in message.parts if isinstance(part, str)])
            self._shown.add_message(text, message.parts, id)
            yield BREAK
        held, self._held = self._held, []
        yield from held
