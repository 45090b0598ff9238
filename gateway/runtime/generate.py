"""`ctx.generate()`: one model asked by another, with the same verdicts and enforcers as any request."""

import time
from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from gateway.core.errors import GatewayError, masked
from gateway.core.events import BREAK, Arguments, Events, Finish, Usage
from gateway.core.ids import new_id
from gateway.core.items import Item, Tool, ToolCall, user_message
from gateway.core.observer import Report
from gateway.core.outcome import Answer, Outcome
from gateway.core.turn import Turn

if TYPE_CHECKING:
    from gateway.runtime.context import Context

MAX_DEPTH = 16


async def generate(
    ctx: "Context", model: str, input: str | Sequence[Item] | None, settings: dict[str, Any]
) -> Events:
    from gateway.runtime.plan import plan_nested

    if ctx.depth >= MAX_DEPTH:
        raise GatewayError(f"Models called each other more than {MAX_DEPTH} deep.", status=500)
    if settings.get("n", 1) != 1:
        raise TypeError("generate() gives one answer: call it once for each")
    tools = list(settings.pop("tools", None) or ())
    max_calls = settings.pop("max_tool_calls", None)
    turn = Turn(**{"stream": True, **settings}, model=model)
    turn.tools = [tool for tool in tools if isinstance(tool, Tool)]
    toolbox = None
    if len(turn.tools) < len(tools) or max_calls is not None:
        to_run = [tool for tool in tools if not isinstance(tool, Tool)]
        models = ctx.services.models
        toolbox = models.workshop.toolbox(models.find(model), to_run, max_calls)
    if input is None:
        turn.input = await ctx.history() + await ctx.input_items()
        turn.instructions = "\n\n".join(filter(None, [ctx.request.instructions, turn.instructions])) or None
        turn.prefill = ctx.request.prefill
    else:
        turn.input = [user_message(input)] if isinstance(input, str) else list(input)

    plan = await plan_nested(ctx, turn, toolbox)
    [choice] = plan.choices
    report = Report(ctx.id, turn, plan.served.name, plan.kind, plan.ignored, time.monotonic(), nested=True)
    answer = Answer()
    outcome = report.outcome = Outcome("cancelled", [answer])
    for observer in ctx.services.observers:
        observer.run_started(report)
    try:
        async with aclosing(_whole_calls(choice.events())) as events:
            async for event in events:
                report.first_event = report.first_event or time.monotonic()
                if isinstance(event, Usage):
                    outcome.usage += event
                    ctx.add_usage(event)
                elif isinstance(event, Finish) and event.reason == "stop":
                    answer.finish = event
                else:
                    answer.finish = event if isinstance(event, Finish) else answer.finish
                    yield event
        outcome.status = "completed" if answer.finish.reason == "stop" else "incomplete"
    except Exception as error:
        outcome.status = "failed"
        outcome.error = error if isinstance(error, GatewayError) else masked(ctx.id)
        raise
    finally:
        report.last_event = time.monotonic()
        for observer in ctx.services.observers:
            observer.run_ended(report)


async def _whole_calls(events: Events) -> Events:
    """Each call with all its arguments, so that an agent can run it. One that was cut short is dropped."""
    call: ToolCall | None = None
    pieces: list[str] = []

    def whole(call: ToolCall) -> ToolCall:
        arguments = "".join(pieces) or ("" if call.kind == "custom" else "{}")
        return replace(call, arguments=arguments, call_id=call.call_id or new_id("call"))

    async with aclosing(events):
        async for event in events:
            if isinstance(event, Arguments):
                pieces.append(event.text)
                continue
            if call and not isinstance(event, Usage):
                if not isinstance(event, Finish) or event.reason == "stop":
                    yield whole(call)
                call = None
                if event == BREAK:
                    continue
            if isinstance(event, ToolCall):
                call, pieces = event, [event.arguments]
            else:
                yield event
    if call:
        yield whole(call)
