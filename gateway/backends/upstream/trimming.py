"""Catches a server that shortens a prompt which is too long, and answers as if it had read it all."""

import re
from collections.abc import Iterator
from contextlib import aclosing

from gateway.core.errors import CONTEXT_LENGTH, GatewayError
from gateway.core.events import Events, Finish, Usage
from gateway.core.items import Message, ToolResult
from gateway.core.turn import Turn
from gateway.protocols.upstream_errors import too_long
from gateway.tokens import BUILTIN, count_prompt

# No window is smaller. A count below it comes from a server that leaves cached tokens out, or counts none.
SMALLEST_WINDOW = 1000

_WORD = re.compile(r"[A-Za-z']+|[0-9]+")


def refuse_overflow(turn: Turn, window: int) -> None:
    if not _may_trim(turn) and (tokens := count_prompt(turn, BUILTIN)) > window:
        raise too_long(tokens, window)


def could_be_trimmed(turn: Turn) -> bool:
    length = 0
    for text in _texts(turn):
        if (length := length + len(text)) > 4 * SMALLEST_WINDOW:
            return not _may_trim(turn)
    return False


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
    # Ollama drops whole messages, which can leave very few tokens. Its counts are known to be true.
    credible = read >= SMALLEST_WINDOW or (
        read and finish and "fp_ollama" in finish.native_to("chat").values()
    )
    if credible and _has_more_than(turn, max(read, SMALLEST_WINDOW)):
        message = (
            f"The input exceeds this model's maximum context length: the upstream read only {read} "
            f"of about {count_prompt(turn, BUILTIN)} tokens."
        )
        raise GatewayError(message, code=CONTEXT_LENGTH)
    if finish is not None:
        yield finish


def _may_trim(turn: Turn) -> bool:
    return getattr(turn.wire, "truncation", None) == "auto"


def _texts(turn: Turn) -> Iterator[str]:
    """Reasoning and tools are left out, since a template may drop them."""
    yield turn.instructions or ""
    for item in turn.input:
        if isinstance(item, (Message, ToolResult)):
            yield item.text


def _has_more_than(turn: Turn, tokens: int) -> bool:
    """A word is at least one token."""
    texts = [text.rpartition("</think>")[2] for text in _texts(turn)]
    if sum(map(len, texts)) <= 4 * tokens:
        return False
    words = sum(len(_WORD.findall(text) if text.isascii() else text.split()) for text in texts)
    return words > 1.1 * tokens
