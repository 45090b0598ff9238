"""A pydantic-ai `Agent`."""

from collections.abc import Collection
from mimetypes import guess_type
from typing import Any

from pydantic_ai import BinaryContent, DeferredToolRequests, RunUsage
from pydantic_ai import messages as m

from gateway.backends.adapters import common
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Event, Events, Finish, Usage
from gateway.core.items import Audio, File, Image, Message, Part, Picture, Reasoning, ToolCall, ToolResult
from gateway.pipeline.tools.values import as_json, as_text

_SETTINGS = {
    name: name for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
}


def check(agent: Any, honours: Collection[str]) -> None:
    common.check_honours(honours, _SETTINGS)


async def relay(agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    used = RunUsage()
    run: dict[str, Any] = {"usage": used, "infer_name": False}
    if agent.deps_type is Context:
        run["deps"] = ctx
    if settings := common.model_settings(ctx.request, honours, _SETTINGS):
        run["model_settings"] = settings
    run |= options
    history = _messages(await common.conversation(ctx))
    prompt = None
    if isinstance(last := history[-1].parts[-1], m.UserPromptPart):
        prompt, history[-1].parts = last.content, history[-1].parts[:-1]
        history = [message for message in history if message.parts]
    # Given a history, the agent expects to find its own system prompt there.
    if history:
        own = await agent.system_prompt_parts(deps=run.get("deps"), model=run.get("model"), prompt=prompt)
        history = [m.ModelRequest(own), *history] if own else history

    # Text that must be parsed, or that a validator may yet reject, is not the answer.
    typed = run.get("output_type", agent.output_type) is not str
    streams_text = not (typed or ctx.request.format or getattr(agent, "_output_validators", None))
    calls: dict[str, Any] = {}
    try:
        async with agent.run_stream_events(prompt, message_history=history, **run) as events:
            async for event in events:
                if event.event_kind != "agent_run_result":
                    part = _part_out(event, calls)
                    if part is not None and (streams_text or not isinstance(part, str)):
                        yield part
                    continue
                output = event.result.output
                if isinstance(output, DeferredToolRequests):
                    raise GatewayError(
                        "The agent paused for an approval or a result from outside.", status=500
                    )
                if not (streams_text or isinstance(output, BinaryContent)):
                    yield as_text(output) if isinstance(output, str) else as_json(output)
                if (reason := event.result.response.finish_reason) in ("length", "content_filter"):
                    yield Finish(reason)
    finally:
        used = run["usage"]
        cache = used.cache_read_tokens, used.cache_write_tokens
        reasoning = getattr(used, "output_reasoning_tokens", 0) or used.details.get("reasoning_tokens", 0)
        ctx.add_usage(Usage(used.input_tokens, used.output_tokens, *cache, reasoning))


def _part_out(event: Any, calls: dict[str, Any]) -> Event | None:
    match event:
        case m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text)):
            return text
        case m.PartStartEvent(part=m.TextPart(content=text)):
            return text
        case m.PartDeltaEvent(delta=m.ThinkingPartDelta(content_delta=thought)):
            return Reasoning(thought) if thought else None
        case m.PartStartEvent(part=m.ThinkingPart(content=thought)):
            return Reasoning(thought) if thought else None
        case m.PartStartEvent(part=m.FilePart(content=file)) if file.is_image:
            return Picture(file.data, file.format)
        case m.FunctionToolCallEvent(part=call) | m.PartEndEvent(part=m.NativeToolCallPart() as call):
            calls[call.tool_call_id] = call.args
            return BREAK
        case (
            m.FunctionToolResultEvent(part=result) | m.PartStartEvent(part=m.NativeToolReturnPart() as result)
        ):
            id, name = result.tool_call_id, result.tool_name or ""
            if isinstance(result, m.BaseToolReturnPart) and result.outcome == "success":
                return common.tool_run(name, calls.pop(id, None), id, result.model_response_str(), False)
            return common.tool_run(name, calls.pop(id, None), id, "", True)
    return None


def _messages(items: list[common.Said]) -> list[Any]:
    messages: list[Any] = []
    names: dict[str, str] = {}
    for item in items:
        part: Any
        if isinstance(item, ToolCall):
            names[item.call_id] = item.name
            part = m.ToolCallPart(item.name, item.arguments, item.call_id)
        elif isinstance(item, ToolResult):
            part = m.ToolReturnPart(names[item.call_id], _content(item), item.call_id)
            part.outcome = "failed" if item.is_error else "success"
        elif item.role == "user":
            part = m.UserPromptPart(_content(item))
        else:
            part = m.TextPart(item.text) if item.role == "assistant" else m.SystemPromptPart(item.text)
        kind = m.ModelResponse if isinstance(part, (m.TextPart, m.ToolCallPart)) else m.ModelRequest
        if not (messages and isinstance(messages[-1], kind)):
            messages.append(kind([]))
        messages[-1].parts.append(part)
    return messages


def _content(item: Message | ToolResult) -> Any:
    return [new for part in item.content if (new := _part_in(part))] if common.has_media(item) else item.text


def _part_in(part: Part) -> Any:
    if isinstance(part, Audio):
        return _inline(
            f"data:{guess_type('audio.' + part.format)[0]};base64,{part.data}".replace("/x-", "/", 1)
        )
    if not isinstance(part, (Image, File)):
        return part.text
    url = part.url or ""
    if url.startswith("data:"):
        return _inline(url)
    if isinstance(part, Image):
        return m.ImageUrl(url)
    return m.DocumentUrl(url, media_type=guess_type(part.name or url)[0] or "application/pdf")


def _inline(url: str) -> BinaryContent:
    try:
        return BinaryContent.from_data_uri(url)
    except ValueError:
        raise GatewayError("Inline files and images must be valid base64.", param="input") from None
