"""A server that runs without a reasoning parser leaves a leading `<think>…</think>` in the answer's text."""

from collections.abc import Iterable
from contextlib import aclosing

from msgspec.structs import replace

from gateway.core.events import Event, Events, Progress, Usage
from gateway.core.items import Message, Reasoning, Text
from gateway.fields.output import text_in, unpacked

_OPEN, _CLOSE = "<think>", "</think>"
_MOST_HELD = 64  # events of white space, after which no tag is expected


async def with_think_tags_read(events: Events) -> Events:
    reader = _TagReader()
    async with aclosing(events):
        async for event in events:
            for each in reader.feed(event):
                yield each
            if reader.done:
                break
        else:
            for each in reader.end():
                yield each
        async for event in events:
            yield event


class _TagReader:
    def __init__(self) -> None:
        self.done = False  # the answer proper has begun
        self._held: list[Event] = []  # while it may be the opening tag
        self._thought: str | None = None  # inside the tags: the end that may be the closing one
        self._is_after = False
        self._has_thought = False

    def feed(self, event: Event) -> Iterable[Event]:
        if self.done or isinstance(event, (Usage, Progress)):
            return (event,)
        if isinstance(event, Message):
            if not event.text.lstrip().startswith(_OPEN):
                self.done = bool(event.text)
                return [*self._take(), event]
            return [each for part in unpacked(event)[1:] for each in self.feed(part)]
        text = text_in(event)
        if text is None:
            return [*self.end(), event]
        if self._is_after:
            return self._answer(event, text)
        if self._thought is not None:
            return self._think(event, self._thought + text)
        self._held.append(event)
        start = "".join([text_in(each) or "" for each in self._held]).lstrip()
        if start.startswith(_OPEN):
            self._held = []
            return self._think(event, start.removeprefix(_OPEN))
        self.done = not _OPEN.startswith(start) or len(self._held) > _MOST_HELD
        return self._take() if self.done else ()

    def end(self) -> list[Event]:
        thought, self._thought = self._thought, None
        return [Reasoning(thought)] if thought else self._take()

    def _take(self) -> list[Event]:
        held, self._held = self._held, []
        return held

    def _think(self, event: Event, text: str) -> list[Event]:
        thought, closed, rest = text.partition(_CLOSE)
        unsure = 0 if closed else next(n for n in range(len(_CLOSE), -1, -1) if text.endswith(_CLOSE[:n]))
        self._thought = None if closed else text[len(text) - unsure :]
        self._is_after = bool(closed)
        thought = thought[: len(thought) - unsure]
        thought = thought if self._has_thought else thought.lstrip()
        self._has_thought = self._has_thought or bool(thought)
        return [*([Reasoning(thought)] if thought else ()), *self._answer(event, rest)]

    def _answer(self, event: Event, text: str) -> list[Event]:
        if not (text := text.lstrip()):
            return []
        self.done = True
        return [replace(event, text=text, citations=None) if isinstance(event, Text) else text]
