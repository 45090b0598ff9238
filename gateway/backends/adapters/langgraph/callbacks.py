"""What the gateway does as a graph's nodes and model calls start and end."""

import asyncio
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult

from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.core.events import Usage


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
            if choices and (used := getattr(getattr(choices[0], "message", None), "usage_metadata", None)):
                read = used.get("input_token_details", {})
                cache = read.get("cache_read") or 0, read.get("cache_creation") or 0
                reasoning = used.get("output_token_details", {}).get("reasoning") or 0
                self._journal.add_usage(Usage(used["input_tokens"], used["output_tokens"], *cache, reasoning))
