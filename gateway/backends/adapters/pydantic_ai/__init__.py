"""A pydantic-ai `Agent`."""

from collections.abc import Collection
from typing import Any

from pydantic_ai import (
    BinaryContent,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    RunUsage,
    ToolDefinition,
)
from pydantic_ai import messages as m
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.exceptions import ContentFilterError, OutputTokenLimitExceeded, UserError

from gateway.backends.adapters import client_tools, common
from gateway.backends.adapters.pydantic_ai.capabilities import (
    ClientMustAnswer,
    DeferredCalls,
    Recording,
    to_usage,
)
from gateway.backends.adapters.pydantic_ai.messages import answer_json, to_messages
from gateway.backends.adapters.pydantic_ai.output import PydanticOutput
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.backends.adapters.transcript import Transcript
from gateway.core.context import Context
from gateway.core.events import BREAK, Events, Finish
from gateway.core.items import ToolCall
from gateway.core.turn import Turn
from gateway.pipeline.tools.values import as_json

_SETTINGS = {
    name: name for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
}
# With one of these, a capability can change or reject what the model has said.
_HOOKS_AFTER_MODEL = (
    "for_run",
    "wrap_run",
    "after_run",
    "wrap_node_run",
    "after_node_run",
    "wrap_model_request",
    "after_model_request",
    "before_output_process",
    "wrap_output_process",
    "after_output_process",
)


def check(agent: Any, honours: Collection[str]) -> None:
    common.check_honours(honours, _SETTINGS)


def takes_tools(agent: Any) -> bool:
    return True


def verdicts(agent: Any, turn: Turn, ctx: Context) -> dict[str, str]:
    own = (name for each in agent.toolsets if isinstance(each, FunctionToolset) for name in each.tools)
    client_tools.check_names(client_tools.offered(turn), own)
    return client_tools.verdicts(turn)


def relay(agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    defaults: dict[str, Any] = {"usage": RunUsage(), "infer_name": False}
    if agent.deps_type is Context:
        defaults["deps"] = ctx
    if ctx.call_tracer and ctx.conversation_id:  # for pydantic-ai's own spans
        defaults["conversation_id"] = ctx.conversation_id
    if settings := common.model_settings(ctx.request, honours, _SETTINGS):
        defaults["model_settings"] = settings
    options = defaults | options
    # Not by the agent's name, which pydantic-ai sets when the agent is first run directly.
    run = RecordedRun(ctx, "pydantic-ai", lambda: to_usage(options["usage"]), options.get("deps"))
    run.skip_usage()
    return run.events(lambda: _answer(agent, run, options))


async def _answer(agent: Any, run: RecordedRun, options: dict[str, Any]) -> None:
    turn = run.ctx.request
    transcript = Transcript(run.ctx, "pydantic-ai", await common.conversation(run.ctx))
    prompt, history = await _prompt_and_history(agent, to_messages(transcript.items), options)
    output = PydanticOutput(run, is_live=not turn.format and _text_is_final(agent, options))
    deferred = DeferredCalls(run, output)
    own = {"capabilities": [Recording(run, output), *(options.get("capabilities") or ()), deferred]}
    if tools := [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=tool.parameters or client_tools.NO_PARAMETERS,
            strict=tool.strict or False,
        )
        for tool in client_tools.offered(turn).values()
    ]:
        own["toolsets"] = [*(options.get("toolsets") or ()), ExternalToolset(tools)]
    try:
        result = await agent.run(prompt, message_history=history, **options | own)
    except ClientMustAnswer as stop:
        calls = deferred.for_client
        run.emit(*(ToolCall(call.tool_name, call.args_as_json_str(), id) for id, call in calls.items()))
        transcript.keep(answer_json(stop.new_messages, calls), run.emitted)
    except UserError as error:
        if "conflicts with existing tool" in error.message:  # only a run knows all of the agent's tools
            client_tools.check_names(client_tools.offered(turn), error.message.split("'"))
        raise
    except OutputTokenLimitExceeded:
        run.emit(Finish("length"))
    except ContentFilterError:
        run.emit(Finish("content_filter"))
    else:
        if not isinstance(result.output, BinaryContent):
            text = result.output if isinstance(result.output, str) else as_json(result.output)
            if not output.has_shown(text):
                run.emit(BREAK, text)
        if (reason := result.response.finish_reason) in ("length", "content_filter"):
            run.emit(Finish(reason))
        transcript.keep(answer_json(result.new_messages(), ()), run.emitted)


async def _prompt_and_history(
    agent: Any, history: list[Any], options: dict[str, Any]
) -> tuple[Any, list[Any]]:
    prompt = None
    if isinstance(last := history[-1].parts[-1], m.UserPromptPart):
        prompt, history[-1].parts = last.content, history[-1].parts[:-1]
        history = [message for message in history if message.parts]
    # Given a history, the agent expects to find its own system prompt there.
    if history:
        own = await agent.system_prompt_parts(
            deps=options.get("deps"), model=options.get("model"), prompt=prompt
        )
        history = [m.ModelRequest(own), *history] if own else history
    return prompt, history


def _text_is_final(agent: Any, options: dict[str, Any]) -> bool:
    """Text that must be parsed, or that a validator or a hook may yet change, is not the answer."""
    output_type = options.get("output_type") or agent.output_type
    kinds = output_type if isinstance(output_type, (list, tuple)) else [output_type]
    if [kind for kind in kinds if kind is not DeferredToolRequests] != [str]:
        return False
    # pydantic-ai has no public way to ask for them. Without this attribute, the text waits until it is final.
    if getattr(getattr(agent, "wrapped", agent), "_output_validators", True):
        return False
    capabilities: list[Any] = []
    for capability in [agent.root_capability, *(options.get("capabilities") or ())]:
        if not isinstance(capability, AbstractCapability):  # a function that makes one for each run
            return False
        capability.apply(capabilities.append)
    return not any(
        getattr(type(capability), hook) is not getattr(AbstractCapability, hook)
        for capability in capabilities
        if not isinstance(capability, Instrumentation)
        for hook in _HOOKS_AFTER_MODEL
    )
