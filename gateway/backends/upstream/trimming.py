"""Catches a server that shortens a prompt which is too long, and answers as if it had read it all."""

from contextlib import aclosing

from gateway.core.events import Events, Finish, Usage
from gateway.core.items import Message, ToolResult
from gateway.core.turn import Turn
from gateway.protocols.upstream_errors import too_long
from gateway.tokens import BUILTIN, count_prompt

# No window is smaller. A count below it comes from a server that leaves cached tokens out, or counts none.
SMALLEST_WINDOW = 1000


def refuse_overflow(turn: Turn, window: int) -> None:
    if not _may_trim(turn) and (tokens := count_prompt(turn, BUILTIN)) > window:
        raise too_long(tokens, window)


async def untrimmed(events: Events, turn: Turn) -> Events:
    """Fails an answer whose usage shows fewer input tokens than the prompt can have."""
    finish = None  # held, since a client runs a tool as soon as its call is closed
    read = 0
    async with aclosing(events):
        async for event in events:
            if type(event) is Finish:
                finish = event
                continue
            if type(event) is Usage:
                read += event.input_tokens
            yield event
    if read >= SMALLEST_WINDOW and not _may_trim(turn) and _has_more_than(turn, read):
        raise too_long(max(count_prompt(turn, BUILTIN), read + 1), read)
    if finish is not None:
        yield finish


def _may_trim(turn: Turn) -> bool:
    return getattr(turn.wire, "truncation", None) == "auto"


def _has_more_than(turn: Turn, tokens: int) -> bool:
    """A word is at least one token. Reasoning and tools are left out, since a template may drop them."""
    texts = [item.text for item in turn.input if isinstance(item, (Message, ToolResult))]
    texts.append(turn.instructions or "")
    return sum(map(len, texts)) > 4 * tokens and sum(len(text.split()) for text in texts) > 1.1 * tokens
