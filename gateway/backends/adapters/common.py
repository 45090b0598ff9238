"""What all adapters do alike."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable, Mapping
from typing import Any

from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.held_runs import STOPPED
from gateway.core.history import paired_calls
from gateway.core.items import Audio, File, Image, Message, Text, ToolCall, ToolResult, ToolRun
from gateway.core.turn import Turn
from gateway.pipeline.tools.transcript import spelled_out
from gateway.pipeline.tools.values import as_json

Said = Message | ToolCall | ToolResult

RESULT_WITHHELD = "The tool ran, but the turn ended before the agent could use its result."


async def conversation(ctx: Context) -> list[Said]:
    """The instructions as a system message, then the messages, and the calls that have results."""
    items = spelled_out(await ctx.history() + await ctx.input_items())
    # A framework would run a call that has no result, with whatever arguments the client wrote.
    paired = {
        position
        for call, result in paired_calls(items).items()
        if getattr(items[call], "kind", None) == "function"
        for position in (call, result)
    }
    said: list[Said] = [
        item
        for index, item in enumerate(items)
        if isinstance(item, Said)
        and (index in paired or (isinstance(item, Message) and _says_something(item)))
    ]
    if all(isinstance(item, Message) and item.role in ("system", "developer") for item in said):
        raise GatewayError("This agent needs a message to answer.", param="input")
    for item in said:
        for part in () if isinstance(item, ToolCall) else item.content:
            # An id or a bucket's URL would be read with the operator's credentials.
            if isinstance(part, (Image, File)) and not (part.url or "").startswith(
                ("data:", "http:", "https:")
            ):
                raise GatewayError("This agent takes files and images inline, or by web URL.", param="input")
    instructions = "\n\n".join(filter(None, [ctx.request.instructions, _format_in_words(ctx.request)]))
    return [Message("system", [Text(instructions)]), *said] if instructions else said


def _says_something(message: Message) -> bool:
    """An answer that is only a file has one empty text, which some models refuse."""
    return any(
        part.text if type(part) is Text and message.role == "assistant" else True for part in message.content
    )


def _format_in_words(turn: Turn) -> str | None:
    if turn.format is None:
        return None
    if turn.format.schema is None:
        return "Your final answer must be one JSON object and nothing else."
    schema = as_json(turn.format.schema)
    return f"Your final answer must be JSON and nothing else, and fit this schema:\n{schema}"


def has_media(item: Message | ToolResult) -> bool:
    return any(isinstance(part, (Image, File, Audio)) for part in item.content)


def check_honours(honours: Collection[str], settings: Collection[str]) -> None:
    if unknown := sorted(set(honours).difference(settings)):
        raise ValueError(f"this agent cannot honour {unknown[0]}. It can: {', '.join(settings) or 'nothing'}")


def model_settings(turn: Turn, honours: Collection[str], names: Mapping[str, str]) -> dict[str, Any]:
    """The honoured settings that the client sent, under the framework's names."""
    return {names[name]: value for name in honours if (value := getattr(turn, name)) not in (None, [])}


def count_letters(text: str) -> int:
    """White space does not count, since protocols join an answer's messages in different ways."""
    return sum(map(len, text.split()))


async def all_answers(questions: Iterable[Awaitable[Any]]) -> list[Any]:
    """Asks them together, and leaves none open if one cannot be asked."""
    tasks = [asyncio.ensure_future(question) for question in questions]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def stopped_run(name: str, arguments: Any, call_id: str) -> ToolRun:
    return ToolRun(name, arguments or "{}", call_id, output=STOPPED, is_error=True)


def tool_run(name: str, arguments: Any, call_id: str, output: str, failed: bool) -> ToolRun:
    # A framework tells its model what was raised. That is not for the client.
    output = "The tool failed." if failed else output
    return ToolRun(name, arguments or "{}", call_id, output=output, is_error=failed)
