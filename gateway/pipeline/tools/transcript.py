"""Tools that have run, in the form that every model knows: calls, then their results."""

from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter

from gateway.core.ids import new_id
from gateway.core.items import Item, Text, ToolCall, ToolResult, ToolRun


def spelled_out(items: Iterable[Item], name_of: Callable[[ToolRun], str] = attrgetter("name")) -> list[Item]:
    spelled: list[Item] = []
    for _, group in groupby(items, type):
        results = []
        for item in group:
            if type(item) is ToolRun:
                call = ToolCall(
                    name_of(item), item.arguments or "{}", item.call_id or item.id or new_id("call")
                )
                results.append(result_of(call.call_id, item))
                spelled.append(call)
            else:
                spelled.append(item)
        spelled += results
    return spelled


def result_of(call_id: str, run: ToolRun) -> ToolResult:
    return ToolResult(call_id, [Text(run.output)], run.is_error)
