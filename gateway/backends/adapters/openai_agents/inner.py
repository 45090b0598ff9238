"""Recording for an agent that a tool runs.

The SDK runs the user's own object there, so a copy cannot take its place. The agent and its model are given
methods that record inside a tool's call, and do what they did before anywhere else.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any

import agents
import msgspec

from gateway.backends.adapters.inner_agents import CallScope, agents_of
from gateway.backends.adapters.openai_agents import answers, tools
from gateway.backends.adapters.openai_agents.items import to_items
from gateway.core.events import Usage

# Set for the whole turn, since the SDK also lists an inner agent's tools when it loads a paused run.
inner_tools: ContextVar[tools.LocalTools | None] = ContextVar("inner_tools", default=None)


def attach_to_agents_of(*holders: Any) -> None:
    for agent in agents_of(agents.Agent, *holders):
        if isinstance(agent.model, agents.Model):
            attach_to_model(agent.model)
        if not _is_attached(agent.get_all_tools, _tools, agent):
            vars(agent)["get_all_tools"] = partial(_tools, agent)
            attach_to_agents_of(*agent.handoffs, *agent.tools)


def attach_to_model(model: Any) -> None:
    if not _is_attached(model.get_response, _response, model):
        model.get_response = partial(_response, model, model.get_response)
        model.stream_response = partial(_stream, model, model.stream_response)


async def record(
    name: str, call_id: str, arguments: Any, call: Callable[[], Awaitable[Any]], encode: Any, decode: Any
) -> Any:
    if not (scope := CallScope.current()):
        return await call()
    step, has_own_span = scope.name("tool", name, call_id, arguments), not answers.tracer_of(scope.ctx)
    return await scope.call_once(step, name, has_own_span, call, encode, decode)


def _is_attached(method: Any, function: Any, owner: Any) -> bool:
    return isinstance(method, partial) and method.func is function and method.args[0] is owner


async def _tools(agent: Any, context: Any) -> list[Any]:
    own: list[Any] = await type(agent).get_all_tools(agent, context)
    if not (local := inner_tools.get()):
        return own
    return [
        tools.with_invoker(tool, partial(tools.invoke_function, record, tool))
        if isinstance(tool, agents.FunctionTool)
        else local.of(tool)
        for tool in own
    ]


async def _response(model: Any, get_response: Any, *args: Any, **kwargs: Any) -> Any:
    if not (scope := CallScope.current()):
        return await get_response(*args, **kwargs)
    system, input, name = _read_request(scope, model, "model", *args, **kwargs)
    if saved := scope.replayed_answer(name):
        output = answers.completed_event(saved["response"]).response.output
        used = agents.Usage(requests=1, **saved["tokens"])
        return agents.ModelResponse(output, used, saved["id"], end_turn=saved["end_turn"])
    with answers.model_span(scope.ctx, model, system, input) as span:
        response = await get_response(*args, **kwargs)
        answers.add_to_span(span, response)
    items = [
        item.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
        for item in response.output
    ]
    saved = {
        "response": msgspec.json.encode({"output": items}).decode(),
        "tokens": {
            name: getattr(response.usage, name) for name in ("input_tokens", "output_tokens", "total_tokens")
        },
        "id": response.response_id,
        "end_turn": response.end_turn,
    }
    await scope.save_answer(name, saved, answers.to_usage(response.usage))
    return response


def _stream(model: Any, stream_response: Any, *args: Any, **kwargs: Any) -> Any:
    if not (scope := CallScope.current()):
        return stream_response(*args, **kwargs)
    return _recorded_stream(scope, model, stream_response, *args, **kwargs)


async def _recorded_stream(
    scope: CallScope, model: Any, stream_response: Any, *args: Any, **kwargs: Any
) -> AsyncGenerator[Any, None]:
    system, input, name = _read_request(scope, model, "stream", *args, **kwargs)
    if saved := scope.replayed_answer(name):
        yield answers.completed_event(saved)
        return
    response = None
    with answers.model_span(scope.ctx, model, system, input) as span:
        async with aclosing(stream_response(*args, **kwargs)) as events:
            async for event in events:
                if event.type in answers.LAST_EVENTS:
                    answers.add_to_span(span, response := event.response)
                yield event
    if response is not None:
        usage = answers.to_usage(response.usage) if response.usage else Usage()
        await scope.save_answer(name, answers.as_json(response), usage)


def _read_request(
    scope: CallScope,
    model: Any,
    kind: str,
    system_instructions: str | None,
    input: Any,
    model_settings: Any,
    tools: list[Any],
    output_schema: Any,
    *_: Any,
    **__: Any,
) -> tuple[str | None, list[Any], str]:
    """Its instructions, its input, and its name in the journal."""
    items = [{"role": "user", "content": input}] if isinstance(input, str) else input
    asked = [
        item for item in items if isinstance(item, dict) and item.get("role") == "user"
    ]  # with its media
    names = [answers.name_of(model), output_schema and output_schema.name(), *(tool.name for tool in tools)]
    return system_instructions, items, scope.name(kind, system_instructions, asked, to_items(items), names)
