"""A2A's operations, whichever binding they came in."""

import re
from functools import partial

from gateway.core.errors import GatewayError
from gateway.http.a2a.sending import MessageSender
from gateway.http.a2a.task_reader import TaskReader, Updates
from gateway.http.conversation_turns import checked_conversation_id
from gateway.http.exchange import Exchange
from gateway.models import a2a as wire
from gateway.protocols.a2a.errors import TASK_NOT_CANCELABLE, UNSUPPORTED_OPERATION
from gateway.protocols.a2a.protojson import from_timestamp
from gateway.protocols.a2a.tasks import STATE_PREFIX
from gateway.protocols.wire import encode
from gateway.store.a2a import writes
from gateway.store.a2a.tasks import TaskFilter
from gateway.store.a2a.writes import StoredTask

DEFAULT_PAGE_SIZE = 50
PAGE_BYTES = 8 * 2**20  # a page ends with the task that passes this

_PAGE_TOKEN = re.compile(r"([0-9]{1,18})-(task_[0-9a-f]{32})")
_DEFAULT_CONFIGURATION = wire.SendMessageConfiguration()


class AgentOperations:
    """A method that streams returns its updates, so that it can refuse before the stream starts."""

    def __init__(self, exchange: Exchange, model: str) -> None:
        self._exchange = exchange
        self._model = model
        self._reader = TaskReader(exchange, model)

    async def send_message(self, request: wire.SendMessageRequest) -> wire.SendMessageResponse:
        configuration = request.configuration or _DEFAULT_CONFIGURATION
        task = await MessageSender(self._exchange, self._reader, self._model, request).send()
        if task.state == "working" and not configuration.returnImmediately:
            self._exchange.abort_on_disconnect()
            task = await self._reader.after_turn(task, await self._reader.response(task.response_id).ended())
        return wire.SendMessageResponse(task=await self._reader.snapshot(task, configuration.historyLength))

    async def stream_message(self, request: wire.SendMessageRequest) -> Updates:
        configuration = request.configuration or _DEFAULT_CONFIGURATION
        task = await MessageSender(self._exchange, self._reader, self._model, request).send()
        return self._reader.updates(task, configuration.historyLength, from_start=True)

    async def get_task(self, request: wire.GetTaskRequest) -> wire.Task:
        return await self._reader.snapshot(await self._reader.find(request.id), request.historyLength)

    async def subscribe(self, request: wire.TaskRequest) -> Updates:
        task = await self._reader.find(request.id)
        if task.state not in ("working", "input_required"):
            raise UNSUPPORTED_OPERATION.error(f"The task '{task.id}' is {task.state}. Read it with GetTask.")
        return self._reader.updates(task, None, from_start=False)

    async def cancel_task(self, request: wire.TaskRequest) -> wire.Task:
        """A task that is cancelled already is returned as it is, so that the request is safe to repeat."""
        exchange, reader = self._exchange, self._reader
        store, task = exchange.runtime.store, await reader.find(request.id)
        exchange.abort_on_disconnect()
        if task.state == "working":
            await reader.response(task.response_id).stop()
            task = await reader.find(task.id)
        if task.state == "input_required":  # also if the turn asked a question before it could be stopped
            await store.database.write(partial(writes.cancel_paused, tenant=exchange.tenant, task=task))
            task = await reader.find(task.id)
        if task.state in ("working", "input_required"):
            raise TASK_NOT_CANCELABLE.error(f"The task '{task.id}' has just been answered. Try again.")
        if task.state != "canceled":
            raise TASK_NOT_CANCELABLE.error(f"The task '{task.id}' is already {task.state}.")
        return await reader.snapshot(task, None)

    async def list_tasks(self, request: wire.ListTasksRequest) -> wire.ListTasksResponse:
        wanted, page_size = _filter(request), request.pageSize or DEFAULT_PAGE_SIZE
        found = await self._reader.stored.newest(wanted, page_size + 1, _position(request.pageToken))
        tasks, size, next_token = [], 0, ""
        for number, task in enumerate(found[:page_size], 1):
            if shown := await self._listed(task, request):
                tasks.append(shown)
                size += len(encode(shown))
            if number < len(found) and (number == page_size or size > PAGE_BYTES):
                next_token = f"{task.updated_at}-{task.id}"
                break
        total = await self._reader.stored.count(wanted)
        return wire.ListTasksResponse(
            tasks=tasks, nextPageToken=next_token, pageSize=page_size, totalSize=total
        )

    async def _listed(self, task: StoredTask, request: wire.ListTasksRequest) -> wire.Task | None:
        """None if it has been erased meanwhile."""
        try:
            if request.includeArtifacts:
                return await self._reader.snapshot(task, request.historyLength)
            return (await self._reader.view(task)).task(request.historyLength, with_artifacts=False)
        except GatewayError as error:
            if error.status == 404:
                return None
            raise


def _filter(request: wire.ListTasksRequest) -> TaskFilter:
    wanted = TaskFilter()
    if request.contextId:
        wanted.conversation_id = checked_conversation_id(request.contextId, "contextId")
    if request.status not in (None, "TASK_STATE_UNSPECIFIED"):
        wanted.state = str(request.status).removeprefix(STATE_PREFIX).lower()
    if request.statusTimestampAfter:
        wanted.updated_since = from_timestamp(request.statusTimestampAfter, "statusTimestampAfter")
    return wanted


def _position(token: str | None) -> tuple[int, str] | None:
    if not token:
        return None
    if match := _PAGE_TOKEN.fullmatch(token):
        return int(match[1]), match[2]
    raise GatewayError("'pageToken' must be the nextPageToken of an earlier list.", param="pageToken")
