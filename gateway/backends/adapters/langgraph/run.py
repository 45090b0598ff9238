"""One turn of a graph: it starts or goes on from its last checkpoint, and runs until it has ended."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import aclosing
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from langchain_core.runnables.config import merge_configs
from langgraph.channels import LastValue
from langgraph.graph import END
from langgraph.types import Overwrite

from gateway.backends.adapters import common, spans
from gateway.backends.adapters.langgraph.callbacks import GraphMeter, GraphSpans, SaveBeforeNodes
from gateway.backends.adapters.langgraph.interrupts import resume_command
from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.backends.adapters.langgraph.messages import messages_in
from gateway.backends.adapters.langgraph.node_calls import NODE_CALLS, NodeCalls
from gateway.backends.adapters.langgraph.output import GraphOutput
from gateway.backends.adapters.langgraph.saver import ROOT, GraphSaver, users_saver
from gateway.backends.adapters.langgraph.shape import GraphShape
from gateway.backends.adapters.langgraph.shown import Shown
from gateway.backends.adapters.langgraph.thread import Heard, ThreadInput, from_kept, to_kept
from gateway.backends.adapters.langgraph.tool_nodes import RECORDER, recording_nodes
from gateway.backends.adapters.langgraph.tool_recorder import ToolRecorder
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events
from gateway.core.held_runs import raise_pending_cancel
from gateway.core.items import ToolRun
from gateway.core.timeline import current_timeline

STRUCTURED = "structured_response"

_threads: WeakKeyDictionary[Context, Counter[str]] = WeakKeyDictionary()


class TurnStart(msgspec.Struct):
    """The thread as the graph was first given this turn's input."""

    kept_id: str | None  # of the checkpoint that the last turn left
    checkpoint_id: str | None
    structured_version: Any
    message_ids: list[str]
    heard: Heard


class GraphRun:
    def __init__(self, graph: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> None:
        self._ctx = ctx
        self._shape = GraphShape(graph, options.pop("live", ()))
        self._more_input = options.pop("input", {})
        self._clients_tools = [tool.name for tool in ctx.request.tools if "tools" in honours]
        self._journal = GraphJournal(ctx, graph.name)
        self._meter = GraphMeter(self._journal)
        self._shown = Shown(ctx, self._journal)
        self._tools = ToolRecorder(self._journal)
        self._calls = NodeCalls(ctx, self._journal)
        callbacks = [self._calls, self._meter, self._tools, SaveBeforeNodes(self._journal)]
        tracer = None if spans.has_instrumentation("langchain") else ctx.call_tracer
        self._spans = GraphSpans(tracer)
        if tracer or current_timeline.get():
            callbacks.append(self._spans)
        recorders = {RECORDER: self._tools, NODE_CALLS: self._calls}
        self._config = merge_configs(
            options.pop("config", None), {"callbacks": callbacks, "configurable": recorders}
        )
        self._options = options
        if graph.context_schema is Context:
            self._options.setdefault("context", ctx)
        self._starts = [msgspec.convert(each, TurnStart) for each in self._journal.earlier("start")]
        self._has_stopped = False  # the last call of the graph ended at an interrupt or a breakpoint
        self._breakpoints_passed = 0

        configurable = self._config.setdefault("configurable", {})
        self._has_users_saver = graph.checkpointer not in (None, True, False) and "thread_id" in configurable
        self._part = (
            ctx.conversation.part("langgraph") if graph.checkpointer and ctx.conversation.has_state else None
        )
        threads = _threads.setdefault(ctx, Counter())
        threads[graph.name] += 1
        self._name = f"{ctx.request.model}/{graph.name}/{threads[graph.name]}"
        self._kept: dict[str, Any] = (self._part or {}).get(self._name, {})
        namespaces = self._kept.get("namespaces", {})
        self._kept_id = namespaces[ROOT]["latest"]["id"] if namespaces else None
        if self._starts and self._starts[-1].kept_id != self._kept_id:
            raise GatewayError(
                "Another turn has changed this conversation while this one was cut off.", status=409
            )
        changes: dict[str, Any] = {"nodes": recording_nodes(graph)}
        if self._has_users_saver:
            changes["checkpointer"] = users_saver(graph.checkpointer, self._journal)
        else:
            if graph.checkpointer and self._part is None:
                ctx.answer_info.verdicts["state"] = "ignored"
            changes["checkpointer"] = GraphSaver(self._journal, from_kept(namespaces), self._part is not None)
            # A node may name things in a store after the thread, and tenants may pick the same name.
            own = f"{ctx.tenant}:{ctx.conversation.id}" if ctx.conversation.id else ctx.step_key("thread")
            options.pop("durability", None)  # which is for a checkpointer of the user's
            configurable.setdefault("thread_id", self._kept.get("thread_id", own))
        self._graph = graph.copy(changes)

    async def events(self) -> Events:
        letters = 0
        try:
            async with aclosing(self._events()) as events:
                async for event in events:
                    if type(event) is str:
                        letters += common.count_letters(event)
                    yield event
        finally:
            self._keep(letters)
            self._spans.close()
            await self._journal.close()

    async def _events(self) -> Events:
        has_begun = bool(self._starts) and (await self._versions())[0] != self._starts[-1].checkpoint_id
        given: Any = None if has_begun else await self._input()
        start = self._starts[-1]
        output = GraphOutput(
            self._shape, self._shown, start.message_ids, self._ctx.request.format is not None
        )
        self._tools.on_result = output.note_result
        async for event in self._shown.replay():
            yield event
        while True:
            if has_begun:
                snapshot = await self._graph.aget_state(self._config)
                for event in output.events((), "values", snapshot.values):
                    yield event
                if not snapshot.tasks:
                    break
                if snapshot.interrupts or self._is_at_breakpoint(snapshot):
                    for event in output.at_pause():
                        yield event
                    await self._shown.commit()
                    if snapshot.interrupts:
                        given = await resume_command(self._ctx, self._shown, snapshot.tasks)
                    elif not await self._may_go_on(snapshot):
                        return
            async with aclosing(self._stream(given, output)) as events:
                async for event in events:
                    yield event
            if not self._has_stopped:
                break
            has_begun, given = True, None
        for event in output.at_end(await self._structured(output.state, start), self._clients_tools):
            yield event

    async def _stream(self, given: Any, output: GraphOutput) -> Events:
        modes = ["values", "updates", "tools"]
        modes += ["messages"] if self._shape.has_live_nodes and self._ctx.request.format is None else []
        modes += ["tasks"] if self._shape.model_node else []
        self._has_stopped = self._meter.is_stopped = False
        self._tools.start_again()
        self._calls.start_again()
        stream = self._graph.astream(given, self._config, stream_mode=modes, subgraphs=True, **self._options)
        try:
            async for namespace, mode, data in stream:
                self._has_stopped |= mode == "updates" and not namespace and "__interrupt__" in data
                for event in output.events(namespace, mode, data):
                    yield event
                await raise_pending_cancel()
                if (mode == "updates" or self._shown.has_new_run) and not output.is_mid_message:
                    await self._shown.commit()
        except Exception:
            self._tools.forget_errors()
            for event in output.at_stop():
                yield event
            raise
        except asyncio.CancelledError:
            await self._tools.finish()
            for event in () if self._ctx.discards_tool_runs else output.at_stop():
                if isinstance(event, ToolRun):
                    yield event
            raise
        finally:
            self._meter.is_stopped = True
            await stream.aclose()
            await self._tools.finish()

    async def _input(self) -> dict[str, Any]:
        graph, config = self._graph, self._config
        given = ThreadInput(await common.conversation(self._ctx), await self._ctx.input_items())
        thread, was_cut_off = [], False
        if self._has_users_saver or self._kept_id:
            snapshot = await graph.aget_state(config)
            thread, was_cut_off = messages_in(snapshot.values.get("messages")), bool(snapshot.tasks)
        if was_cut_off:  # this keeps what the finished tasks wrote, and drops the others
            await graph.aupdate_state(config, None, as_node=END)
        heard = msgspec.convert(self._kept["heard"], Heard) if self._kept else None
        wanted, heard = given.after(thread, heard, was_cut_off, is_ours=not self._has_users_saver)
        messages: Any = wanted
        if not isinstance(graph.channels["messages"], LastValue):  # which has no reducer
            messages = wanted[len(thread) :] if wanted[: len(thread)] == thread else Overwrite(wanted)
        checkpoint_id, structured_version = await self._versions()
        start = TurnStart(
            self._kept_id,
            checkpoint_id,
            structured_version,
            [message.id for message in wanted if message.id],
            heard,
        )
        self._starts.append(start)
        self._journal.add("start", msgspec.to_builtins(start))
        if self._has_users_saver:
            await self._journal.save()
        return {"messages": messages, **self._more_input}

    def _is_at_breakpoint(self, snapshot: Any) -> bool:
        """After a crash nothing says why a graph stopped, so one that may be at a breakpoint asks."""
        if self._has_stopped:
            return True
        graph, options = self._graph, self._options
        subgraphs = [each for _, each in graph.get_subgraphs(recurse=True)]
        if any(
            getattr(each, f"interrupt_{when}_nodes", ()) for each in subgraphs for when in ("before", "after")
        ):
            return True
        if snapshot.config["configurable"]["checkpoint_id"] in self._journal.earlier("passed"):
            return False
        before = options.get("interrupt_before") or graph.interrupt_before_nodes
        after = options.get("interrupt_after") or graph.interrupt_after_nodes
        return bool(after or before == "*" or set(before).intersection(snapshot.next))

    async def _may_go_on(self, snapshot: Any) -> bool:
        number = len(self._journal.earlier("passed")) + self._breakpoints_passed
        question = f"Go on with {', '.join(dict.fromkeys(snapshot.next))}?"
        if not await self._ctx.ask(f"{self._journal.prefix}.continue.{number}", question, bool):
            return False
        self._breakpoints_passed += 1
        self._journal.add("passed", snapshot.config["configurable"]["checkpoint_id"])
        await self._journal.save()
        return True

    async def _structured(self, state: dict[str, Any], start: TurnStart) -> Any:
        """Not one that an earlier turn left in the state."""
        if state.get(STRUCTURED) is None or (await self._versions())[1] == start.structured_version:
            return None
        return state[STRUCTURED]

    async def _versions(self) -> tuple[str | None, Any]:
        """The id of the newest checkpoint, and the version of its structured response."""
        if self._has_users_saver:
            saved = await self._graph.checkpointer.aget_tuple(self._config)
            latest = saved and saved.checkpoint
        else:  # which need not be decoded for this
            latest = self._graph.checkpointer.namespaces.get(ROOT, {}).get("latest")
        return (latest["id"], latest["channel_versions"].get(STRUCTURED)) if latest else (None, None)

    def _keep(self, letters: int) -> None:
        """However the turn ends, since one that fails after a tool has run is committed too."""
        if self._part is None or not self._starts:
            return
        heard = self._starts[-1].heard
        namespaces = {} if self._has_users_saver else self._graph.checkpointer.namespaces
        self._part[self._name] = {
            "thread_id": str(self._config["configurable"]["thread_id"]),
            "heard": {"messages": heard.messages, "letters": heard.letters + letters},
            "namespaces": to_kept(namespaces, self._kept.get("namespaces", {})),
        }
