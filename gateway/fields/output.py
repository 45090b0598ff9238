"""What the enforcers share: the shape of a check, and how it reads and rejects output."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.core.events import Arguments, Event
from gateway.core.items import Message, Reasoning, Refusal, Text, ToolCall


class ConstraintViolation(Exception):
    """The output breaks a field. The message goes on from "The model" or "The agent"."""

    def __init__(self, message: str, code: str, param: str) -> None:
        super().__init__(message)
        self.code = code
        self.param = param


class Check:
    """Enforces one kind of field on one attempt. It never sees `Usage`, and does no I/O."""

    def feed(self, event: Event) -> Iterable[Event]:
        """What may go on now. Raises `ConstraintViolation`."""
        raise NotImplementedError

    def end(self) -> Iterable[Event]:
        """What it still holds, once the backend is done. Raises `ConstraintViolation`."""
        return ()

    def held(self) -> Iterable[Event]:
        """What it holds back even after a `Break`."""
        return ()


def text_in(event: Event) -> str | None:
    """The answer text that an event adds, or None for any other kind of event."""
    if isinstance(event, str):
        return event
    return event.text if isinstance(event, Text) else None


def written(event: Event) -> str:
    """The part of an event that counts as output tokens."""
    if isinstance(event, str):
        return event
    if isinstance(event, (Text, Reasoning, Refusal, Arguments)):
        return event.text
    return str(event.arguments) if isinstance(event, ToolCall) else ""


def unpacked(message: Message) -> list[Event]:
    """A whole message as its opening and its parts, so that checks meet text in one form."""
    parts = [part for part in message.content if isinstance(part, (Text, Refusal))]
    if len(parts) < len(message.content):
        return [message]  # the assembler names the mistake
    return [replace(message, content=[]), *parts]


def shortened(event: str | Text, length: int) -> str | Text:
    """The first characters of a text, with the logprobs that start within them."""
    if isinstance(event, str):
        return event[:length]
    room = len(event.text[:length].encode())
    logprobs = []
    for logprob in event.logprobs or ():
        if room <= 0:
            break
        logprobs.append(logprob)
        room -= len(logprob.bytes or logprob.token.encode())
    return replace(event, text=event.text[:length], logprobs=logprobs or None, citations=None)
