"""Holds back the output of a replay that has been sent before.

An agent that is called again yields its earlier output again. What matches the committed output is dropped.
What does not match, such as a text with the time in it, waits for the marker: the step at which that output
was committed. There it is dropped too. If a deploy has removed that step, it goes out at the end instead.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from msgspec import json
from msgspec.structs import replace

from gateway.core.events import Arguments, Checkpoint, Event, Events, Progress
from gateway.core.files import safe_name
from gateway.core.items import (
    BaseItem,
    Citation,
    File,
    Invocation,
    Item,
    Message,
    Reasoning,
    Refusal,
    Text,
    ToolRun,
)
from gateway.core.questions import approval_id_of


class ReplayedOutput:
    def __init__(self, sent: Sequence[Item], marker: str | None) -> None:
        self.marker = marker  # None once the replay has passed it
        self._unmatched: list[Event] = []
        self._agent_task: asyncio.Task[Any] | None = None
        items = [item for item in sent if not isinstance(item, (Message, Reasoning))]
        parts = [part for item in sent if isinstance(item, Message) for part in item.content]
        cited = [each for part in parts if isinstance(part, Text) for each in part.citations or ()]
        self._items = _SentItems([*items, *(citation for citation in cited if citation.file_id)])
        self._text = _SentText("".join([part.text for part in parts if isinstance(part, (Text, Refusal))]))
        self._reasoning = _SentText("".join([item.text for item in sent if isinstance(item, Reasoning)]))

    def reached(self, marker: str, with_inner: bool = False) -> None:
        if self.marker and (self.marker == marker or (with_inner and self.marker.startswith(marker + "/"))):
            self.marker = None
            # The agent's own task has yielded all that came before. A parallel one may be early.
            if asyncio.current_task() is self._agent_task or self._unmatched_content():
                self.end()
            self._unmatched.clear()

    def end(self) -> None:
        """Nothing that follows can be a repeat, if the marker has been passed."""
        if self.marker is None:
            self._items = _SentItems([])
            self._text = self._reasoning = _SentText("")

    def take_unmatched(self) -> list[Event]:
        unmatched, self._unmatched = self._unmatched, []
        return [event for event in unmatched if not isinstance(event, Progress)]

    async def filtered(self, events: Events) -> Events:
        self._agent_task = asyncio.current_task()
        async with aclosing(events):
            async for event in events:
                if type(event) is Checkpoint:
                    yield event
                    continue
                new = self._unsent(event) if self._has_remainder() or self._items.in_doubt else event
                if new is None:
                    continue
                if self.marker is None:
                    yield new
                elif self._has_remainder() or not _is_content(new):
                    self._unmatched.append(new)
                else:  # all that was sent has come again, so this is new
                    self.marker, self._unmatched = None, []
                    yield new
        for event in self.take_unmatched() if self._unmatched_content() else ():
            yield event

    def _has_remainder(self) -> bool:
        return bool(self._text.left or self._reasoning.left or self._items.left)

    def _unmatched_content(self) -> bool:
        return any(map(_is_content, self._unmatched))

    def _unsent(self, event: Event) -> Event | None:
        if isinstance(event, str):
            return self._text.unsent(event) or None
        if isinstance(event, (Text, Refusal, Reasoning)):
            text = (self._reasoning if isinstance(event, Reasoning) else self._text).unsent(event.text)
            return replace(event, text=text) if text else None
        if isinstance(event, Message):
            texts = [part.text for part in event.content if isinstance(part, (Text, Refusal))]
            return event if self._text.unsent("".join(texts)) else None
        return self._items.unsent(event) if isinstance(event, BaseItem) or _is_file(event) else event


class _SentItems:
    """A tool run counts as sent even if its result differs, since that may have the time in it.

    It can also be a new run of the same call that has overtaken the replayed one. So it is kept, and takes
    that one's place if that one comes after all.
    """

    def __init__(self, items: Sequence[Event]) -> None:
        self.left: dict[bytes, Counter[str]] = {}  # the results, by identity
        self.in_doubt: dict[tuple[bytes, str], list[Event]] = {}  # by the sent item that each was taken for
        for item in items:
            self.left.setdefault(_identity(item), Counter())[_result(item)] += 1

    def unsent(self, item: Event) -> Event | None:
        identity = _identity(item)
        if overtakers := self.in_doubt.get((identity, _result(item))):
            item = overtakers.pop()
        if (results := self.left.get(identity)) is None:
            return item
        if (result := _result(item)) not in results:
            result = next(reversed(results))
            self.in_doubt.setdefault((identity, result), []).append(item)
        results[result] -= 1
        if not results[result]:
            del results[result]
        if not results:
            del self.left[identity]
        return None


class _SentText:
    def __init__(self, text: str) -> None:
        self._text = text
        self.left = len(text)

    def unsent(self, piece: str) -> str:
        """What is left of the piece once the part that goes on from here is taken off."""
        start = len(self._text) - self.left
        shared = min(len(piece), self.left)
        if self._text[start : start + shared] != piece[:shared]:
            return piece
        self.left -= shared
        return piece[shared:]


def _is_file(event: object) -> bool:
    """One that the agent yields, or one that an agent which it has asked has stored."""
    return isinstance(event, File) or (isinstance(event, Citation) and event.file_id is not None)


def _identity(item: Any) -> bytes:
    if _is_file(item):  # by name, since its content may have the time in it
        return json.encode(["File", safe_name(item.name) if isinstance(item, File) else item.title])
    if isinstance(item, Invocation):
        return json.encode([type(item).__name__, item.name, item.arguments])
    return json.encode(replace(item, id=None, status="completed"))


def _result(item: Event) -> str:
    """What tells two runs of the same call apart."""
    return str(approval_id_of(item) or item.output) if type(item) is ToolRun else ""


def _is_content(event: Event) -> bool:
    if isinstance(event, Message):
        return bool(event.content)
    if isinstance(event, (Text, Refusal, Reasoning, Arguments)):
        return bool(event.text)
    return bool(event) if isinstance(event, str) else isinstance(event, BaseItem) or _is_file(event)
