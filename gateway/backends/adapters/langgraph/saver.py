"""A LangGraph checkpointer for one turn. It holds the newest checkpoint of each namespace, as JSON.

The turn's journal gets each checkpoint's difference from the one before it, and each task's writes.
"""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from copy import copy
from functools import wraps
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from msgspec import json

from gateway.backends.adapters.langgraph import values
from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.store.states import changed, difference

ROOT = ""
_UNFINISHED = ("__error__", "__interrupt__")  # the channels of a task that has not finished
_HANDLED = "__error_source_node__"  # that of a task whose error goes to its node's `error_handler`


class GraphSaver(BaseCheckpointSaver[int]):
    """`namespaces` has these for the graph and for each subgraph:

    - "latest": the checkpoint, with its "metadata".
    - "writes": by checkpoint id and task id, the task's "path", and its "writes" by index.
    - "deltas": for each `DeltaChannel`, its last whole value as "seed", and the "writes" since then.
    """

    def __init__(self, journal: GraphJournal, namespaces: dict[str, Any], must_save: bool) -> None:
        """With `must_save`, a value that cannot be saved fails at once, since the next turn would read it."""
        super().__init__()
        self.namespaces: dict[str, Any] = json.decode(json.encode(namespaces))
        self._journal = journal
        self._must_save = must_save
        self._lock = threading.Lock()  # a node in a thread calls its subgraph's saver from there
        for entry in json.decode(json.encode(journal.earlier("saver"))):
            if "change" in entry:
                before = self.namespaces.get(entry["namespace"], {}).get("latest")
                self._put(entry["namespace"], changed(json.decode(json.encode(before)), entry["change"]))
            else:
                self._put_writes(**entry)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._lock:
            saved = self.namespaces.get(_namespace(config), {})
            if not (latest := saved.get("latest")):
                return None
            writes = values.decode(_writes_of(saved))
        checkpoint: Any = {name: values.decode(each) for name, each in latest.items()}
        metadata = checkpoint.pop("metadata")
        return CheckpointTuple(
            _at(config, latest["id"]), checkpoint, metadata, None, list(map(tuple, writes))
        )

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        deltas = self.namespaces[_namespace(config)]["deltas"]
        return {name: values.decode(deltas.get(name, {"writes": []})) for name in channels}

    def put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> RunnableConfig:
        self._add_checkpoint(config, checkpoint, metadata, new_versions)
        self._journal.save_soon()  # it cannot wait: an async node that calls `invoke` blocks the event loop
        return _at(config, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._add_writes(config, writes, task_id, task_path)
        self._journal.save_soon()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        return self.get_delta_channel_history(config=config, channels=channels)

    async def aput(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> RunnableConfig:
        self._add_checkpoint(config, checkpoint, metadata, new_versions)
        await self._journal.save()
        return _at(config, checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._add_writes(config, writes, task_id, task_path)
        await self._journal.save()

    def _encode(self, value: Any) -> Any:
        unsaved: list[str] = []
        data = values.encode(value, unsaved)
        if unsaved and self._must_save:
            raise values.cannot_save(unsaved[0])
        return data

    def _add_checkpoint(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> None:
        namespace = _namespace(config)
        before = self.namespaces.get(namespace, {}).get("latest")
        old, new = before["channel_values"] if before else {}, {}
        for name, value in checkpoint["channel_values"].items():
            if name in old and name not in new_versions:
                new[name] = old[name]
            elif hasattr(value, "transcript_id"):  # a `TranscriptChannel`'s new entries. It also reads a list
                new[name] = old.get(name, [])[: value.base] + self._encode([e.value for e in value.entries])
            else:
                new[name] = self._encode(value)
        latest = self._encode({**checkpoint, "channel_values": {}, "metadata": metadata})
        latest["channel_values"] = in_order_of(old, new)
        with self._lock:
            self._journal.add("saver", {"namespace": namespace, "change": difference(before, latest)})
            self._put(namespace, latest)

    def _add_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        writes = _to_store(writes)
        _note_if_finished(self._journal, writes, task)
        entry = {
            "namespace": _namespace(config),
            "checkpoint": config["configurable"]["checkpoint_id"],
            "task": task,
            "path": path,
            "writes": [[channel, self._encode(value)] for channel, value in writes],
        }
        with self._lock:
            self._journal.add("saver", entry)
            self._put_writes(**entry)

    def _saved(self, namespace: str) -> dict[str, Any]:
        saved: dict[str, Any] = self.namespaces.setdefault(
            namespace, {"latest": None, "writes": {}, "deltas": {}}
        )
        return saved

    def _put(self, namespace: str, latest: dict[str, Any]) -> None:
        saved, deltas = self._saved(namespace), {}
        if before := saved["latest"]:
            for name in latest["metadata"].get("counters_since_delta_snapshot", ()):
                delta = saved["deltas"].get(name, {"writes": []})
                if name in before["channel_values"]:
                    delta = {"writes": [], "seed": before["channel_values"][name]}
                added = [write for write in _writes_of(saved) if write[1] == name]
                deltas[name] = delta | {"writes": delta["writes"] + added}
        # Ids grow with time, and a checkpoint's first writes may arrive before it does.
        writes = {id: tasks for id, tasks in saved["writes"].items() if id >= latest["id"]}
        saved.update(latest=latest, writes=writes, deltas=deltas)

    def _put_writes(self, namespace: str, checkpoint: str, task: str, path: str, writes: list[Any]) -> None:
        tasks = self._saved(namespace)["writes"].setdefault(checkpoint, {})
        known = tasks.setdefault(task, {"path": path, "writes": {}})["writes"]
        # As in LangGraph's own savers, an interrupt or an error replaces the last, and other writes do not.
        for index, write in enumerate(writes):
            if write[0] in WRITES_IDX_MAP:
                known[str(WRITES_IDX_MAP[write[0]])] = write
            else:
                known.setdefault(str(index), write)


def users_saver(saver: Any, journal: GraphJournal) -> Any:
    """A copy of the user's own checkpointer, which stores no update of a node that was cancelled."""

    @wraps(saver.put_writes)  # LangGraph reads the signature
    def put_writes(config: RunnableConfig, writes: Any, task_id: str, *args: Any, **keywords: Any) -> None:
        saver.put_writes(config, _to_store(writes), task_id, *args, **keywords)
        _note_if_finished(journal, writes, task_id)
        journal.save_soon()

    @wraps(saver.aput_writes)
    async def aput_writes(config: RunnableConfig, writes: Any, task_id: str, *args: Any, **more: Any) -> None:
        await saver.aput_writes(config, _to_store(writes), task_id, *args, **more)
        _note_if_finished(journal, writes, task_id)
        await journal.save()

    made = copy(saver)
    vars(made).update(put_writes=put_writes, aput_writes=aput_writes)
    return made


def _note_if_finished(journal: GraphJournal, writes: Sequence[tuple[str, Any]], task: str) -> None:
    channels = {channel for channel, _ in writes}
    if _HANDLED in channels or channels.isdisjoint(_UNFINISHED):
        journal.add_state_changes(task)


def _to_store(writes: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
    """Leaves out what would mislead LangGraph when a node that was cancelled, or has failed, runs again."""
    if any(channel == "__error__" for channel, _ in writes):
        # Its interrupt still counts as open. Answering that again would also answer the node's next one.
        writes = [write for write in writes if write[0] != "__resume__"]
    if any(isinstance(value, asyncio.CancelledError) for _, value in writes):
        # A node that was cancelled between its update and its edges would be taken for the graph's last.
        writes = [write for write in writes if write[0] in WRITES_IDX_MAP]
    return writes


def in_order_of(old: Mapping[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """A dict is stored as its difference only if the keys that it keeps come first, in their old order."""
    return {name: new[name] for name in old if name in new} | new


def _writes_of(saved: dict[str, Any]) -> list[list[Any]]:
    tasks = saved["writes"].get(saved["latest"]["id"], {})
    in_order = sorted(tasks, key=lambda id: (tasks[id]["path"], id))
    return [[id, *write] for id in in_order for write in tasks[id]["writes"].values()]


def _namespace(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns", ROOT))


def _at(config: RunnableConfig, checkpoint_id: str) -> RunnableConfig:
    thread = config["configurable"]["thread_id"]
    return {
        "configurable": {
            "thread_id": thread,
            "checkpoint_ns": _namespace(config),
            "checkpoint_id": checkpoint_id,
        }
    }
