"""The capabilities that a run is given: they record its calls, and answer those that it defers."""

import asyncio
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import json
from opentelemetry.trace import NoOpTracer
from pydantic import ValidationError
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai import exceptions as errors
from pydantic_ai import messages as m
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapModelRequestHandler
from pydantic_ai.models import ModelRequestContext

from gateway.backends.adapters import client_tools, common, spans
from gateway.backends.adapters.inner_agents import CallScope, enclosing_call
from gateway.backends.adapters.pydantic_ai.messages import from_json, to_items, to_json
from gateway.backends.adapters.pydantic_ai.output import PydanticOutput
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.backends.adapters.wrapping import around
from gateway.core.context import Context
from gateway.core.events import Usage
from gateway.pipeline.tools.values import as_json

# How a tool's call can end without a result, and the run go on.
_OUTCOMES = (
    errors.ApprovalRequired,
    errors.CallDeferred,
    errors.ModelRetry,
    errors.ToolRetryError,
    errors.ToolFailed,
    errors.ToolFailedError,
    ValidationError,
)


class ClientMustAnswer(Exception):
    """Ends a run whose model has called the client's tools."""

    def __init__(self, new_messages: list[m.ModelMessage]) -> None:
        self.new_messages = new_messages


def to_usage(used: Any) -> Usage:
    reasoning = getattr(used, "output_reasoning_tokens", 0) or used.details.get("reasoning_tokens", 0)
    cache = used.cache_read_tokens, used.cache_write_tokens
    return Usage(used.input_tokens, used.output_tokens, *cache, reasoning)


@dataclass
class Recording(AbstractCapability[Any]):
    """It is outermost, so the agent's own hooks around a finished call are not run again either."""

    run: RecordedRun
    output: PydanticOutput
    span: spans.CallSpan | None = None  # of the latest model call

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[m.AgentStreamEvent]
    ) -> AsyncIterable[m.AgentStreamEvent]:
        try:
            async for event in stream:
                self.output.add(event)
                await self.run.keep_pace()
                yield event
        except Exception as error:  # `wrap_model_request` is then only cancelled
            if self.span:
                self.span.end(error)
            raise

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> m.ModelResponse:
        if self.output.client_call_ids:
            # Only now do the messages hold the results of the agent's own tools in that answer.
            raise ClientMustAnswer([message for message in ctx.messages if message.run_id == ctx.run_id])
        self.output.start_answer()
        if (saved := self.run.replayed_answer()) is not None:
            if "retry" in saved:
                raise errors.ModelRetry(saved["retry"])
            response: m.ModelResponse = from_json(saved["response"])[0]
            response.run_id = ctx.run_id
            return response
        try:
            self.span = _model_span(self.run.ctx, ctx, request_context)
            response = await _ask_model(self.span, request_context, handler)
        except errors.ModelRetry as retry:
            await self.run.save_answer({"retry": retry.message}, Usage())
            await self.run.save_usage()
            raise
        await self.run.save_answer({"response": to_json([response])}, to_usage(response.usage))
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: m.ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        # Once asked, the answer counts, even if a deploy has since dropped the need to ask.
        must_ask = not ctx.tool_call_approved and self.run.has_asked(call.tool_name, call.tool_call_id)

        async def outcome() -> Any:
            return errors.ApprovalRequired() if must_ask else await _outcome(partial(handler, args))

        self.run.has_own_spans = _is_instrumented(ctx)
        # A tool that asks for approval itself is called twice.
        key = f"{call.tool_call_id}.{ctx.tool_call_approved}"
        stopped = common.stopped_run(call.tool_name, call.args_as_json_str(), call.tool_call_id)
        if approval := self.output.approvals.get(call.tool_call_id):
            approval.label(stopped)
        result = await self.run.call_tool(
            call.tool_name, key, outcome, _encode_outcome, partial(_replayed, ctx), stopped
        )
        return _returned(result)


class InnerRecording(AbstractCapability[Any]):
    """For an agent that a tool runs."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> m.ModelResponse:
        if not (scope := CallScope.current()):
            return await handler(request_context)
        name = scope.name("model", *_identity_of(request_context))
        if saved := scope.replayed_answer(name):
            response: m.ModelResponse = from_json(saved)[0]
            response.run_id = ctx.run_id
            return response
        response = await _ask_model(_model_span(scope.ctx, ctx, request_context), request_context, handler)
        await scope.save_answer(name, to_json([response]), to_usage(response.usage))
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: m.ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if not (scope := CallScope.current()):
            return await handler(args)
        step = scope.name("tool", call.tool_name, call.tool_call_id, call.args, ctx.tool_call_approved)
        outcome = partial(_outcome, partial(handler, args))
        return _returned(
            await scope.call_once(
                step, call.tool_name, _is_instrumented(ctx), outcome, _encode_outcome, partial(_replayed, ctx)
            )
        )


@around(Agent, "iter")
def _iter(start_run: Any, *args: Any, **keywords: Any) -> Any:
    """Every way to run an agent goes through this method."""
    if enclosing_call.get():
        keywords["capabilities"] = [InnerRecording(), *(keywords.get("capabilities") or ())]
    return start_run(*args, **keywords)


@dataclass
class DeferredCalls(AbstractCapability[Any]):
    """It is innermost, so it gets only the calls that the agent's own handlers leave."""

    run: RecordedRun
    output: PydanticOutput
    for_client: dict[str, m.ToolCallPart] = field(default_factory=dict)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        turn = self.run.ctx.request
        if client_tools.is_forced(turn) and not self.run.model_calls:
            settings = request_context.model_settings or {}
            request_context.model_settings = {**settings, "tool_choice": list(client_tools.offered(turn))}
        return request_context

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        results, offered = DeferredToolResults(), client_tools.offered(self.run.ctx.request)

        async def approve(call: m.ToolCallPart) -> None:
            id = call.tool_call_id
            approval = await self.run.approve(call.tool_name, id, call.args_as_json_str())
            self.output.approvals[id] = approval
            denial = ToolDenied(approval.reason) if approval.reason else ToolDenied()
            results.approvals[id] = True if approval else denial

        async def get_result(call: m.ToolCallPart) -> None:
            id = call.tool_call_id
            if call.tool_name in offered:
                self.for_client[id] = call
                self.output.client_call_ids.add(id)
                results.calls[id] = ""  # no model sees this: the run ends before its next request
            else:
                question = f"What is the result of {call.tool_name} with {call.args_as_json_str()}?"
                results.calls[id] = await self.run.ask(call.tool_name, id, question)

        await asyncio.gather(*map(approve, requests.approvals), *map(get_result, requests.calls))
        return requests.build_results(approvals=results.approvals, calls=results.calls)


def _is_instrumented(ctx: RunContext[Any]) -> bool:
    return not isinstance(ctx.tracer, NoOpTracer)


def _model_span(turn: Context, ctx: RunContext[Any], request: ModelRequestContext) -> spans.CallSpan:
    tracer, model = None if _is_instrumented(ctx) else turn.call_tracer, request.model
    return spans.CallSpan(
        tracer, "model", model.model_name, model.system, partial(to_items, request.messages)
    )


async def _ask_model(
    span: spans.CallSpan, request: ModelRequestContext, handler: WrapModelRequestHandler
) -> m.ModelResponse:
    with span:
        response: m.ModelResponse = await handler(request)
        usage = to_usage(response.usage)
        span.add_answer(partial(to_items, [response]), response.finish_reason, usage, response.model_name)
    return response


def _identity_of(request: ModelRequestContext) -> list[Any]:
    """What tells a request from those of runs beside it, and is the same in a replay."""
    parameters = request.model_request_parameters
    prompts = [
        part.content for each in request.messages for part in each.parts if isinstance(part, m.UserPromptPart)
    ]
    media = [
        getattr(each, "identifier", None)
        for prompt in prompts
        if not isinstance(prompt, str)
        for each in prompt
    ]
    tools = [
        (tool.name, tool.parameters_json_schema)
        for tool in (*parameters.function_tools, *parameters.output_tools)
    ]
    schema = parameters.output_object and parameters.output_object.json_schema
    return [request.model.model_name, to_items(request.messages), media, tools, schema]


async def _outcome(execute: Any) -> Any:
    try:
        return await execute()
    except _OUTCOMES as error:
        return error


def _returned(outcome: Any) -> Any:
    if isinstance(outcome, _OUTCOMES):
        raise outcome
    return outcome


def _replayed(ctx: RunContext[Any], recorded: dict[str, Any]) -> Any:
    ctx.usage.tool_calls += "result" in recorded
    return _decode_outcome(recorded)


def _encode_outcome(outcome: Any) -> dict[str, Any]:
    match outcome:
        case errors.ApprovalRequired():
            return {"approval": as_json(outcome.metadata)}
        case errors.CallDeferred():
            return {"deferred": as_json(outcome.metadata), "kind": outcome.kind}
        case errors.ToolRetryError() | errors.ModelRetry() | ValidationError():
            return {"retry": str(outcome)}
        case errors.ToolFailedError() | errors.ToolFailed():
            return {"failed": str(outcome)}
    # As a message, since pydantic-ai knows how to store the files and images in one.
    returned = outcome if isinstance(outcome, m.ToolReturn) else m.ToolReturn(outcome)
    parts: list[Any] = [m.ToolReturnPart("", returned.return_value, metadata=returned.metadata)]
    parts += [m.UserPromptPart(returned.content)] if returned.content else []
    return {"result": to_json([m.ModelRequest(parts)]), "tools": returned.tools}


def _decode_outcome(recorded: dict[str, Any]) -> Any:
    match recorded:
        case {"approval": metadata}:
            return errors.ApprovalRequired(json.decode(metadata))
        case {"deferred": metadata, "kind": kind}:
            return errors.CallDeferred(json.decode(metadata), kind=kind)
        case {"retry": message}:
            return errors.ModelRetry(message)
        case {"failed": message}:
            return errors.ToolFailed(message)
    result, *extra = from_json(recorded["result"])[0].parts
    content = extra[0].content if extra else None
    return m.ToolReturn(result.content, content=content, metadata=result.metadata, tools=recorded["tools"])
