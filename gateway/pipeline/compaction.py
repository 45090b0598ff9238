"""Compaction: the same model summarises the conversation, and the client carries the sealed summary."""

from contextlib import aclosing

from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.backend import Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Finish
from gateway.core.items import Compaction, Message, Refusal, ToolOffer, text_of, user_message
from gateway.core.outcome import Answer
from gateway.core.turn import Turn

REQUEST = (
    "Summarise this conversation for someone who must continue it and will see nothing else. Keep the"
    " goals, decisions, facts, names, tool results and unfinished work. Answer with the summary alone."
)


class Compactor(Wrapper):
    def __init__(self, inner: Planner, max_chars: int) -> None:
        super().__init__(inner)
        self._max_chars = max_chars

    async def plan(self, turn: Turn, ctx: Context) -> Plan:
        if self.abilities.kind == "agent" and "compaction" not in self.abilities.honours:
            message = f"The agent '{turn.model[:256]}' writes no summaries. Name a model to compact with."
            raise GatewayError(message, code="unsupported_parameter", param="model")
        plan = await self.inner.plan(_summary_turn(turn), ctx)

        def answer(turn: Turn, ctx: Context) -> Events:
            return _sealed_summary(plan.answer(turn, ctx), ctx, self._max_chars)

        return Plan(plan.work, answer, plan.verdicts)


def _summary_turn(turn: Turn) -> Turn:
    items = [item for item in turn.input if type(item) is not ToolOffer]
    return replace(
        turn, input=[*items, user_message(REQUEST)], tools=[], tool_choice=None, format=None, stream=False
    )


async def _sealed_summary(events: Events, ctx: Context, max_chars: int) -> Events:
    assembler = Assembler()
    async with aclosing(events):
        async for event in events:
            assembler.feed(event)
            if assembler.size > max_chars:
                assembler.feed(Finish("length"))
                break
    assembler.close()
    summary = _summary(assembler.answer)
    if assembler.has_usage:
        yield assembler.answer.usage
    yield Compaction(await ctx.seal(summary))


def _summary(answer: Answer) -> str:
    """It replaces the conversation, so nothing but a whole one will do."""
    parts = [part for item in answer.items if isinstance(item, Message) for part in item.content]
    summary = text_of(parts)
    if answer.finish.reason != "stop":
        fault = f"The model's summary was cut short ({answer.finish.reason})"
    elif not summary.strip() or answer.calls_tools or any(isinstance(part, Refusal) for part in parts):
        fault = "The model gave no summary"
    else:
        return summary
    raise GatewayError(f"{fault}, so nothing was compacted.", status=502, code="compaction_failed")
