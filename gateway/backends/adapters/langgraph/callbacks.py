"""What the gateway does as a graph's nodes and model calls start and end."""

import asyncio
from contextvars import copy_context
from functools import partial
from typing import Any, Literal
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp

from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.backends.adapters.langgraph.messages import finish_reason, to_items, to_usage
from gateway.backends.adapters.spans import CallSpan
from gateway.core.observer import CallTracer


class SaveBeforeNodes(BaseCallbackHandler):
    """A node starts only once the work before it is saved, so a crash repeats no more than that node.

    LangGraph's `durability="sync"` would do this, but it fails on a subgraph with `checkpointer=False`.
    """

    run_inline = raise_error = ignore_llm = ignore_chat_model = ignore_agent = True

    def __init__(self, journal: GraphJournal) -> None:
        self._journal = journal
        self._loop = asyncio.get_running_loop()

    async def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        is_node = kwargs.get("name") == (kwargs.get("metadata") or {}).get("langgraph_node")
        if is_node and asyncio.get_running_loop() is self._loop:  # not in a subgraph that a thread runs
            await asyncio.sleep(0)  # LangGraph calls its checkpointer from tasks of their own
            await self._journal.save()


class GraphMeter(BaseCallbackHandler):
    """Counts every model call, and ends them all when the run has ended."""

    run_inline = True

    def __init__(self, journal: GraphJournal) -> None:
        self.is_stopped = False
        self._journal = journal
        self._reader = asyncio.current_task()

    def _end_if_stopped(self, *args: Any, **kwargs: Any) -> None:
        # Cancellation does not reach a node in a thread, and Python 3.11's `wait_for` can swallow it.
        if self.is_stopped or (self._reader and self._reader.cancelling()):
            raise asyncio.CancelledError

    on_llm_new_token = on_chat_model_start = on_tool_start = _end_if_stopped

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for choices in response.generations:
            if choices and (usage := to_usage(getattr(choices[0], "message", None))):
                self._journal.add_usage(usage)


class GraphSpans(BaseCallbackHandler):
    """A span for each model call and tool call, in whichever node it is made."""

    run_inline = True

    def __init__(self, tracer: CallTracer | None) -> None:
        self._tracer = tracer
        self._on_loop = partial(asyncio.get_running_loop().call_soon_threadsafe, context=copy_context())
        self._open: dict[UUID, CallSpan] = {}  # by LangChain's run id, as is the next
        self._enclosing_tools: dict[UUID | None, CallSpan] = {}

    def on_chain_start(
        self, *args: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any
    ) -> None:
        if tool := self._enclosing_tools.get(parent_run_id):
            self._enclosing_tools[run_id] = tool

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        self._enclosing_tools[kwargs["run_id"]] = self._start(
            kwargs, "tool", serialized.get("name") or "tool"
        )

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[Any]], **kwargs: Any
    ) -> None:
        metadata = kwargs.get("metadata") or {}
        name = metadata.get("ls_model_name") or (serialized or {}).get("name") or "model"
        self._start(
            kwargs, "model", name, provider=metadata.get("ls_provider"), prompt=partial(to_items, messages[0])
        )

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], **kwargs: Any) -> None:
        self.on_chat_model_start(serialized, [list(prompts)], **kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if span := self._open.get(run_id):
            for choice in response.generations[0]:
                reply = getattr(choice, "message", None) or AIMessage(choice.text)
                model = reply.response_metadata.get("model_name")
                span.add_answer(partial(to_items, [reply]), finish_reason(reply), to_usage(reply), model)
        self._end(run_id, None)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None if isinstance(error, GraphBubbleUp) else error)

    on_llm_error = on_tool_error

    def close(self) -> None:
        """LangChain does not tell of each call that is cancelled."""
        for run_id in list(self._open):
            self._end(run_id, asyncio.CancelledError())

    def _start(
        self, facts: dict[str, Any], kind: Literal["model", "tool"], name: str, **more: Any
    ) -> CallSpan:
        parent = self._enclosing_tools.get(facts.get("parent_run_id"))
        span = CallSpan(self._tracer, kind, name, parent=parent, on_loop=self._on_loop, **more)
        self._open[facts["run_id"]] = span
        return span

    def _end(self, run_id: UUID, error: BaseException | None) -> None:
        if span := self._open.pop(run_id, None):
            span.end(error)
