# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""The middleware that records a run's model and tool calls, and answers them from the record on a replay.

It is innermost, so the user's own middleware runs again on a replay, and sees what it saw before.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from copy import deepcopy
from typing import Any

import agent_framework as af

from gateway.backends.adapters.agent_framework.contents import to_usage
from gateway.backends.adapters.rounds import RoundRunner
from gateway.backends.adapters.sessions import check_state
from gateway.core.context import Context
from gateway.pipeline.tools.values import as_json

CallNext = Callable[[], Awaitable[None]]


async def report_results(rounds: RoundRunner, messages: Sequence[Any]) -> None:
    """As the user's middleware left them. The newest counts, since some servers reuse a call's id."""
    if rounds.unreported_calls:
        results = {c.call_id: c for m in messages for c in m.contents if c.type == "function_result"}
        for id in rounds.unreported_calls:
            if result := results.get(id):
                await rounds.report_call(id, result.result or "", failed=result.exception is not None)


class ForcedCall(af.ChatMiddleware):
    """Makes the model call one of these tools."""

    def __init__(self, tools: list[Any]) -> None:
        self._tools = tools

    async def process(self, context: Any, call_next: CallNext) -> None:
        context.options = {**context.options, "tools": self._tools, "tool_choice": "required"}
        await call_next()


class ModelCallRecorder(af.ChatMiddleware):
    def __init__(self, ctx: Context, rounds: RoundRunner) -> None:
        self.was_called = False
        self._ctx = ctx
        self._rounds = rounds
        self._step: str | None = None  # a call that fails leaves its name to the retry

    async def process(self, context: Any, call_next: CallNext) -> None:
        self.was_called = True
        await report_results(self._rounds, context.messages)
        step = self._step = self._step or self._rounds.step_name("model")
        if saved := self._ctx.saved(step):
            self._step = None
            context.result = _replayed(saved, context)
        elif context.stream:
            context.stream_result_hooks.append(self._record)
            await call_next()
        else:
            await call_next()
            await self._record(context.result)

    async def _record(self, response: Any) -> None:
        step, self._step = self._step, None
        if step:
            await self._ctx.save(step, response.to_dict(), to_usage(response.usage_details))


class ToolCallRecorder(af.FunctionMiddleware):
    def __init__(
        self,
        rounds: RoundRunner,
        kept_state: dict[str, Any],
        histories: set[str],
        is_alone: bool,
    ) -> None:
        """`histories` are the state's keys for messages. `is_alone`: there is no other middleware."""
        self._rounds = rounds
        self._kept_state = kept_state
        self._histories = histories
        self._is_alone = is_alone

    async def process(self, context: Any, call_next: CallNext) -> None:
        id, name, session = context.metadata["call_id"], context.function.name, context.session
        has_run = False

        async def call() -> Any:
            nonlocal has_run
            has_run, before = True, self._state_of(session)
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

        call.tool_name = name  # type: ignore[attr-defined]
        arguments = as_json(context.arguments)
        step = self._rounds.step_name("tool", name, id, arguments)
        await self._rounds.begin_call(id, name, arguments)
        record = await self._rounds.step(step, call)
        self._rounds.finished.add(id)
        # State is kept at once, so that a turn which then fails does not forget what its tools did.
        _apply(self._kept_state, deepcopy(record["changed"]), record["removed"])
        result = af.Content.from_dict(record["result"])
        if not has_run:
            context.result = result.items
            changed = af.AgentSession.from_dict({"session_id": id, "state": record["changed"]}).state
            _apply(session.state, changed, record["removed"])
        if self._is_alone:
            await self._rounds.report_call(id, result.result or "")

    def _state_of(self, session: Any) -> dict[str, Any]:
        part = af.AgentSession()
        part.state = {key: value for key, value in session.state.items() if key not in self._histories}
        state: dict[str, Any] = part.to_dict()["state"]
        return state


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
