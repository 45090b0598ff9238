"""A message starts a task, answers a task's questions, or repeats one that did."""

from functools import partial
from hashlib import sha256

import msgspec

from gateway.core.errors import CONVERSATION_LOCKED, GatewayError
from gateway.core.ids import new_id
from gateway.core.turn import Turn
from gateway.http.a2a.task_reader import TaskReader
from gateway.http.conversation_turns import checked_conversation_id, start_turn
from gateway.http.exchange import Exchange
from gateway.models import a2a as wire
from gateway.protocols.a2a.errors import UNSUPPORTED_OPERATION
from gateway.protocols.a2a.messages import check_request, first_turn
from gateway.protocols.a2a.questions import answering_turn
from gateway.store.a2a import writes
from gateway.store.a2a.writes import StoredTask
from gateway.store.database import Operation, to_json


class MessageSender:
    def __init__(
        self, exchange: Exchange, reader: TaskReader, model: str, request: wire.SendMessageRequest
    ) -> None:
        self._exchange = exchange
        self._reader = reader
        self._model = model
        self._request = request
        self._fingerprint = ""

    async def send(self) -> StoredTask:
        """Once this returns, the message is committed."""
        await self._exchange.translate(check_request, self._request)
        self._fingerprint = await self._exchange.translate(_fingerprint, self._model, self._request)
        if task := await self._repeated():
            return task
        try:
            id = self._request.message.taskId
            return await (self._answer(await self._reader.find(id)) if id else self._start())
        except GatewayError as error:
            # Of two copies that come at once, the second is refused in one of several ways.
            if error.status == 400 and (task := await self._repeated()):
                return task
            raise

    async def _repeated(self) -> StoredTask | None:
        if task := await self._reader.stored.with_turn(self._fingerprint):
            self._exchange.answer_headers.append((b"idempotent-replayed", b"true"))
        return task

    async def _start(self) -> StoredTask:
        exchange, message, response_id = self._exchange, self._request.message, new_id("resp")
        context_id = checked_conversation_id(message.contextId or new_id("conv"), "message.contextId")
        task = StoredTask(new_id("task"), context_id, response_id, response_id, 1, "working", writes.now())
        message.taskId, message.contextId = task.id, context_id
        turn, ignored = await exchange.translate(
            first_turn, self._request, self._model, self._reader.base_url
        )
        create = partial(
            writes.create, tenant=exchange.tenant, model=self._model, task=task, turn=self._turn(task)
        )
        await self._start_turn(task, turn, ignored, create)
        return task

    async def _answer(self, paused: StoredTask) -> StoredTask:
        exchange, message = self._exchange, self._request.message
        if message.contextId and message.contextId != paused.conversation_id:
            cause = f"The task '{paused.id}' belongs to the context '{paused.conversation_id}'."
            raise GatewayError(cause, param="message.contextId")
        if paused.state != "input_required":
            raise UNSUPPORTED_OPERATION.error(
                f"The task '{paused.id}' is {paused.state}, and takes a message only when it asks for input."
                " To start another in its context, send its contextId and no taskId."
            )
        message.contextId = paused.conversation_id
        questions = (await self._reader.view(paused)).open_questions()
        latest_ids = await self._reader.latest_question_ids(questions)
        turn, ignored = await exchange.translate(
            answering_turn, self._request, self._model, questions, latest_ids
        )
        task = msgspec.structs.replace(
            paused,
            response_id=new_id("resp"),
            turns=paused.turns + 1,
            state="working",
            updated_at=writes.now(),
        )
        resume = partial(writes.resume, tenant=exchange.tenant, task=task, turn=self._turn(task))
        await self._start_turn(task, turn, ignored, resume)
        return task

    def _turn(self, task: StoredTask) -> writes.TaskTurn:
        return writes.TaskTurn(task.response_id, self._fingerprint, to_json(self._request.message))

    async def _start_turn(
        self, task: StoredTask, turn: Turn, ignored: list[str], write: Operation[None]
    ) -> None:
        try:
            await start_turn(
                self._exchange,
                turn,
                task.conversation_id,
                response_id=task.response_id,
                ignored=ignored,
                first_writes=[write],
            )
        except GatewayError as error:
            raise _in_a2a_terms(error) from None


def _fingerprint(model: str, request: wire.SendMessageRequest) -> str:
    """Of all the message, so that a client which reuses its ids for other messages loses none of them."""
    content = msgspec.json.encode([model, request.message, request.metadata], order="sorted")
    return sha256(content).hexdigest()


def _in_a2a_terms(error: GatewayError) -> GatewayError:
    if error.code == CONVERSATION_LOCKED:
        return UNSUPPORTED_OPERATION.error(
            "Another task is running in this context. Wait for it, cancel it, or use another contextId."
        )
    if error.status in (400, 404):  # the second for a file that a part names
        return GatewayError(error.message, param="message.parts" if error.param else None)
    return error
