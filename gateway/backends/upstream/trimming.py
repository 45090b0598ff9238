"""Catches a server that shortens a prompt which is too long, and answers as if it had read it all."""

from contextlib import aclosing

from gateway.core.errors import CONTEXT_LENGTH, GatewayError
from gateway.core.events import Event, Events, Finish, Usage
from gateway.core.items import Message, ToolResult, text_of
from gateway.core.turn import Turn
from gateway.protocols.overflows import too_long
from gateway.tokens import estimate_prompt
from gateway.tokens.sampling import extrapolated

# No window is smaller. A count below it comes from a server that leaves cached tokens out, or counts none.
SMALLEST_WINDOW = 1000
SAMPLES = 48
MAX_HELD_EVENTS = 64

# Each byte of UTF-8 as `w`, if it can be part of a word, or else as a space.
_KINDS = bytes(
    ord("w" if byte > 127 or chr(byte).isalnum() or chr(byte) == "'" else " ") for byte in range(256)
)


def refuse_overflow(turn: Turn, window: int) -> None:
    if not turn.may_truncate and (tokens := estimate_prompt(turn)) > window:
        raise too_long(tokens, window)


def untrimmed(events: Events, turn: Turn) -> Events:
    """Fails an answer whose usage shows fewer input tokens than the prompt can have."""
    texts = _texts(turn)
    if sum(map(len, texts)) <= 4 * SMALLEST_WINDOW or turn.may_truncate:
        return events
    return _checked(events, turn, extrapolated(_words, texts, SAMPLES))


async def _checked(events: Events, turn: Turn, sampled_words: float) -> Events:
    finish = None  # held, since a client runs a tool as soon as its call is closed
    # So is all of an answer that comes in one piece, which lets a fallback answer in its place.
    comes_whole = not (turn.stream or turn.prefers_stream or turn.stop)
    held: list[Event] = []
    read = 0
    async with aclosing(events):
        async for event in events:
            if type(event) is Finish:
                finish = event
                continue
            if type(event) is Usage:
                read += event.input_tokens
            if not comes_whole:
                yield event
                continue
            held.append(event)
            if len(held) > MAX_HELD_EVENTS:  # the server streams after all, perhaps for ever
                comes_whole = False
                while held:
                    yield held.pop(0)
    # Ollama drops whole messages, which can leave very few tokens. Its counts are known to be true.
    credible = read >= SMALLEST_WINDOW or (
        read and finish and "fp_ollama" in finish.native_to("chat").values()
    )
    # A whole prompt has far fewer words than tokens. The sample shows that, and spares it the count.
    if credible and sampled_words > 0.9 * read and _has_more_than(turn, max(read, SMALLEST_WINDOW)):
        message = (
            f"The input exceeds this model's maximum context length: the upstream read only {read} "
            f"of about {estimate_prompt(turn)} tokens."
        )
        raise GatewayError(message, code=CONTEXT_LENGTH)
    for event in held:
        yield event
    if finish is not None:
        yield finish


def _texts(turn: Turn) -> list[str]:
    """Reasoning and tools are left out, since a template may drop them."""
    texts = [
        text_of(item.content) for item in turn.input if type(item) is Message or type(item) is ToolResult
    ]
    return [turn.instructions or "", *texts]


def _has_more_than(turn: Turn, tokens: int) -> bool:
    """A word is at least one token."""
    text = "\n".join([text.rpartition("</think>")[2] for text in _texts(turn)])
    return len(text) > 4 * tokens and _words(text) > 1.1 * tokens


def _words(text: str) -> int:
    """Less the first, if the text starts with it."""
    return text.encode(errors="replace").translate(_KINDS).count(b" w")
