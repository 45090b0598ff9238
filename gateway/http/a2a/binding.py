"""What JSON-RPC and REST share: the version, the agent, the operations by name, and sending a result."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from gateway.core.errors import GatewayError
from gateway.http.a2a.operations import AgentOperations
from gateway.http.a2a.task_reader import Updates
from gateway.http.exchange import Exchange
from gateway.http.sse import relay
from gateway.models import a2a as wire
from gateway.protocols.a2a import errors
from gateway.protocols.a2a.card import VERSION
from gateway.protocols.a2a.protojson import read_params
from gateway.protocols.wire import data_frame, encode
from gateway.runtime.registry import ModelEntry

VERSION_HEADER = "a2a-version"

_OUR_VERSION = re.compile(re.escape(VERSION) + r"(\.[0-9]+)?")  # a patch number does not count

# Each one's request, and what answers it with a result or with a stream's updates.
_OPERATIONS: dict[str, tuple[type[Any], Callable[[AgentOperations, Any], Awaitable[Any]]]] = {
    "SendMessage": (wire.SendMessageRequest, AgentOperations.send_message),
    "SendStreamingMessage": (wire.SendMessageRequest, AgentOperations.stream_message),
    "GetTask": (wire.GetTaskRequest, AgentOperations.get_task),
    "ListTasks": (wire.ListTasksRequest, AgentOperations.list_tasks),
    "CancelTask": (wire.TaskRequest, AgentOperations.cancel_task),
    "SubscribeToTask": (wire.TaskRequest, AgentOperations.subscribe),
}
_PUSH_OPERATIONS = (
    "CreateTaskPushNotificationConfig",
    "GetTaskPushNotificationConfig",
    "ListTaskPushNotificationConfigs",
    "DeleteTaskPushNotificationConfig",
)


def find_agent(exchange: Exchange) -> ModelEntry:
    agents = {entry.name: entry for entry in exchange.runtime.models.agents(exchange.user)}
    name = exchange.path["model"]
    if agent := agents.get(name) or agents.get(name.removesuffix("/")):
        exchange.info.model = agent.name
        return agent
    message = (
        f"The agent '{name[:256]}' does not exist. This server has: {', '.join(sorted(agents)) or 'none'}."
    )
    raise GatewayError(message, status=404, code="agent_not_found")


def query_params(exchange: Exchange) -> dict[str, str]:
    """All but the version, which may be sent there in place of its header."""
    return {name: value for name, value in exchange.query.items() if name.lower() != VERSION_HEADER}


async def perform(
    exchange: Exchange, operation: str, params: dict[str, Any], wrap: Callable[[Any], Any], media_type: str
) -> None:
    """`wrap` puts a result into the binding's envelope."""
    _check_version(exchange)
    agent = find_agent(exchange)
    if operation not in _OPERATIONS:
        raise _refusal(operation)
    request_type, handler = _OPERATIONS[operation]
    request, unknown = await exchange.translate(read_params, params, request_type)
    exchange.name_ignored(unknown)
    if "a2a-extensions" in exchange.headers:
        exchange.name_ignored(["A2A-Extensions"])
    result = await handler(AgentOperations(exchange, agent.name), request)
    if isinstance(result, AsyncGenerator):
        await relay(exchange, _frames(exchange, result, wrap))
    else:
        await exchange.send(encode(wrap(result)), content_type=(b"content-type", media_type.encode()))


def _check_version(exchange: Exchange) -> None:
    in_query = (value for name, value in exchange.query.items() if name.lower() == VERSION_HEADER)
    version = (exchange.headers.get(VERSION_HEADER) or next(in_query, "")).strip()
    if not _OUR_VERSION.fullmatch(version):
        asked = f"is for version {version[:32]}" if version else "names no version, which means 0.3"
        message = f"This request {asked}. This agent speaks A2A {VERSION}: send 'A2A-Version: {VERSION}'."
        raise errors.VERSION_NOT_SUPPORTED.error(message)


def _refusal(operation: str) -> GatewayError:
    if operation in _PUSH_OPERATIONS:
        return errors.push_not_supported()
    if operation == "GetExtendedAgentCard":
        return errors.UNSUPPORTED_OPERATION.error("This agent has no extended card.")
    return errors.METHOD_NOT_FOUND.error(
        f"There is no method '{operation[:64]}'. This agent has: {', '.join(_OPERATIONS)}."
    )


async def _frames(
    exchange: Exchange, updates: Updates, wrap: Callable[[Any], Any]
) -> AsyncGenerator[bytes, None]:
    """A stream that cannot go on ends with an error, so that its client does not take the task for ended."""
    try:
        async with aclosing(updates):
            async for ready in updates:
                if ready:
                    yield b"".join([data_frame(wrap(update)) for update in ready])
    except GatewayError as error:
        yield b"event: error\n" + data_frame(exchange.envelope(error)[1])
