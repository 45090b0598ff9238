"""The calls of a graph's `ToolNode`s, recorded one by one. LangGraph saves only a node that has finished.

LangGraph finds a node's interrupts, subgraphs and tasks by their order, so skipping a call must not shift
those of the calls beside it. A call that ran a graph or a task is therefore made again, and goes on from that
one's checkpoint. A call that took answers takes them again when it is skipped.
"""

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from typing import Any

import msgspec
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import interrupt
from pydantic import ValidationError

from gateway.backends.adapters.langgraph import values
from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.backends.adapters.langgraph.messages import digest
from gateway.backends.adapters.langgraph.node_changes import running_call
from gateway.runtime.durable.saved_errors import decode_error, encode_error
from gateway.store.steps import SavedError

_returned: ContextVar[threading.Event | None] = ContextVar("tool_returned", default=None)


def note_return(result: Any) -> Any:
    """Called as a tool's own function returns."""
    if returned := _returned.get():
        returned.set()
    return result


class ToolRecorder(BaseCallbackHandler):
    """A task is one run of a node, and is named by its checkpoint namespace."""

    run_inline = ignore_llm = ignore_chat_model = ignore_agent = True

    def __init__(self, journal: GraphJournal) -> None:
        # Told a call's id, its tool's name, and its result if no wrapper can change that.
        self.on_result: Callable[[str, str, Any], None] | None = None
        self._journal = journal
        self._outcomes: dict[str, dict[str, Any]] = {}
        self._askers: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by task and interrupt id
        self._attempts: Counter[str] = Counter()  # a node's retry makes its calls anew
        self._running: defaultdict[str, list[asyncio.Task[Any]]] = defaultdict(list)
        self._finishing: list[asyncio.Task[Any]] = []
        self._ran_graphs: set[tuple[str, str | None]] = set()  # a task, and the call's id if it is known
        for entry in journal.earlier("tool"):
            self._note(entry)

    def start_again(self) -> None:
        self._attempts.clear()

    def forget_errors(self) -> None:
        """The graph has failed. If the turn is tried again, so are the calls that raised."""
        if any("error" in outcome for outcome in self._outcomes.values()):
            self._add({"failed": True})

    def on_chain_start(self, *args: Any, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        metadata = metadata or {}
        outer = metadata.get("langgraph_checkpoint_ns", "")
        while outer := outer.rpartition("|")[0]:
            if outer in self._running:
                self._ran_graphs.add((outer, metadata.get("lc_tool_call_id")))

    async def call(self, call: Any, task: str, invoke: Callable[[], Awaitable[Any]], is_final: bool) -> Any:
        self._attempts[stem := digest(task, call["id"], call["name"])] += 1
        key = f"{stem}.{self._attempts[stem]}"
        answered = self._answered_calls(task)
        if key in self._outcomes and (key in answered or key not in self._askers[task].values()):
            return self._tell(call, _replay(self._outcomes[key], answered.count(key)), is_final)
        context, returned = copy_context(), threading.Event()
        context.run(_returned.set, returned)
        context.run(running_call.set, (task, key))
        work = asyncio.create_task(self._record(key, task, call, invoke, is_final), context=context)
        self._running[task].append(work)
        try:
            await asyncio.wait([work])
            return work.result()
        except asyncio.CancelledError:
            if returned.is_set():
                self._finishing.append(work)
            else:
                work.cancel()
            await asyncio.gather(asyncio.shield(work), return_exceptions=True)
            raise
        except GraphInterrupt as stop:
            # LangGraph would leave the other calls running, and lose their results.
            await asyncio.wait(self._running[task])
            if not self._ran_graph(task, call):
                self._add({"asked": stop.args[0][0].id, "task": task, "call": key})
            raise

    async def finish(self) -> None:
        """Wait for the calls whose tools had returned when they were cancelled."""
        if self._finishing:
            await asyncio.wait(self._finishing)

    async def _record(
        self, key: str, task: str, call: Any, invoke: Callable[[], Awaitable[Any]], is_final: bool
    ) -> Any:
        def keep(outcome: dict[str, Any]) -> None:
            if not self._ran_graph(task, call):
                self._journal.add_state_changes(repr(key))
                self._add({"call": key, **outcome})

        try:
            result = await invoke()
        except (GraphBubbleUp, ValidationError):
            raise
        except Exception as error:
            keep({"error": msgspec.to_builtins(encode_error(error))})
            raise
        unsaved: list[str] = []
        data = values.encode(result, unsaved)
        if not unsaved:
            keep({"result": data})
        return self._tell(call, result, is_final)

    def _tell(self, call: Any, result: Any, is_final: bool) -> Any:
        if self.on_result:
            self.on_result(call["id"], call["name"], result if is_final else None)
        return result

    def _ran_graph(self, task: str, call: Any) -> bool:
        return not self._ran_graphs.isdisjoint([(task, call["id"]), (task, None)])

    def _answered_calls(self, task: str) -> list[str]:
        """The call that took each of the task's first answers, as far as all those calls have finished."""
        askers = list(self._askers[task].values())
        for end in range(len(askers), 0, -1):
            if all(key in self._outcomes and key not in askers[end:] for key in askers[:end]):
                return askers[:end]
        return []

    def _add(self, entry: dict[str, Any]) -> None:
        self._note(entry)
        self._journal.add("tool", entry)
        self._journal.save_soon()

    def _note(self, entry: dict[str, Any]) -> None:
        if "asked" in entry:  # of several that ask at once, the node raises the first
            self._askers[entry["task"]].setdefault(entry["asked"], entry["call"])
        elif "failed" in entry:
            self._outcomes = {key: each for key, each in self._outcomes.items() if "error" not in each}
        else:
            self._outcomes[entry["call"]] = entry


def _replay(outcome: dict[str, Any], answers: int) -> Any:
    for _ in range(answers):
        interrupt(None)
    if "error" in outcome:
        raise decode_error(msgspec.convert(outcome["error"], SavedError))
    return values.decode(outcome["result"])
