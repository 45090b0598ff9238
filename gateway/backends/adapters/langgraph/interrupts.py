"""A graph's interrupts as the turn's questions and approvals."""

from collections.abc import Collection, Iterable
from typing import Any

from langgraph.types import Command, Interrupt, PregelTask

from gateway.backends.adapters.common import all_answers
from gateway.backends.adapters.langgraph.shown import Shown
from gateway.core.context import Context
from gateway.core.questions import ToolUse
from gateway.pipeline.tools.values import as_json, as_text


async def resume_command(ctx: Context, shown: Shown, tasks: Iterable[PregelTask]) -> Command[Any]:
    """Asks all that is open at once, and returns when all is answered."""
    answers = {
        each.id: _answer(ctx, shown, f"{task.name[:100]}.{each.id[:12]}", each)
        for task in tasks
        for each in task.interrupts
    }
    return Command(resume=dict(zip(answers, await all_answers(answers.values()), strict=True)))


async def _answer(ctx: Context, shown: Shown, name: str, interrupt: Interrupt[Any]) -> Any:
    schema = interrupt.response_schema
    match interrupt.value:  # `HumanInTheLoopMiddleware` asks about a model's calls together, or about each
        case {"action_requests": [*calls], "review_configs": [*reviews]} if len(calls) == len(reviews):
            decisions = [
                _decision(ctx, shown, f"{name}.{number}", call, review["allowed_decisions"])
                for number, (call, review) in enumerate(zip(calls, reviews, strict=True))
            ]
            return {"decisions": await all_answers(decisions)}
        case {"type": "tool_approval", "name": _, "args": _} if isinstance(schema, dict):
            if (allowed := _decisions_in(schema)) >= {"approve", "reject"}:
                return await _decision(ctx, shown, name, interrupt.value, allowed)
    return await ctx.interrupt(name, as_text(interrupt.value), schema or {})


async def _decision(ctx: Context, shown: Shown, name: str, call: Any, allowed: Collection[str]) -> Any:
    if not {"approve", "reject"} <= set(allowed):
        return await ctx.interrupt(name, as_json(call), _decision_schema(allowed))
    tool = ToolUse(call["name"], as_json(call["args"]), "agent")
    approval = await ctx.approve(name, tool)
    shown.add_approval(approval, tool)
    if approval:
        return {"type": "approve"}
    return {"type": "reject"} | ({"message": approval.reason} if approval.reason else {})


def _decisions_in(schema: dict[str, Any]) -> set[str]:
    return set(schema.get("discriminator", {}).get("mapping", ()))


def _decision_schema(allowed: Collection[str]) -> dict[str, Any]:
    action = _object({"name": {"type": "string"}, "args": {"type": "object"}})
    fields = {"respond": {"message": {"type": "string"}}, "edit": {"edited_action": action}}
    return {"anyOf": [_object({"type": {"const": kind}, **fields.get(kind, {})}) for kind in allowed]}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}
