"""A compiled LangGraph graph that keeps its conversation in `messages`."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import AsyncExitStack, aclosing
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import merge_configs
from msgspec import DecodeError, json

from gateway.backends.adapters import common
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Event, Events, Finish, Usage
from gateway.core.ids import new_id
from gateway.core.items import Audio, File, Image, Message, Part, Reasoning, ToolCall, ToolResult
from gateway.pipeline.tools.values import as_json


def check(graph: Any, honours: Collection[str]) -> None:
    if "messages" not in graph.channels:
        raise TypeError("the graph's state has no `messages`: call it from an `async def` agent of your own")
    if graph.context_schema is not Context:  # else its nodes can read the request
        common.check_honours(honours, ())


async def relay(graph: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    meter = _Meter(ctx)
    config = merge_configs(options.get("config"), {"callbacks": [meter]})
    if graph.checkpointer and "thread_id" not in config.get("configurable", {}):
        graph = graph.copy({"checkpointer": None})  # the gateway has the history, and would repeat it
    options = ({"context": ctx} if graph.context_schema is Context else {}) | options | {"config": config}
    given = {"messages": _messages(await common.conversation(ctx)), **options.pop("input", {})}
    watcher = _Watcher()
    streams_text = ctx.request.format is None
    state: Any = {}
    stream = graph.astream(given, stream_mode=["messages", "updates"], subgraphs=True, **options)
    async with aclosing(stream), AsyncExitStack() as before_closing:
        before_closing.callback(meter.stop)
        async for namespace, mode, data in stream:
            if mode == "messages":
                for part in watcher.parts(data[0]):
                    if streams_text or not isinstance(part, str):
                        yield part
            elif not namespace:
                if "__interrupt__" in data:
                    raise GatewayError("The graph paused for input, which it cannot get here.", status=500)
                for update in data.values():
                    for change in update if isinstance(update, list) else [update]:
                        state |= change if isinstance(change, dict) else {}
    for part in watcher.release(ending=True):
        if streams_text or not isinstance(part, str):
            yield part
    structured = state.get("structured_response")
    # A model that gave the structure as its text has said it already.
    if structured is not None and not (streams_text and watcher.last_text.lstrip().startswith(("{", "["))):
        yield BREAK
        yield as_json(structured)
    elif not streams_text:
        yield watcher.last_text
    if watcher.cut_short:
        yield Finish("length")


class _Meter(BaseCallbackHandler):
    """Counts every model call, also those that the graph keeps out of its stream, and ends them all."""

    run_inline = True

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._reader = asyncio.current_task()
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True

    def on_llm_new_token(self, token: Any, **kwargs: Any) -> None:
        # Cancellation does not reach a node in a thread, and Python 3.11's `wait_for` can swallow it.
        if self._stopped or (self._reader and self._reader.cancelling()):
            raise asyncio.CancelledError

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for choices in response.generations:
            if choices and (used := getattr(getattr(choices[0], "message", None), "usage_metadata", None)):
                read = used.get("input_token_details", {})
                cache = read.get("cache_read") or 0, read.get("cache_creation") or 0
                reasoning = used.get("output_token_details", {}).get("reasoning") or 0
                self._ctx.add_usage(Usage(used["input_tokens"], used["output_tokens"], *cache, reasoning))


class _Watcher:
    """Parallel nodes interleave their chunks. One message streams, and the others wait their turn."""

    def __init__(self) -> None:
        self.last_text = ""  # of the last message, unless a tool has run since
        self.cut_short = False
        self._waiting: dict[str | None, list[Any]] = {}  # by message id; the first is the one that streams
        self._passed: list[Any] = []  # of that one
        self._closed: set[str | None] = set()
        self._arguments: dict[str | None, Any] = {}

    def parts(self, message: Any) -> Iterator[Event]:
        if isinstance(message, (AIMessage, ToolMessage)):
            if message.id in self._closed and not message.content:  # usage, after the last chunk
                return
            self._waiting.setdefault(message.id, []).append(message)
            yield from self.release()

    def release(self, ending: bool = False) -> Iterator[Event]:
        while self._waiting:
            id, chunks = next(iter(self._waiting.items()))
            for chunk in chunks:
                yield from self._translate(chunk)
            self._passed += chunks
            chunks.clear()
            last = self._passed[-1]
            if isinstance(last, AIMessageChunk) and last.chunk_position != "last" and not ending:
                return
            del self._waiting[id]
            self._closed.add(id)
            self._close()
            yield BREAK

    def _translate(self, message: Any) -> Iterator[Event]:
        if isinstance(message, ToolMessage):
            id, failed = message.tool_call_id, message.status == "error"
            yield common.tool_run(
                message.name or "tool", self._arguments.pop(id, None), id, str(message.text), failed
            )
        elif (
            isinstance(message, AIMessageChunk) or message.text != self.last_text
        ):  # else a node's copy of it
            if isinstance(message.content, str) and not message.additional_kwargs:
                yield message.content
                return
            for block in message.content_blocks:
                if block["type"] == "text":
                    yield block["text"]
                elif block["type"] == "reasoning" and block.get("reasoning"):
                    yield Reasoning(block["reasoning"])

    def _close(self) -> None:
        passed, self._passed = self._passed, []
        whole = passed[-1]
        if isinstance(whole, ToolMessage):
            self.last_text = ""
            return
        if isinstance(whole, AIMessageChunk):
            whole = add_ai_message_chunks(*passed)
        self._arguments |= {call["id"]: call["args"] for call in whole.tool_calls}
        if whole.text or whole.tool_calls:
            self.last_text = str(whole.text)
            facts = whole.response_metadata
            self.cut_short = (
                facts.get("finish_reason") == "length" or facts.get("stop_reason") == "max_tokens"
            )


def _messages(items: list[common.Said]) -> list[Any]:
    messages: list[Any] = []
    for item in items:
        id = new_id("msg")  # by which the graph knows not to stream it back
        if isinstance(item, ToolCall):
            if not (messages and isinstance(messages[-1], AIMessage)):
                messages.append(AIMessage("", id=id))
            call = {
                "type": "tool_call",
                "name": item.name,
                "args": _parsed(item.arguments),
                "id": item.call_id,
            }
            messages[-1].tool_calls.append(call)
        elif isinstance(item, ToolResult):
            status = "error" if item.is_error else "success"
            messages.append(ToolMessage(_content(item), tool_call_id=item.call_id, status=status, id=id))
        else:
            kind = {"user": HumanMessage, "assistant": AIMessage}.get(item.role, SystemMessage)
            messages.append(kind(_content(item), id=id))
    return messages


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        return json.decode(arguments, type=dict[str, Any])
    except DecodeError:
        return {"input": arguments}


def _content(item: Message | ToolResult) -> Any:
    return [new for part in item.content if (new := _block(part))] if common.has_media(item) else item.text


def _block(part: Part) -> dict[str, Any] | None:
    """In OpenAI's Chat form, which LangChain converts for every provider."""
    if isinstance(part, Image):
        return {
            "type": "image_url",
            "image_url": {"url": part.url} | ({"detail": part.detail} if part.detail else {}),
        }
    if isinstance(part, File):
        if (part.url or "").startswith("data:"):
            return {"type": "file", "file": {"file_data": part.url, "filename": part.name or "file"}}
        return {"type": "file", "url": part.url}
    if isinstance(part, Audio):
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.format}}
    return {"type": "text", "text": part.text} if part.text else None
