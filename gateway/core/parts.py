"""A backend's events as the parts that an agent or a hook is given."""

from collections.abc import Iterator
from contextlib import aclosing

from msgspec.structs import replace

from gateway.core.events import BREAK, Arguments, Event, Events, Finish, Progress, Usage
from gateway.core.ids import new_id
from gateway.core.items import Message, Text, ToolCall


async def as_parts(events: Events) -> Events:
    """Text as `str`, and each call whole, so that an agent can run it. One that was cut short is dropped."""
    call: ToolCall | None = None
    pieces: list[str] = []
    async with aclosing(events):
        async for event in events:
            if isinstance(event, (Usage, Progress)):
                yield event
                continue
            if isinstance(event, Arguments):
                pieces.append(event.text)
                continue
            is_cut = isinstance(event, Finish) and event.reason != "stop"
            if call:
                if not is_cut:
                    yield _whole(call, pieces)
                call = None
                if event == BREAK:
                    continue
            if isinstance(event, ToolCall):
                call, pieces = event, [event.arguments]
            else:
                for part in _with_plain_text(event):
                    yield part
    if call:
        yield _whole(call, pieces)


def _whole(call: ToolCall, pieces: list[str]) -> ToolCall:
    arguments = "".join(pieces) or ("" if call.kind == "custom" else "{}")
    return replace(call, arguments=arguments, call_id=call.call_id or new_id("call"))


def _with_plain_text(event: Event) -> Iterator[Event]:
    """Text with logprobs stays a `Text`, since the agent asked for them."""
    if isinstance(event, Message):
        yield replace(event, content=[])
        for part in event.content:
            yield from _with_plain_text(part)  # type: ignore[arg-type]  # the assembler names a wrong one
    elif isinstance(event, Text) and not event.logprobs:
        if event.text:
            yield event.text
        if event.native:
            yield Text("", native=event.native)
        yield from event.citations or ()
    else:
        yield event
