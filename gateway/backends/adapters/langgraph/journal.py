"""What a graph has done in this turn, as entries in the turn's journal."""

import asyncio
from collections import Counter
from contextvars import copy_context
from typing import Any
from weakref import WeakKeyDictionary

from gateway.backends.adapters.langgraph.messages import digest
from gateway.backends.adapters.langgraph.node_changes import NodeChanges
from gateway.core.context import Context
from gateway.core.conversation import Conversation
from gateway.core.events import Usage
from gateway.runtime.durable import state_changes
from gateway.runtime.durable.steps import NOTHING
from gateway.store.steps import StepRecord

_runs: WeakKeyDictionary[Conversation, Counter[str]] = WeakKeyDictionary()


class GraphJournal:
    """Entries are added from any thread. They are saved in batches, in order and with no gap."""

    def __init__(self, ctx: Context, graph_name: str) -> None:
        # A turn may run several graphs, and one that has made a checkpoint does not repeat the earlier ones.
        stem, runs = digest(graph_name, ctx.state), _runs.setdefault(ctx.conversation, Counter())
        runs[key := ctx.step_key(stem)] += 1
        self.prefix = f"graph.{stem}.{runs[key]}"
        self._ctx = ctx
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()  # inside a node's own step, a batch would be named after that step
        self._last: asyncio.Task[None] | None = None  # which saves the newest batch
        self._has_queued = False  # that task has yet to take its entries
        self._is_closed = False
        self._unsaved: list[list[Any]] = []
        self._usage: list[Usage] = []
        self._earlier: list[list[Any]] = []
        self._batches = 0
        while (batch := ctx.saved(f"{self.prefix}.{self._batches}")) is not None:
            self._earlier += batch
            self._batches += 1
        for changed, removed in self.earlier("state"):
            record = StepRecord("", 0, NOTHING, changed=changed, removed=removed)
            state_changes.apply_changes(record, ctx.conversation)
        self.changes = NodeChanges(ctx.conversation)

    def earlier(self, kind: str) -> list[Any]:
        """The entries of this kind from before the last crash or pause."""
        return [value for each, value in self._earlier if each == kind]

    def add(self, kind: str, value: Any) -> None:
        self._unsaved.append([kind, value])

    def add_state_changes(self, id: str) -> None:
        """This task or call has finished. It will not run again to change `ctx.conversation.state`."""
        before, after = self.changes.settle(id)
        if before or after:
            changed = [["state", key, value] for key, value in after.items()]
            self.add("state", [changed, [["state", key] for key in before if key not in after]])

    def add_usage(self, usage: Usage) -> None:
        self._usage.append(usage)

    def save_soon(self) -> None:
        self._loop.call_soon_threadsafe(self._queue_batch)

    async def save(self) -> None:
        """Returns once all that was added so far is saved."""
        self._queue_batch()
        if self._last:
            # A batch holds other callers' entries, and a replay stops at the first one that is missing.
            await asyncio.shield(self._last)

    async def close(self) -> None:
        """Saves the rest, since a run that is handed over must not repeat what had just finished."""
        self._queue_batch()
        self._is_closed = True
        self.changes.close()
        if self._last:
            await asyncio.shield(asyncio.gather(self._last, return_exceptions=True))
        for usage in _taken(self._usage):
            self._ctx.add_usage(usage)

    def _queue_batch(self) -> None:
        if (self._unsaved or self._usage) and not (self._has_queued or self._is_closed):
            self._has_queued = True
            self._last = self._loop.create_task(self._save_batch(self._last), context=self._context.copy())

    async def _save_batch(self, previous: asyncio.Task[None] | None) -> None:
        with self._ctx.working():
            if previous:
                await previous  # once a batch has failed, so does each after it
            self._has_queued = False
            entries, usage = _taken(self._unsaved), _taken(self._usage)
            name, self._batches = f"{self.prefix}.{self._batches}", self._batches + 1
            await self._ctx.save(name, entries, sum(usage, Usage()) if usage else None)


def _taken(entries: list[Any]) -> list[Any]:
    """Another thread may be appending."""
    taken = entries[:]
    del entries[: len(taken)]
    return taken
