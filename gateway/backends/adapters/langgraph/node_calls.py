"""The tool calls that a node makes in its own code, as with `tool.invoke`, so that a crash repeats none."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt

from gateway.backends.adapters.langgraph import values
from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.backends.adapters.langgraph.messages import digest
from gateway.backends.adapters.langgraph.node_changes import running_call
from gateway.backends.adapters.wrapping import around
from gateway.core.context import Context

NODE_CALLS = "__gateway_node_calls"  # its key in the run's `configurable`


@dataclass(eq=False)
class _Call:
    task: str  # one run of a node, named by its checkpoint namespace
    digest: str  # of the task, the tool and the input
    key: str  # the digest, and the call's number among its like
    ran_graph: bool = False
    result: Any = None


class NodeCalls(BaseCallbackHandler):
    run_inline = ignore_llm = ignore_chat_model = ignore_agent = True

    def __init__(self, ctx: Context, journal: GraphJournal) -> None:
        self._ctx = ctx
        self._journal = journal
        self._counts: Counter[str] = Counter()
        self._running: set[_Call] = set()
        self._questions: defaultdict[str, set[str]] = defaultdict(set)  # the ids of interrupts, by key
        self._callers: set[str] = set()  # the tasks that have finished a call
        self._tasks: dict[UUID, str] = {}  # of the nodes that are running
        self._to_skip: list[dict[str, Any]] = []
        for entry in journal.earlier("call"):
            self._note(entry)
            if "result" in entry:
                self._to_skip.append(entry)

    def start_again(self) -> None:
        self._counts.clear()

    def begin(self, task: str, tool: str, input: Any) -> _Call:
        if isinstance(input, dict):  # a runtime holds ids that differ in a replay
            input = {name: each for name, each in input.items() if not isinstance(each, ToolRuntime)}
        # A step that is replayed makes no calls, so those inside one are counted apart.
        stem = digest(task, self._ctx.step_key("call"), tool, values.encode(input, []))
        self._counts[stem] += 1
        return _Call(task, stem, f"{stem}.{self._counts[stem]}")

    def replay(self, call: _Call, call_id: str | None) -> bool:
        """Gives the call its recorded result, if it has one."""
        if not (entry := next((each for each in self._to_skip if each["digest"] == call.digest), None)):
            return False
        self._to_skip.remove(entry)
        for _ in self._questions[entry["key"]]:  # LangGraph hands out a node's answers in order
            interrupt(None)
        self._journal.changes.repeat(entry["changes"])
        call.result = values.decode(entry["result"])
        if isinstance(call.result, ToolMessage) and call_id:
            call.result.tool_call_id = call_id
        return True

    @contextmanager
    def recording(self, call: _Call) -> Iterator[None]:
        """The block runs the tool, and sets the call's result."""
        self._running.add(call)
        token = running_call.set((call.task, call.key))
        try:
            yield
        except GraphInterrupt as stop:
            self._add({"key": call.key, "asked": stop.args[0][0].id})
            raise
        finally:
            running_call.reset(token)
            self._running.remove(call)
        unsaved: list[str] = []
        result = values.encode(call.result, unsaved)
        # A call that has run a graph or a task is made again, and goes on from that one's checkpoint.
        if not (call.ran_graph or unsaved):
            changes = [list(change) for change in self._journal.changes.made_by(repr(call.key))]
            outcome = {"result": result, "changes": changes}
            self._add({"task": call.task, "digest": call.digest, "key": call.key, **outcome})

    def on_chain_start(self, *args: Any, metadata: dict[str, Any] | None = None, **facts: Any) -> None:
        inner = (metadata or {}).get("langgraph_checkpoint_ns", "")
        if facts.get("name") == (metadata or {}).get("langgraph_node"):
            self._tasks[facts["run_id"]] = inner
        for call in list(self._running):
            call.ran_graph |= inner.startswith(f"{call.task}|")

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **facts: Any) -> None:
        self._tasks.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **facts: Any) -> None:
        """After a node's interrupt or failure, LangGraph makes its calls again, also without the gateway."""
        task = self._tasks.pop(run_id, None)
        if task in self._callers and isinstance(error, Exception):
            self._add({"forget": task})

    def _add(self, entry: dict[str, Any]) -> None:
        self._note(entry)
        self._journal.add("call", entry)
        self._journal.save_soon()

    def _note(self, entry: dict[str, Any]) -> None:
        if "forget" in entry:
            self._to_skip = [each for each in self._to_skip if each["task"] != entry["forget"]]
        elif "asked" in entry:
            self._questions[entry["key"]].add(entry["asked"])
        else:
            self._callers.add(entry["task"])


def _begin(tool: BaseTool, input: Any, keywords: dict[str, Any]) -> tuple[NodeCalls, _Call] | None:
    """None outside a turn's graph, and for a call that a `ToolNode` or another tool makes."""
    config = ensure_config(keywords.get("config"))
    calls, task = config["configurable"].get(NODE_CALLS), config["metadata"].get("langgraph_checkpoint_ns")
    if not (calls and task) or task in (running_call.get() or ()):
        return None
    return calls, calls.begin(task, tool.name, input)


@around(BaseTool, "run")
def _run(run: Any, tool: BaseTool, tool_input: Any, *args: Any, **keywords: Any) -> Any:
    if not (begun := _begin(tool, tool_input, keywords)):
        return run(tool, tool_input, *args, **keywords)
    calls, call = begun
    if not calls.replay(call, keywords.get("tool_call_id")):
        with calls.recording(call):
            call.result = run(tool, tool_input, *args, **keywords)
    return call.result


@around(BaseTool, "arun")
async def _arun(arun: Any, tool: BaseTool, tool_input: Any, *args: Any, **keywords: Any) -> Any:
    if not (begun := _begin(tool, tool_input, keywords)):
        return await arun(tool, tool_input, *args, **keywords)
    calls, call = begun
    if not calls.replay(call, keywords.get("tool_call_id")):
        with calls.recording(call):
            call.result = await arun(tool, tool_input, *args, **keywords)
    return call.result
