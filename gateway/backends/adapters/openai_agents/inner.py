"""Recording for an agent that a tool runs.

The SDK runs the user's own object there, so a copy cannot take its place. Its model is given methods that
record inside a tool's call, and do what they did before anywhere else.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import agents
import msgspec

from gateway.backends.adapters.inner_agents import CallScope, enclosing_call
from gateway.backends.adapters.openai_agents import answers, tools
from gateway.backends.adapters.openai_agents.items import to_items
from gateway.backends.adapters.wrapping import around
from gateway.core.events import Usage

RECORDS = "gateway_records_calls"  # an attribute of such a model, and so of its copies

# Set for the whole turn, since the SDK also lists an inner agent's tools when it loads a paused run.
inner_tools: ContextVar[tools.LocalTools | None] = ContextVar("inner_tools", default=None)


def attach_to_model(model: Any) -> None:
    if isinstance(model, agents.Model) and not hasattr(model, RECORDS):
        model.get_response = partial(_response, model, model.get_response)  # type: ignore[method-assign]
        model.stream_response = partial(_stream, model, model.stream_response)  # type: ignore[method-assign]
        setattr(model, RECORDS, True)


async def own_tools(agent: Any, context: Any) -> list[Any]:
    """As the agent lists them outside a turn."""
    token = inner_tools.set(None)
    try:
        return list(await type(agent).get_all_tools(agent, context))
    finally:
        inner_tools.reset(token)


async def record(
    name: str, call_id: str, arguments: Any, call: Callable[[], Awaitable[Any]], encode: Any, decode: Any
) -> Any:
    if not (scope := CallScope.current()):
        return await call()
    step, has_own_span = scope.name("tool", name, call_id, arguments), not answers.tracer_of(scope.ctx)
    return await scope.call_once(step, name, has_own_span, call, encode, decode)


@around(agents.Runner, "run")
@around(agents.Runner, "run_streamed")
def _run(run: Any, *args: Any, **keywords: Any) -> Any:
    """A run's config may hold its model, or the provider that resolves a model's name."""
    if enclosing_call.get():
        config = keywords.get("run_config") or {}
        fields = config if isinstance(config, dict) else vars(config)
        attach_to_model(fields.get("model"))
        provider = fields.get("model_provider")
        provider_class: type = type(provider) if provider else agents.MultiProvider
        _attach_to_models_of(provider_class)
    return run(*args, **keywords)


@cache
def _attach_to_models_of(provider_class: type) -> None:
    @around(provider_class, "get_model")
    def get_model(resolve: Any, *args: Any, **keywords: Any) -> Any:
        model = resolve(*args, **keywords)
        if enclosing_call.get():
            attach_to_model(model)
        return model


@around(agents.Agent, "get_all_tools")
async def _tools(list_tools: Any, agent: Any, *args: Any, **keywords: Any) -> list[Any]:
    """The SDK calls this before each call of the agent's model, also after a handoff."""
    own: list[Any] = await list_tools(agent, *args, **keywords)
    if not (local := inner_tools.get()):
        return own
    attach_to_model(agent.model)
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
