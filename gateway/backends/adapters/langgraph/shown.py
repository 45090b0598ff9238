"""What the client has been shown in this turn. A replay yields it again, for the runtime to hold back."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec

from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.backends.adapters.langgraph.messages import digest
from gateway.core.context import Context
from gateway.core.events import BREAK, Event, Events
from gateway.core.items import Reasoning, Refusal, Text, ToolRun
from gateway.core.questions import Approval, ToolUse, approval_id_of

_Part = Text | Reasoning | Refusal | ToolRun


class ShownEntry(msgspec.Struct, omit_defaults=True):
    parts: list[_Part]
    key: str  # a call's key, or the digest of a message's text


class Shown:
    def __init__(self, ctx: Context, journal: GraphJournal) -> None:
        self.has_new_run = False
        self._ctx = ctx
        self._journal = journal
        self._keys: Counter[str] = Counter()
        self._live_ids: set[str] = set()
        self._new: list[ShownEntry] = []
        self._commits = 0
        self._approved: dict[str, str] = dict(journal.earlier("approved"))  # calls' digests, by request id

    def has_run(self, key: str) -> bool:
        return key in self._keys

    def has_said(self, message_id: str | None, text_digest: str, times: int) -> bool:
        """A node may put a model's text into a message of its own."""
        return message_id in self._live_ids or self._keys[text_digest] >= times

    def add_message(self, text: str, parts: list[Any], live_id: str | None = None) -> None:
        """A live message is not sent again if a node changes it, unless that is after a pause."""
        if live_id:
            self._live_ids.add(live_id)
        joined: list[Any] = []
        for kind, group in groupby(parts, type):
            whole = "".join([part if kind is str else part.text for part in group])
            joined.append(Text(whole) if kind is str else kind(whole))
        self._new.append(self._note(ShownEntry(joined, digest(text))))

    def labelled(self, run: ToolRun) -> ToolRun:
        """With the id of the request that approved it, if one did."""
        call = digest(run.name, run.arguments)
        request_id = next((id for id, approved in self._approved.items() if approved == call), None)
        return Approval(True, request_id=request_id).label(run)

    def add_run(self, key: str, run: ToolRun) -> None:
        self.labelled(run)
        self._new.append(self._note(ShownEntry([msgspec.structs.replace(run)], key)))
        self.has_new_run = True

    def add_approval(self, approval: Approval, tool: ToolUse) -> None:
        if approval and approval.request_id:
            self._approved[approval.request_id] = digest(tool.name, tool.arguments)
            self._journal.add("approved", [approval.request_id, self._approved[approval.request_id]])

    async def replay(self) -> Events:
        for entries in self._journal.earlier("shown"):
            for entry in msgspec.convert(entries, list[ShownEntry]):
                for event in _events_of(self._note(entry)):
                    yield event
            await self._commit_output()

    async def commit(self) -> None:
        """Call it only between messages, once the nodes that wrote them have finished."""
        entries, self._new, self.has_new_run = self._new, [], False
        if entries:
            self._journal.add("shown", msgspec.to_builtins(entries))
        await self._journal.save()
        if entries:
            await self._commit_output()

    async def _commit_output(self) -> None:
        """A step commits the output before it. An empty recording is one that does not count as an action."""
        self._commits += 1
        async for _ in self._ctx.recorded(f"{self._journal.prefix}.shown.{self._commits}", _no_events):
            pass

    def _note(self, entry: ShownEntry) -> ShownEntry:
        self._keys[entry.key] += 1
        for part in entry.parts:
            if isinstance(part, ToolRun):
                self._approved.pop(approval_id_of(part) or "", None)
        return entry


def _events_of(entry: ShownEntry) -> Iterator[Event]:
    for part in entry.parts:
        yield part.text if isinstance(part, Text) else part
    yield BREAK


async def _no_events() -> Events:
    events: list[Event] = []
    for event in events:
        yield event
