"""A browser's chat. The stored conversation is the truth, and a request can only add to it."""

from collections.abc import Awaitable, Callable, Collection, Coroutine
from functools import partial
from itertools import dropwhile, pairwise, takewhile
from typing import Any, NamedTuple, TypeVar

from msgspec import json
from msgspec.structs import replace

from gateway.core.errors import CONVERSATION_LOCKED, GatewayError
from gateway.core.history import is_user_message
from gateway.core.ids import new_id
from gateway.core.items import Item, Message, Text, ToolResult
from gateway.core.outcome import RUNNING
from gateway.core.questions import pause_of, question_in
from gateway.http.conversation_turns import checked_conversation_id, start_turn
from gateway.http.exchange import Exchange
from gateway.protocols.browser import (
    BrowserRequest,
    SentMessage,
    denial_in,
    fits,
    open_calls,
    reads_the_same,
    waiting_calls,
)
from gateway.protocols.fitting import NO_RESULT
from gateway.runtime.stored import StoredResponse
from gateway.store import chats, conversations, deletions
from gateway.store.database import Operation, Transaction, storable

T = TypeVar("T")

REFUSED = "messages.refused"
DELETED = "messages.deleted"
FAILED = "This answer failed."
MAX_TRIES = 3


class RunningTurn(NamedTuple):
    id: str
    input: list[Item]


class Chat:
    """As it stood when it was read. One that does not exist is empty."""

    def __init__(self, exchange: Exchange, id: str, param: str) -> None:
        self.id = checked_conversation_id(id, param)
        self.model = exchange.runtime.models.find(exchange.path["model"], exchange.user)
        self.length: int | None = None
        self.last_turn: list[Item] = []  # the stored items from the last user message on
        self.running: list[RunningTurn] = []
        self._running_ids: list[str] = []  # also of the turns that no page can follow
        self._exchange = exchange
        self._store = exchange.runtime.store
        self._tenant = exchange.tenant

    async def read(self) -> "Chat":
        ids = self._running_ids = await self._store.conversations.running_responses(self._tenant, self.id)
        records = [await self._store.responses.get(self._tenant, id, with_input=True) for id in ids]
        await self._store.database.read(self._read_end)
        running = [r for r in records if r and r.status in RUNNING and r.replayable]
        self.running = [RunningTurn(record.id, record.input) for record in running]
        # A turn that ended between the two reads would be there twice.
        has_grown = running and running[0].conversation_position != self.length
        if has_grown and ids != await self._store.conversations.running_responses(self._tenant, self.id):
            return await self.read()
        return self

    async def handle(self, request: BrowserRequest, begin: Callable[[BrowserRequest], Awaitable[T]]) -> T:
        """`begin` is called again if another request got in first, since that may be a copy of this one."""
        tries = 0
        while True:
            try:
                return await begin(replace(request, ignored=list(request.ignored)))
            except GatewayError as error:
                tries += 1
                if error.status not in (400, 404) or tries == MAX_TRIES or not await self._has_changed():
                    raise

    @property
    def unstored_input(self) -> list[Item]:
        """Of the turns that are running."""
        return [item for record in self.running for item in record.input]

    @property
    def running_response(self) -> StoredResponse | None:
        return (
            StoredResponse(self._exchange.runtime, self._tenant, self.running[-1].id)
            if self.running
            else None
        )

    async def items(self) -> list[Item]:
        """All of them, with the input of a running turn."""
        if not self.length:
            return self.unstored_input
        stored = await self._store.histories.conversation(self._tenant, self.id, self.length)
        return stored.items + self.unstored_input

    async def state(self, key: str) -> Any:
        """What the agent keeps under this key of its state, or None."""
        stored = await self._store.states.of_conversation(self._tenant, self.id)
        return json.decode(stored.json).get("state", {}).get(key)

    async def start(self, request: BrowserRequest) -> StoredResponse | None:
        """A turn with what is new in the request, if anything is. It is then the running one."""
        if self.model.backend.abilities.kind != "agent":
            request.ignored += request.turn.metadata
        positions = await self._read(chats.positions, item_ids=[each.id for each in request.messages])
        stored = {id for id, position in positions.items() if position < (self.length or 0)}
        last = request.messages[-1] if request.messages else None
        if last and last.id in stored and is_user_message(last.message):
            if started := await self._start_again(request, last.message):
                return started
            await self.read()  # a copy of this request may just have made the same edit
            return await self._start_with(request, [])
        messages = await self._with_failures(await self._new_messages(request, stored), request)
        try:
            return await self._start_with(request, messages)
        except GatewayError as error:
            # The page keeps a message that was refused before it had a turn. It must not spoil the next.
            if not (chats.is_refusal(error) and len(messages) > 1 and is_user_message(messages[-2])):
                raise
        request.ignored.append(REFUSED)
        answered = list(dropwhile(is_user_message, reversed(messages)))[::-1]
        return await self._start_with(request, [*answered, messages[-1]])

    async def open_calls(self) -> list[Item]:
        """Without the questions of a pause that has expired, or was abandoned."""
        calls = open_calls(self.last_turn)
        asked = question_in(calls[-1]) if calls else None
        if asked and not await self._store.pauses.get(self._tenant, pause_of(asked[0]) or ""):
            return []
        return calls

    async def abandon_questions(self, ids: list[str]) -> None:
        await self._store.pauses.abandon(self._tenant, [pause_of(id) or "" for id in ids])

    async def cancel(self) -> None:
        """The browser goes on showing a stopped turn, so later turns must see it too."""
        if self.length is None and not self.running:
            raise conversations.missing(self.id)
        for running in reversed(self.running):
            record = await StoredResponse(self._exchange.runtime, self._tenant, running.id).stop()
            # An answer to a question is left out, since that question is open again.
            if record.status == "cancelled" and any(map(is_user_message, running.input)):
                stopped = replace(record, input=running.input)
                await self._store.database.write(partial(chats.keep_stopped_turn, record=stopped))

    async def _has_changed(self) -> bool:
        """Reads it anew."""
        before = (self.length or 0, self._running_ids)
        await self.read()
        return (self.length or 0, self._running_ids) != before

    async def _read_end(self, tx: Transaction) -> None:
        self.length = await chats.length(tx, self._tenant, self.id)
        self.last_turn = await chats.from_last_user_message(tx, self._tenant, self.id, self.length or 0)

    async def _read(self, query: Callable[..., Coroutine[Any, Any, T]], **arguments: Any) -> T:
        return await self._store.database.read(partial(query, tenant=self._tenant, id=self.id, **arguments))

    async def _new_messages(self, request: BrowserRequest, stored: Collection[str]) -> list[Message]:
        """Those after the last one that the server has, up to the user's last."""
        known = {*stored, *(item.id for item in self.unstored_input)}
        unknown = list(takewhile(lambda each: each.id not in known, reversed(request.messages)))
        new: list[SentMessage] = []
        for each in await self._not_deleted(unknown, request):
            # While a turn runs, an unknown answer is what that turn has said so far.
            if is_user_message(each.message) or (new and not self.running):
                new.append(each)
        if any(each.has_tool_calls for each in new):
            request.ignored.append("messages.tool_calls")
        return [_with_storable_id(each.message) for each in reversed(new) if each.message]

    async def _not_deleted(self, unknown: list[SentMessage], request: BrowserRequest) -> list[SentMessage]:
        """Both lists are newest first. A user's message that ends the request is always meant to be sent."""
        start = int(bool(unknown) and is_user_message(unknown[0].message))
        if not (earlier := unknown[start:]):
            return unknown
        deleted = await self._read(deletions.among, item_ids=[each.id for each in earlier])
        if deletions.WHOLE in deleted and len(unknown) == len(request.messages):
            kept = []  # the page has nothing of the chat that has this id now
        else:
            kept = list(takewhile(lambda each: each.id not in deleted, earlier))
        if len(kept) < len(earlier):
            request.ignored.append(DELETED)
        return unknown[:start] + kept

    async def _with_failures(self, messages: list[Message], request: BrowserRequest) -> list[Message]:
        """An earlier message that was refused would be refused again. One that failed must not run twice."""
        if len(messages) < 2:
            return messages
        ids = [message.id for message in messages[:-1]]
        failed = await self._read(chats.failed_messages, position=self.length or 0, item_ids=ids)
        kept = []
        for message, following in pairwise(messages):
            if chats.is_refusal(failed.get(message.id or "")):
                request.ignored.append(REFUSED)
                continue
            kept.append(message)
            if message.id in failed and message.role == following.role == "user":
                kept.append(Message("assistant", [Text(FAILED)]))
        return [*kept, messages[-1]]

    async def _start_again(self, request: BrowserRequest, message: Message) -> StoredResponse | None:
        """If the stored message was edited, or is to get another answer."""
        id = message.id or ""
        stored = await self._store.conversations.item(self._tenant, self.id, id)
        if not is_user_message(stored):
            raise GatewayError(f"The id '{id}' is not that of a user message in this chat.", param="messages")
        if not request.regenerates and reads_the_same(stored, message):
            return None
        if self.running:
            if any(item.id == id for item in self.unstored_input):  # this request has been sent before
                return None
            raise GatewayError("A turn is running in this chat. Cancel it first.", code=CONVERSATION_LOCKED)
        return await self._start_turn(request, [message], await self._read(chats.plan_edit, item_id=id))

    async def _start_with(self, request: BrowserRequest, messages: list[Message]) -> StoredResponse | None:
        waiting = waiting_calls(self.last_turn + self.unstored_input)
        replies = {id: reply for id, reply in request.replies.items() if fits(reply, waiting.get(id))}
        if messages:  # a new message passes over the open questions and calls
            answers = [reply for id, reply in replies.items() if pause_of(id) and denial_in(reply) is None]
            if answers and request.insists_on_answers:
                message = "The request answers a question and has a new message. Send the message afterwards."
                raise GatewayError(message, code="invalid_answer", param="messages")
            request.ignored += ["messages.answers"] if answers else []
            replies = {
                id: replies.get(id) or ToolResult(id, [Text(NO_RESULT)], is_error=True)
                for id in waiting
                if not pause_of(id)
            }
        return (
            await self._start_turn(request, [*replies.values(), *messages]) if messages or replies else None
        )

    async def _start_turn(
        self, request: BrowserRequest, items: list[Item], edit: Operation[None] | None = None
    ) -> StoredResponse:
        response_id = new_id("resp")
        unchanged = partial(
            chats.check_unchanged,
            tenant=self._tenant,
            id=self.id,
            old_length=self.length or 0,
            turns=[*self._running_ids, response_id],
        )
        response = await start_turn(
            self._exchange,
            turn := replace(request.turn, input=items),
            self.id,
            response_id=response_id,
            ignored=request.ignored,
            first_writes=[unchanged, edit] if edit else [unchanged],
            rewrites_history=edit is not None,
        )
        self.running.append(RunningTurn(response.id, turn.input))
        return response


def _with_storable_id(message: Message) -> Message:
    """Without its id, the message would count as new in every later request."""
    if not (message.id and storable(message.id)):
        raise GatewayError("A message's id has 1 to 256 printable characters.", param="messages")
    return message


async def cancel(exchange: Exchange) -> None:
    chat = await Chat(exchange, exchange.path["chat"], "chat").read()
    await chat.cancel()
    await exchange.send_empty(204)
