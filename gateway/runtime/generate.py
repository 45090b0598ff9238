"""The keywords of `ctx.generate()` as a turn."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.core.context import GenerateSettings
from gateway.core.items import BaseItem, Item, Tool, user_message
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
