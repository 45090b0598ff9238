"""The two ends of `ctx.generate()`: its keywords as a turn, and a backend's events as an agent's parts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.context import GenerateSettings
from gateway.core.events import BREAK, Arguments, Event, Events, Finish, Usage
from gateway.core.ids import new_id
from gateway.core.items import BaseItem, Item, Message, Text, Tool, ToolCall, user_message
from gateway.core.turn import ToolChoice, Turn


def read_settings(
    model: str, input: str | Sequence[Item] | None, settings: GenerateSettings
) -> tuple[Turn, list[Any], int | None]:
    """The turn, the tools that the gateway is to run, and their limit. Raises TypeError for a mistake."""
    if unknown := settings.keys() - GenerateSettings.__annotations__:
        raise TypeError(f"generate() has no setting '{min(unknown)}'")
    fields: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if fields.get("n", 1) != 1:
        raise TypeError("generate() gives one answer: call it once for each")
    tools, max_calls = fields.pop("tools", ()), fields.pop("max_tool_calls", None)
    if isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    if isinstance(fields.get("tool_choice"), str):
        fields["tool_choice"] = ToolChoice(fields["tool_choice"])
    try:
        # Through builtins, since a struct takes any value for its fields.
        turn = msgspec.convert(msgspec.to_builtins({"stream": True, **fields, "model": model}), Turn)
        msgspec.convert(max_calls, int | None)
    except (msgspec.ValidationError, TypeError) as error:
        raise TypeError(f"generate() cannot take this setting: {error}") from None
    turn.input = [user_message(input)] if isinstance(input, str) else list(input or ())
    if strays := [item for item in turn.input if not isinstance(item, BaseItem)]:
        raise TypeError(f"generate() takes text or a list of items as input, not {type(strays[0]).__name__}")
    tools = list(tools)
    turn.tools = [tool for tool in tools if isinstance(tool, Tool)]
    return turn, [tool for tool in tools if not isinstance(tool, Tool)], max_calls


async def as_parts(events: Events, add_usage: Callable[[Usage], None]) -> Events:
    """Text as `str`, and each call whole, so that an agent can run it. One that was cut short is dropped."""
    call: ToolCall | None = None
    pieces: list[str] = []
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Usage):
                add_usage(event)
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
            elif is_cut or not isinstance(event, Finish):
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
