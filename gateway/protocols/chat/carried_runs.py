"""Tool runs in a field of the assistant's message, which a client sends back with its history."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import GatewayError
from gateway.core.items import Item, ToolRun
from gateway.models import chat as wire

FIELD = "x_gateway_tool_runs"


class _CarriedRun(Struct, forbid_unknown_fields=True):
    server: str
    name: str
    arguments: str
    output: str
    is_error: bool


def fields_for_runs(items: list[Item]) -> dict[str, Any]:
    runs = [
        _CarriedRun(item.server, item.name, item.arguments, item.output, item.is_error)
        for item in items
        if type(item) is ToolRun
    ]
    return {FIELD: msgspec.to_builtins(runs)} if runs else {}


def take_runs(unknown_fields: dict[str, Any], messages: list[wire.Message]) -> dict[int, list[ToolRun]]:
    """By the number of their message. Their fields are taken out of `unknown_fields`."""
    return {
        number: _runs_from(unknown_fields.pop(_path(number)), number)
        for number, message in enumerate(messages)
        if type(message) is wire.AssistantMessage and _path(number) in unknown_fields
    }


def _path(number: int) -> str:
    return f"messages[{number}].{FIELD}"


def _runs_from(field: Any, number: int) -> list[ToolRun]:
    try:
        runs = msgspec.convert(field, list[_CarriedRun])
    except msgspec.ValidationError:
        raise GatewayError(f"Send '{FIELD}' back as it came, or not at all.", param=_path(number)) from None
    return [ToolRun(call_id=f"run_{number:04}_{index}", **asdict(run)) for index, run in enumerate(runs)]


def run_line(run: ToolRun) -> str:
    """For the reasoning, where a person can see it and no client takes it for a call to run."""
    return f"\n[{run.name}({run.arguments}) {'failed' if run.is_error else 'returned'}: {run.output}]\n"
