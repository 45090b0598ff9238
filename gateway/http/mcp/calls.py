"""What the tool calls of all revisions share: an agent's turns, its progress, and the result."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, TypeVar

from gateway.core.encoder import Listener
from gateway.core.errors import GatewayError
from gateway.core.ids import new_id
from gateway.core.items import Item
from gateway.core.questions import pause_of
from gateway.core.turn import Turn
from gateway.http.conversation_turns import checked_conversation_id
from gateway.http.exchange import Exchange
from gateway.models import mcp as wire
from gateway.protocols.mcp import requests
from gateway.protocols.mcp.errors import INVALID_PARAMS, McpError
from gateway.protocols.mcp.forms import Form, forms_in
from gateway.protocols.mcp.results import citations_in, content_of, failure_of, result_fields
from gateway.runtime.stored import StoredResponse
from gateway.store.mcp.calls import AgentCall
from gateway.store.records import Record

T = TypeVar("T")

MAX_EMBEDDED_BYTES = 512 * 1024  # as base64, this stays under the Python client's 1 MiB for an event


class _ProgressListener(Listener):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def progress(self, text: str) -> None:
        self.messages.append(text)


async def read_params(
    exchange: Exchange, fields: dict[str, Any] | None, type: type[T], http_status: int = 200
) -> T:
    params, ignored = await exchange.translate(lambda: requests.read_params(fields, type, http_status))
    exchange.name_ignored(ignored)
    return params


def check_tool(exchange: Exchange, name: str, http_status: int = 200) -> None:
    names = [entry.name for entry in exchange.runtime.models.agents(exchange.user)]
    if name not in names:
        listed = ", ".join(names) or "none"
        raise McpError(
            INVALID_PARAMS, f"There is no tool '{name[:256]}'. This server has: {listed}.", http_status
        )
    exchange.info.model = name


def first_turn(params: wire.CallToolParams) -> tuple[AgentCall, Turn]:
    input, name = requests.read_arguments(params.arguments)
    conversation_id = checked_conversation_id(name, "conversation") if name else new_id("conv")
    return AgentCall(params.name, conversation_id, [new_id("resp")]), requests.turn_of(params, input)


def refusal_as_result(error: GatewayError, version: str) -> wire.CallToolResult:
    """So the calling model hears of arguments that it can put right. Raises any other error."""
    if error.status != 400:
        raise error
    content: list[wire.Content] = [wire.TextContent(text=error.message)]
    return wire.CallToolResult(content=content, isError=True, **result_fields(version))


async def follow(
    exchange: Exchange, response_id: str
) -> AsyncGenerator[tuple[list[str], Record | None], None]:
    """A response's new messages of progress. The last of them come with the ended response."""
    listener, response = _ProgressListener(), StoredResponse(exchange.runtime, exchange.tenant, response_id)
    async with aclosing(response.hear(listener)) as news:
        async for ended in news:
            messages, listener.messages = listener.messages, []
            yield messages, ended


def open_forms(record: Record) -> dict[str, Form]:
    return forms_in(record.output) if record.status == "completed" else {}


async def abandon_pause(exchange: Exchange, forms: Sequence[Form]) -> None:
    """Nothing that waits for these answers can run afterwards."""
    if ids := list(filter(None, {pause_of(form.question_id) for form in forms})):
        await exchange.runtime.store.pauses.abandon(exchange.tenant, ids)


def not_answered(form: Form) -> str:
    return f"The agent stopped, since the user did not answer its question: {form.question.text}"


def cannot_be_asked(form: Form) -> str:
    return (
        f"The agent stopped to ask: {form.question.text} This client cannot be asked, since it has not"
        " declared the capability 'elicitation' for forms. Nothing that needs the answer has run."
    )


def call_meta(call: AgentCall) -> dict[str, Any]:
    return {"gateway/conversation": call.conversation_id, "gateway/response": call.response_ids[-1]}


async def result_of(
    exchange: Exchange, call: AgentCall, last: Record, version: str, failure: str | None = None
) -> wire.CallToolResult:
    """The output of all the call's responses, and why it stops short if it does."""
    output: list[Item] = []
    for id in call.response_ids[:-1]:
        if earlier := await exchange.runtime.store.responses.get(exchange.tenant, id):  # or it was deleted
            output += earlier.output
    output += last.output
    content = content_of(output, version, exchange.file_url, await _small_files(exchange, output))
    if failure := failure or failure_of(last.outcome):
        content.append(wire.TextContent(text=failure))
    return wire.CallToolResult(
        content=content, isError=failure is not None, **result_fields(version, call_meta(call))
    )


async def _small_files(exchange: Exchange, output: list[Item]) -> dict[str, bytes]:
    """The content of those that fit in the result, by id."""
    files, room, embedded = exchange.runtime.store.files, MAX_EMBEDDED_BYTES, {}
    for id in dict.fromkeys(citation.file_id for citation in citations_in(output) if citation.file_id):
        if (file := await files.find(exchange.tenant, id)) and file.size <= room:
            room -= file.size
            embedded[id] = b"".join([chunk async for chunk in files.content(file)])
    return embedded
