# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""The middleware that records a run's model and tool calls, and answers them from the record on a replay.

It is innermost, so the user's own middleware runs again on a replay, and sees what it saw before.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy, deepcopy
from functools import partial
from typing import Any

import agent_framework as af
from agent_framework.observability import OBSERVABILITY_SETTINGS

from gateway.backends.adapters import spans
from gateway.backends.adapters.agent_framework.contents import to_items, to_usage
from gateway.backends.adapters.rounds import RoundRunner
from gateway.backends.adapters.sessions import check_state
from gateway.backends.adapters.wrapping import around
from gateway.core.context import Context
from gateway.core.observer import CallTracer
from gateway.pipeline.tools.values import as_json, as_text

CallNext = Callable[[], Awaitable[None]]

_RESULTS = ("function_result", "mcp_server_tool_result")

inner_agents: ContextVar["InnerAgents | None"] = ContextVar("inner_agents", default=None)


async def report_results(rounds: RoundRunner, messages: Sequence[Any], place: str | None = None) -> None:
    """As the user's middleware left them. The newest count, since some servers reuse a call's id."""
    if calls := rounds.open_calls(place):
        results = defaultdict(list)
        for content in (each for message in messages for each in message.contents if each.type in _RESULTS):
            results[content.call_id].append(content)
        paired = [(call, results[call.id].pop()) for call in reversed(calls) if results[call.id]]
        for call, result in reversed(paired):
            await rounds.report_call(call, _text_of(result), failed=result.exception is not None)


def _text_of(result: Any) -> str:
    if result.type == "function_result":
        return result.result or ""
    parts = result.output if isinstance(result.output, list) else [result.output or ""]
    return "".join(part.text or "" if isinstance(part, af.Content) else as_text(part) for part in parts)


def _add_denials(rounds: RoundRunner, messages: Sequence[Any]) -> None:
    contents = [each for message in messages for each in message.contents]
    calls = {each.call_id: each for each in contents if each.type == "function_call"}
    for content in reversed(contents):
        call = calls.pop(content.call_id, None) if content.type == "function_result" else None
        if call and (denial := rounds.take_denial(call.call_id, call.name, call.arguments or {})):
            content.result = f"{content.result} {denial}"
            content.items = [af.Content.from_text(content.result)]


class ForcedCall(af.ChatMiddleware):
    """Makes the model call one of these tools."""

    def __init__(self, tools: list[Any]) -> None:
        self._tools = tools

    async def process(self, context: Any, call_next: CallNext) -> None:
        context.options = {**context.options, "tools": self._tools, "tool_choice": "required"}
        await call_next()


class ModelCallRecorder(af.ChatMiddleware):
    def __init__(
        self, ctx: Context, rounds: RoundRunner, place: str | None = None, may_be_parallel: bool = False
    ) -> None:
        """`place` is the step in which an inner agent runs. Parallel runs are told apart by their prompts."""
        self.was_called = False
        self._ctx = ctx
        self._rounds = rounds
        self._place = place
        self._may_be_parallel = may_be_parallel
        self._answers: Counter[str] = Counter()  # a call that fails leaves its number to the retry
        self._latest: Any = None

    async def process(self, context: Any, call_next: CallNext) -> None:
        self.was_called = True
        if not self._may_be_parallel:  # else its calls are not shown
            await report_results(self._rounds, context.messages, self._place)
            _add_denials(self._rounds, context.messages)
        stem = self._rounds.name_stem(
            "model", *filter(None, [self._place]), *(_identity_of(context) if self._may_be_parallel else ())
        )
        if saved := self._ctx.saved(f"{stem}.{self._answers[stem] + 1}"):
            self._answers[stem] += 1
            context.result = _replayed(saved, context)
            await self._report_hosted_calls(af.ChatResponse.from_dict(saved))
            return
        options, client = context.options or {}, context.client
        span = self._rounds.until_end(
            spans.CallSpan(
                _tracer_of(self._ctx),
                "model",
                options.get("model") or getattr(client, "model", None) or type(client).__name__,
                getattr(client, "OTEL_PROVIDER_NAME", None),
                lambda: [*spans.said("system", options.get("instructions")), *to_items(context.messages)],
            )
        )
        if context.stream:
            context.stream_result_hooks.append(partial(self._record, stem, span))
            await call_next()
        else:
            await call_next()
            await self._record(stem, span, context.result)

    async def _record(self, stem: str, span: spans.CallSpan, response: Any) -> None:
        if response is self._latest:  # a stream that was tried again has this hook twice
            return
        self._latest, usage = response, to_usage(response.usage_details)
        span.add_answer(partial(to_items, response.messages), response.finish_reason, usage, response.model)
        span.end()
        self._answers[stem] += 1
        await self._ctx.save(f"{stem}.{self._answers[stem]}", response.to_dict(), usage)
        await self._report_hosted_calls(response)

    async def _report_hosted_calls(self, response: Any) -> None:
        """Those of MCP tools that the model's service has run. Middleware may yet redact a result."""
        for each in (content for message in response.messages for content in message.contents):
            if each.type == "mcp_server_tool_call" and not self._may_be_parallel:
                call = await self._rounds.begin_call(
                    self._place, each.call_id, each.tool_name, each.arguments
                )
                call.has_run = True


class ToolCallRecorder(af.FunctionMiddleware):
    def __init__(
        self,
        ctx: Context,
        rounds: RoundRunner,
        kept_state: dict[str, Any],
        histories: set[str],
        is_alone: bool,
        place: str | None = None,
        is_shown: bool = True,
    ) -> None:
        """`histories` are the state's keys for messages. `is_alone`: there is no other middleware."""
        self._ctx = ctx
        self._rounds = rounds
        self._kept_state = kept_state
        self._histories = histories
        self._is_alone = is_alone
        self._place = place
        self._is_shown = is_shown

    async def process(self, context: Any, call_next: CallNext) -> None:
        id, name, session = context.metadata["call_id"], context.function.name, context.session
        has_run = False

        async def call() -> Any:
            nonlocal has_run
            has_run, before = True, self._state_of(session)
            with InnerAgents(self._ctx, self._rounds, step).recording():
                await call_next()
            after = self._state_of(session)
            changed = {
                key: value for key, value in after.items() if key not in before or before[key] != value
            }
            check_state(changed)
            result = af.Content.from_function_result(id, result=context.result).to_dict()
            return {
                "result": result,
                "changed": changed,
                "removed": [key for key in before if key not in after],
            }

        spans.as_tool_call(call, name, has_own_span=not _tracer_of(self._ctx))
        arguments = as_json(context.arguments)
        step = self._rounds.step_name("tool", name, id, arguments, *filter(None, [self._place]))
        shown = await self._rounds.begin_call(self._place, id, name, arguments) if self._is_shown else None
        try:
            record = await self._rounds.step(step, call)
        except Exception:
            if shown:
                shown.has_failed = True
            raise
        if shown:
            shown.has_run = True
        # State is kept at once, so that a turn which then fails does not forget what its tools did.
        _apply(self._kept_state, deepcopy(record["changed"]), record["removed"])
        result = af.Content.from_dict(record["result"])
        if not has_run:
            context.result = result.items
            changed = af.AgentSession.from_dict({"session_id": id, "state": record["changed"]}).state
            _apply(session.state if session else {}, changed, record["removed"])
        if shown and self._is_alone:
            await self._rounds.report_call(shown, result.result or "")

    def _state_of(self, session: Any) -> dict[str, Any]:
        part = af.AgentSession()
        given = session.state if session else {}
        part.state = {key: value for key, value in given.items() if key not in self._histories}
        state: dict[str, Any] = part.to_dict()["state"]
        return state


class InnerAgents:
    """Records the calls of the agents that one call of a tool, or of a workflow's executor, runs."""

    def __init__(
        self, ctx: Context, rounds: RoundRunner, step: str, instructions: str = "", shown_agent: Any = None
    ) -> None:
        """`shown_agent` is a workflow's. It gets the instructions, and the client sees its tools' runs."""
        histories, is_shown = {af.InMemoryHistoryProvider.DEFAULT_SOURCE_ID}, shown_agent is not None
        self.models = ModelCallRecorder(ctx, rounds, step, may_be_parallel=not is_shown)
        self.tools = ToolCallRecorder(ctx, rounds, {}, histories, False, step, is_shown)
        self.instructions = instructions
        self.loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        self._shown_agent = shown_agent
        # For the agents that its middleware runs. A class of the user's own speaks through those it runs.
        self._others = InnerAgents(ctx, rounds, step) if isinstance(shown_agent, af.Agent) else None

    def for_agent(self, agent: Any) -> "InnerAgents":
        return self._others if self._others and agent is not self._shown_agent else self

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = inner_agents.set(self)
        try:
            yield
        finally:
            inner_agents.reset(token)
            self.loop = None


@around(af.Agent, "run")
def _run(run: Any, agent: Any, *args: Any, **keywords: Any) -> Any:
    if inner := inner_agents.get():
        provider = _InnerCalls(inner, inner.for_agent(agent))
        agent = copy(agent)
        agent.context_providers = [*agent.context_providers, provider]
    return run(agent, *args, **keywords)


class Innermost(af.ContextProvider):
    """Adds middleware inside that of the other providers, and that which saves history at each call."""

    def __init__(self, *middleware: Any) -> None:
        super().__init__("gateway")
        self._middleware = middleware

    async def before_run(self, *, context: Any, **_: Any) -> None:
        context.extend_middleware(self.source_id, list(self._middleware))


class _InnerCalls(af.ContextProvider):
    def __init__(self, scope: InnerAgents, recorders: InnerAgents) -> None:
        super().__init__("gateway.inner")
        self._scope = scope
        self._recorders = recorders

    async def before_run(self, *, context: Any, **_: Any) -> None:
        # Not in a tool's thread, which runs its agent on another event loop, nor after the tool has ended.
        if self._scope.loop is asyncio.get_running_loop():
            context.extend_middleware(self.source_id, [self._recorders.models, self._recorders.tools])
            if self._recorders.instructions:
                context.extend_instructions(self.source_id, self._recorders.instructions)


def has_only_history_providers(agent: Any) -> bool:
    """Any other context provider may add middleware."""
    return all(isinstance(each, af.HistoryProvider) for each in agent.context_providers)


def _tracer_of(ctx: Context) -> CallTracer | None:
    """The framework makes spans by default, but only with a global provider."""
    tracer = ctx.call_tracer
    return None if tracer and tracer.is_global and OBSERVABILITY_SETTINGS.ENABLED else tracer


def _identity_of(context: Any) -> list[Any]:
    """What tells a request from those of runs beside it, and is the same in a replay."""
    options = context.options or {}
    media = [content.uri for message in context.messages for content in message.contents if content.uri]
    tools = [getattr(tool, "name", None) for tool in options.get("tools") or ()]
    return [options.get("instructions"), options.get("model"), to_items(context.messages), media, tools]


def _apply(state: dict[str, Any], changed: dict[str, Any], removed: list[str]) -> None:
    state |= changed
    for key in removed:
        state.pop(key, None)


def _replayed(saved: dict[str, Any], context: Any) -> Any:
    recorded = af.ChatResponse.from_dict(saved)
    shared = {name: getattr(recorded, name) for name in ("response_id", "conversation_id", "finish_reason")}
    response = af.ChatResponse(
        messages=recorded.messages,
        model=recorded.model,
        usage_details=recorded.usage_details,
        response_format=(context.options or {}).get("response_format"),
        **shared,
    )

    async def updates() -> AsyncIterator[Any]:
        for message in response.messages:
            yield af.ChatResponseUpdate(
                contents=message.contents, role=af.Role(message.role), message_id=message.message_id, **shared
            )

    return af.ResponseStream(updates(), finalizer=lambda _: response) if context.stream else response
