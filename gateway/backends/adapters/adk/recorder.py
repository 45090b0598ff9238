# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""The plugin that records an ADK run's model and tool calls, and answers them from the record on a replay.

It comes before the user's plugins. A model's answer is recorded as its callbacks left it, and a tool's result
before its `after_tool` callbacks, because a replay skips the former and runs the latter again.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from google.adk.events import EventActions
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin, PluginManager
from google.adk.runners import Runner
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.genai import types
from msgspec import json

from gateway.backends.adapters import client_tools, spans
from gateway.backends.adapters.adk.contents import dump, load, result_text, to_items, to_usage
from gateway.backends.adapters.rounds import OpenCall, RoundRunner
from gateway.backends.adapters.sessions import NOT_MADE
from gateway.backends.adapters.wrapping import around
from gateway.core.context import Context
from gateway.core.items import Item, Tool
from gateway.core.observer import Observer
from gateway.pipeline.tools.values import as_json

OUTPUT_TOOL = "set_model_response"  # ADK's way to get structured output from a model that also has tools
_PART = "$adk_part"
_FINISH_REASONS: dict[Any, str] = {
    types.FinishReason.MAX_TOKENS: "length",
    types.FinishReason.SAFETY: "content_filter",
}

# The steps of the tools under way in this task, outermost first. An `AgentTool` runs with our plugin too.
_tool_steps: ContextVar[tuple[tuple["CallRecorder", str], ...]] = ContextVar("adk_tool_steps", default=())


@dataclass
class RequestAdditions:
    """What the client's request adds to each of the agent's model calls."""

    instructions: str
    settings: dict[str, Any]
    tools: list[Tool]


@dataclass
class _ModelCall:
    place: Any
    step: str | None  # None once it is recorded. Any more of its stream counts as the agent's next call
    actions: Any  # ADK puts this same object on each event of the call
    span: spans.CallSpan
    events: list[Any] = field(default_factory=list)


class _ClientTool(BaseTool):
    """Ends the run. It is a long-running tool, so the client's result later takes the place of this one."""

    async def run_async(self, *, args: Any, tool_context: Any) -> dict[str, str]:
        tool_context.actions.skip_summarization = True
        return {"result": NOT_MADE}


class CallRecorder(BasePlugin):
    def __init__(
        self,
        ctx: Context,
        rounds: RoundRunner,
        additions: RequestAdditions,
        is_alone: bool,
        within: str | None = None,
    ) -> None:
        """`is_alone` says that the app has no other plugins. `within` names a run that a tool has started."""
        super().__init__("gateway")
        self._ctx = ctx
        self._rounds = rounds
        self._additions = additions
        self._is_alone = is_alone
        self._within = within
        self._loop = asyncio.get_running_loop()
        self._inner: defaultdict[str, list[CallRecorder]] = defaultdict(list)  # by the tool's step
        self._model_calls: dict[Any, _ModelCall] = {}  # the latest of each agent
        # ADK always makes spans, but they are exported only with a global provider.
        self._tracer = ctx.call_tracer if ctx.call_tracer and not ctx.call_tracer.is_global else None
        self._tool_spans: dict[str, spans.CallSpan] = {}  # by step, as is the next
        self._shown_calls: dict[str, OpenCall] = {}

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> Any:
        place = self._place(callback_context)
        await self._record(self._model_calls.get(place))
        if not self._enclosing_tool():
            self._add_to(llm_request)
        step = self._rounds.step_name("model", place)
        if saved := self._ctx.saved(step):
            self._model_calls.pop(place, None)
            _restore_actions(callback_context, saved["actions"])
            return load(LlmResponse, saved["response"])
        prompt = partial(_prompt_of, llm_request)
        span = self._rounds.until_end(
            spans.CallSpan(self._tracer, "model", llm_request.model or "model", None, prompt)
        )
        self._model_calls[place] = _ModelCall(place, step, callback_context.actions, span)
        return None

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        if tracer := self._ctx.call_tracer:
            tracer.label_open_spans()

    async def on_event_callback(self, *, invocation_context: Any, event: Any) -> None:
        for call in list(self._model_calls.values()):
            if event.actions is call.actions and not event.partial:
                call.events.append(event.model_copy(deep=True))
                if event.get_function_calls():  # they run before the model's stream is read any further
                    await self._record(call)

    async def after_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        await self._record(self._model_calls.pop(self._place(callback_context), None))

    def for_inner_run(self, step: str, message: Any) -> "CallRecorder | None":
        """None after the tool's end, and in its thread. Parallel runs are told apart by their messages."""
        if step not in self._tool_spans or self._loop is not asyncio.get_running_loop():
            return None
        within = self._rounds.step_name("run", step, message and dump(message))
        self._inner[step].append(
            inner := CallRecorder(self._ctx, self._rounds, self._additions, False, within)
        )
        return inner

    async def record_open_calls(self) -> None:
        while self._inner:
            for inner in self._inner.popitem()[1]:
                await inner.record_open_calls()
        while self._model_calls:
            await self._record(self._model_calls.popitem()[1])

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> Any:
        id = tool_context.function_call_id
        step = self._rounds.step_name("tool", self._place(tool_context), tool.name, id, tool_args)
        is_shown = not (self._enclosing_tool() or isinstance(tool, _ClientTool) or tool.name == OUTPUT_TOOL)
        _tool_steps.set((*_tool_steps.get(), (self, step)))
        if is_shown and not _is_rejected(tool_context):
            caller = tool_context.node_path, tool_context.agent_name
            self._shown_calls[step] = await self._rounds.begin_call(caller, id, tool.name, as_json(tool_args))
        if not (saved := self._ctx.saved(step)):
            if not (isinstance(tool, _ClientTool) or _is_rejected(tool_context)):
                self._tool_spans[step] = self._rounds.until_end(
                    spans.CallSpan(self._tracer, "tool", tool.name)
                )
            return None
        _restore_actions(tool_context, saved["actions"])
        if saved["result"] is not None:
            return _load_result(saved["result"])
        # None would let the tool run. An empty result leaves a long-running call open, as None did.
        return {"result": None} if isinstance(tool, FunctionTool) and not tool.is_long_running else {}

    async def on_tool_error_callback(self, *, error: BaseException, **_: Any) -> None:
        if isinstance(error, asyncio.CancelledError):
            return  # ADK also tells of a call that it has stopped
        if (steps := _tool_steps.get()) and (call := self._shown_calls.get(steps[-1][1])):
            call.has_failed = True

    async def after_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, result: Any) -> None:
        *outer, (_, step) = _tool_steps.get()
        _tool_steps.set(tuple(outer))
        if span := self._tool_spans.pop(step, None):
            span.end()
        for inner in self._inner.pop(step, ()):
            await inner.record_open_calls()
        id, actions = tool_context.function_call_id, tool_context.actions
        call = self._shown_calls.pop(step, None)
        is_error = isinstance(result, dict) and "error" in result
        if is_error and (denial := self._rounds.take_denial(id, tool.name, tool_args)):
            result["error"] = f"{result['error']} {denial}"

        async def record() -> Any:
            return {"result": _dump_result(result), "actions": dump(actions)}

        record.hidden_from = Observer  # type: ignore[attr-defined]  # the call has had its span
        if id in actions.requested_tool_confirmations or isinstance(tool, _ClientTool):
            if call:
                self._rounds.forget_call(call)
            return
        # The calls of an agent that is a tool are recorded one by one.
        if not (isinstance(tool, AgentTool) and tool.include_plugins):
            await self._rounds.step(step, record)
        if call and result is not None:
            call.has_run = True
            agent = tool_context.get_invocation_context().agent
            if self._is_alone and not getattr(agent, "after_tool_callback", None):
                await self._rounds.report_call(call, result_text(result))

    def _enclosing_tool(self) -> str | None:
        return next((step for owner, step in reversed(_tool_steps.get()) if owner is self), self._within)

    def _place(self, context: Any) -> tuple[Any, ...]:
        """Calls are numbered for each agent, since parallel agents make theirs in any order."""
        return self._enclosing_tool(), context.node_path, context.agent_name

    def _add_to(self, request: Any) -> None:
        additions, config = self._additions, request.config
        if additions.instructions:
            request.append_instructions([additions.instructions])
        for name, value in additions.settings.items():
            setattr(config, name, value)
        if additions.tools and client_tools.is_forced(self._ctx.request):
            config.tools = []
            config.tool_config = types.ToolConfig(
                function_calling_config=types.FunctionCallingConfig(mode=types.FunctionCallingConfigMode.ANY)
            )
        for tool in additions.tools:
            client_tools.check_names([tool.name], request.tools_dict)
            request.tools_dict[tool.name] = _ClientTool(name=tool.name, description="", is_long_running=True)
            declaration = types.FunctionDeclaration(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters or client_tools.NO_PARAMETERS,
            )
            config.tools = config.tools or []
            # Some of ADK's models read only the first list of functions.
            functions = next((t for t in config.tools if getattr(t, "function_declarations", None)), None)
            if functions:
                functions.function_declarations.append(declaration)
            else:
                config.tools.insert(0, types.Tool(function_declarations=[declaration]))

    async def _record(self, call: _ModelCall | None) -> None:
        if not (call and call.events):
            return
        events, call.events = call.events, []
        response = LlmResponse(**{name: getattr(events[-1], name) for name in LlmResponse.model_fields})
        if parts := [part for event in events if event.content for part in event.content.parts or ()]:
            response.content = types.Content(role="model", parts=parts)
        usage = next(filter(None, map(to_usage, reversed(events))), None)
        reason = _FINISH_REASONS.get(response.finish_reason)
        call.span.add_answer(partial(to_items, [response.content]), reason, usage, response.model_version)
        call.span.end()
        record = {"response": dump(response), "actions": dump(events[-1].actions)}
        step, call.step = call.step or self._rounds.step_name("model", call.place), None
        await self._ctx.save(step, record, usage)


@around(Runner, "run_async")
async def _run_async(run: Any, runner: Any, **keywords: Any) -> AsyncIterator[Any]:
    """A tool may start a runner of its own, which has none of the turn's plugins."""
    plugins = runner.plugin_manager.plugins
    if (steps := _tool_steps.get()) and not any(isinstance(each, CallRecorder) for each in plugins):
        outer, step = steps[-1]
        if inner := outer.for_inner_run(step, keywords.get("new_message")):
            runner = copy(runner)
            runner.plugin_manager = PluginManager([inner, *plugins])
    async with aclosing(run(runner, **keywords)) as events:
        async for event in events:
            yield event


def _prompt_of(request: Any) -> list[Item]:
    return [*spans.said("system", str(request.config.system_instruction or "")), *to_items(request.contents)]


def _is_rejected(tool_context: Any) -> bool:
    return tool_context.tool_confirmation is not None and not tool_context.tool_confirmation.confirmed


def _restore_actions(context: Any, data: dict[str, Any]) -> None:
    actions = load(EventActions, data)
    context.state.update(actions.state_delta)
    for name in data.keys() - {"state_delta"}:
        setattr(context.actions, name, getattr(actions, name))


def _dump_result(result: Any) -> Any:
    """Media among a result is marked, so that it comes back as media."""
    if isinstance(result, types.Part):
        return {_PART: dump(result)}
    if isinstance(result, dict):
        return {str(key): _dump_result(value) for key, value in result.items()}
    if isinstance(result, (list, tuple)):
        return [_dump_result(value) for value in result]
    return json.decode(as_json(result))


def _load_result(data: Any) -> Any:
    if isinstance(data, dict):
        return (
            load(types.Part, data[_PART]) if _PART in data else {k: _load_result(v) for k, v in data.items()}
        )
    return [_load_result(value) for value in data] if isinstance(data, list) else data
