"""Compaction: the same model summarises the conversation, and the client carries the sealed summary."""

from contextlib import aclosing

from msgspec.structs import replace

from gateway.core.assembler import Assembler
from gateway.core.backend import Caller
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Finish
from gateway.core.items import Compaction, Item, Message, Refusal, ToolOffer, text_of, user_message
from gateway.core.outcome import Answer
from gateway.core.turn import Turn

REQUEST = (
    "Summarise this conversation for someone who must continue it and will see nothing else. Keep the"
    " goals, decisions, facts, names, tool results and unfinished work. Answer with the summary alone."
)


def retained(items: list[Item]) -> list[Item]:
    """The summary stands for the rest, but what the model was told to do stays word for word."""
    return [item for item in items if isinstance(item, Message) and item.role in ("system", "developer")]


def since_compaction(history: list[Item]) -> list[Item]:
    """Stored history still holds the turns that its last summary replaced."""
    for index in range(len(history) - 1, 0, -1):
        if type(history[index]) is Compaction:
            offers = [item for item in history[:index] if type(item) is ToolOffer]
            return retained(history[:index]) + offers + history[index:]
    return history


def summary_turn(turn: Turn) -> Turn:
    items = [item for item in turn.input if type(item) is not ToolOffer]
    return replace(
        turn, input=[*items, user_message(REQUEST)], tools=[], tool_choice=None, format=None, stream=False
    )


async def sealed_summary(events: Events, caller: Caller, max_chars: int) -> Events:
    assembler = Assembler()
    async with aclosing(events):
        async for event in events:
            assembler.feed(event)
            if assembler.size > max_chars:
                assembler.feed(Finish("length"))
                break
    assembler.close()
    summary = _summary(assembler.answer)
    yield assembler.answer.usage
    yield Compaction(await caller.seal(summary))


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
