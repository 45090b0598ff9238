"""An `Agent` of the OpenAI Agents SDK."""

import os
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Any, cast

import agents
from agents.exceptions import ModelRefusalError

from gateway.backends.adapters import common
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Event, Events, Finish, Usage
from gateway.core.items import Audio, File, Image, Part, Reasoning, Refusal, ToolCall, ToolResult, ToolRun
from gateway.pipeline.tools.values import as_json, as_text

_SETTINGS = {name: name for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty")}
_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_FAILED = "An error occurred while running the tool"  # the SDK marks a failure in no other way


def check(agent: Any, honours: Collection[str]) -> None:
    common.check_honours(honours, _SETTINGS)


async def relay(agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    # By default the SDK uploads every prompt to OpenAI in its traces, whichever model answers.
    asked_for = "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA" in os.environ
    config = agents.RunConfig() if asked_for else agents.RunConfig(trace_include_sensitive_data=False)
    settings = common.model_settings(ctx.request, honours, _SETTINGS)
    if agent.model_settings.include_usage is None:  # the SDK would ask only OpenAI's own Chat for it
        settings["include_usage"] = True
    config.model_settings = agents.ModelSettings(**settings)
    items = [_item(item) for item in await common.conversation(ctx)]
    result = agents.Runner.run_streamed(agent, items, **{"context": ctx, "run_config": config, **options})
    # What a guardrail may yet reject is not shown.
    config = options.get("run_config", config)
    checks = len(agent.input_guardrails) + len(getattr(config, "input_guardrails", None) or ())

    def input_passed() -> bool:
        return sum(not each.output.tripwire_triggered for each in result.input_guardrail_results) >= checks

    watcher = _Watcher(bool(getattr(config, "output_guardrails", None)), ctx.request.format is not None)
    held: list[Event] = []
    try:
        async with aclosing(cast(AsyncGenerator[Any, None], result.stream_events())) as events:
            try:
                async for event in events:
                    if (part := watcher.part(event)) is not None:
                        held.append(part)
                    if held and not watcher.guarded and input_passed():
                        for part in held:
                            yield part
                        held.clear()
            finally:
                if not result.is_complete:
                    result.cancel()  # closing alone would wait for the run to end
        if result.interruptions:
            raise GatewayError("The agent paused for an approval, which it cannot get here.", status=500)
        for part in held:
            yield part
        if not watcher.answered and result.final_output is not None:
            yield BREAK
            typed = result.last_agent.output_type not in (None, str)
            yield as_json(result.final_output) if typed else as_text(result.final_output)
    except (agents.InputGuardrailTripwireTriggered, agents.OutputGuardrailTripwireTriggered):
        yield Finish("content_filter")
    except ModelRefusalError as error:
        yield Refusal(error.refusal)
    finally:
        used = result.context_wrapper.usage
        cached, reasoning = (
            used.input_tokens_details.cached_tokens,
            used.output_tokens_details.reasoning_tokens,
        )
        ctx.add_usage(Usage(used.input_tokens, used.output_tokens, cached or 0, 0, reasoning or 0))


class _Watcher:
    def __init__(self, guarded: bool, only_answer: bool) -> None:
        self.guarded = guarded  # the output has a guardrail
        self.answered = False  # the last thing that happened was text, and it was passed on
        self._only_answer = only_answer
        self._streams_text = True
        self._calls: dict[str, dict[str, Any]] = {}

    def part(self, event: Any) -> Event | None:
        part: Event | None = None
        if event.type == "agent_updated_stream_event":
            agent = event.new_agent
            self._streams_text = agent.output_type in (None, str) and not self._only_answer
            self.guarded = self.guarded or bool(agent.output_guardrails)
        elif event.type == "run_item_stream_event":
            part = self._tool_run(event.item)
        elif event.data.type == "response.output_text.delta" and self._streams_text:
            part, self.answered = event.data.delta, True
        elif event.data.type in _REASONING:
            part = Reasoning(event.data.delta)
        elif event.data.type == "response.reasoning_summary_part.added" and event.data.summary_index:
            part = Reasoning("\n\n")
        elif event.data.type == "response.completed":
            part = BREAK
        return part

    def _tool_run(self, item: Any) -> ToolRun | None:
        if item.type not in (
            "tool_call_item",
            "handoff_call_item",
            "tool_call_output_item",
            "handoff_output_item",
        ):
            return None
        raw = item.raw_item if isinstance(item.raw_item, dict) else item.raw_item.model_dump(mode="json")
        id = raw.get("call_id")
        if id and item.type.endswith("_call_item"):
            self._calls[id] = raw
            return None
        call = self._calls.pop(id or "", raw)  # one that the vendor ran has no id, and comes whole
        self.answered = False
        output = as_text(raw.get("output") or "")
        failed = output.startswith(_FAILED) or raw.get("status") == "failed" or bool(raw.get("error"))
        arguments = call.get("arguments") or call.get("action")
        return common.tool_run(call.get("name") or call["type"], arguments, id or "", output, failed)


def _item(item: common.Said) -> Any:
    if isinstance(item, ToolCall):
        return {
            "type": "function_call",
            "call_id": item.call_id,
            "name": item.name,
            "arguments": item.arguments,
        }
    content = [new for part in item.content if (new := _part(part))] if common.has_media(item) else item.text
    if isinstance(item, ToolResult):
        return {"type": "function_call_output", "call_id": item.call_id, "output": content}
    return {"role": item.role, "content": content}


def _part(part: Part) -> dict[str, Any] | None:
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if isinstance(part, File):
        if (part.url or "").startswith("data:"):
            return {"type": "input_file", "file_data": part.url, "filename": part.name or "file"}
        return {"type": "input_file", "file_url": part.url}
    if isinstance(part, Audio):
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.format}}
    return {"type": "input_text", "text": part.text} if part.text else None
