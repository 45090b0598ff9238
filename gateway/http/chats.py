"""A browser's chat. The stored conversation is the truth, and a request can only add to it."""

from functools import partial

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.history import is_user_message
from gateway.core.items import Item, Message
from gateway.core.outcome import RUNNING
from gateway.core.questions import pause_of, question_in
from gateway.http.conversation_turns import checked_conversation_id, start_turn
from gateway.http.exchange import Exchange
from gateway.protocols.browser import BrowserRequest, SentMessage, denial_in, fits, open_calls, waiting_calls
from gateway.runtime.stored import StoredResponse
from gateway.store import chats, conversations
from gateway.store.database import Transaction, storable
from gateway.store.records import Record


class Chat:
    """As it stood when it was read. One that does not exist is empty."""

    def __init__(self, exchange: Exchange, id: str, param: str) -> None:
        self.id = checked_conversation_id(id, param)
        self.model = exchange.runtime.models.find(exchange.path["model"], exchange.user)
        self.length: int | None = None
        self.last_turn: list[Item] = []  # the stored items from the last user message on
        self.running: list[Record] = []  # with their input
        self._exchange = exchange
        self._store = exchange.runtime.store
        self._tenant = exchange.tenant

    async def read(self) -> "Chat":
        ids = await self._store.conversations.running_responses(self._tenant, self.id)
        records = [await self._store.responses.get(self._tenant, id, with_input=True) for id in ids]
        await self._store.database.read(self._read_end)
        self.running = [r for r in records if r and r.status in RUNNING and r.replayable]
        # A turn that ended between the two reads would be there twice.
        has_grown = self.running and self.running[0].conversation_position != self.length
        if has_grown and ids != await self._store.conversations.running_responses(self._tenant, self.id):
            return await self.read()
        return self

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

    async def state(self) -> bytes:
        return (await self._store.states.of_conversation(self._tenant, self.id)).json

    async def start(self, request: BrowserRequest) -> StoredResponse | None:
        """A turn with what is new in the request, if anything is. It is then the running one."""
        messages = await self._new_messages(request)
        waiting = waiting_calls(self.last_turn + self.unstored_input)
        replies = {id: reply for id, reply in request.replies.items() if fits(reply, waiting.get(id))}
        if messages:  # a new message passes over the open questions
            answers = [reply for id, reply in replies.items() if pause_of(id) and denial_in(reply) is None]
            if answers and request.insists_on_answers:
                message = "The request answers a question and has a new message. Send the message afterwards."
                raise GatewayError(message, code="invalid_answer", param="messages")
            request.ignored += ["messages.answers"] if answers else []
            replies = {id: reply for id, reply in replies.items() if not pause_of(id)}
        if not (messages or replies):
            return None
        turn = replace(request.turn, input=[*replies.values(), *messages])
        if self.model.backend.abilities.kind != "agent":
            request.ignored += turn.metadata
        unchanged = partial(chats.check_length, tenant=self._tenant, id=self.id, expected=self.length or 0)
        response = await start_turn(
            self._exchange, turn, self.id, ignored=request.ignored, first_writes=[unchanged]
        )
        self.running.append(
            Record(
                tenant=self._tenant,
                id=response.id,
                status="in_progress",
                created_at=0,
                response_template={},
                input=turn.input,
            )
        )
        return response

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
        if self.length is None:
            raise conversations.missing(self.id)
        for running in reversed(self.running):
            await self._store.runs.request_stop(self._tenant, running.id, "cancelled")
            record = await StoredResponse(self._exchange.runtime, self._tenant, running.id).ended()
            # An answer to a question is left out, since that question is open again.
            if record.status == "cancelled" and any(map(is_user_message, running.input)):
                stopped = replace(record, input=running.input)
                await self._store.database.write(partial(chats.keep_stopped_turn, record=stopped))

    async def _read_end(self, tx: Transaction) -> None:
        self.length = await chats.length(tx, self._tenant, self.id)
        self.last_turn = await chats.from_last_user_message(tx, self._tenant, self.id, self.length or 0)

    async def _new_messages(self, request: BrowserRequest) -> list[Message]:
        """Those after the last one that the server has, up to the user's last."""
        sent, known = request.messages, {item.id for item in self.unstored_input}
        stored: dict[str, int] = {}
        if self.length:
            find = partial(chats.positions, tenant=self._tenant, id=self.id, item_ids=[m.id for m in sent])
            stored = await self._store.database.read(find)
        if sent and is_user_message(last := sent[-1].message) and sent[-1].id in stored:
            return await self._asked_again(last, request.regenerates)
        new: list[SentMessage] = []
        for each in reversed(sent):
            if each.id in stored or each.id in known:
                break
            # While a turn runs, an unknown answer is what that turn has said so far.
            if is_user_message(each.message) or (new and not self.running):
                new.append(each)
        if any(each.has_tool_calls for each in new):
            request.ignored.append("messages.tool_calls")
        return [_with_storable_id(each.message) for each in reversed(new) if each.message]

    async def _asked_again(self, message: Message, regenerates: bool) -> list[Message]:
        """A message that was edited, or is to get another answer, replaces all from its place on."""
        id = message.id or ""
        stored = await self._store.conversations.item(self._tenant, self.id, id)
        if not is_user_message(stored):
            raise GatewayError(f"The id '{id}' is not that of a user message in this chat.", param="messages")
        if not regenerates and stored.text == message.text:
            return []
        is_gone = await self._store.database.erase(
            partial(chats.rewind, tenant=self._tenant, id=self.id, item_id=id)
        )
        await self.read()
        return [message if is_gone else replace(message, id=None)]


def _with_storable_id(message: Message) -> Message:
    """Without its id, the message would count as new in every later request."""
    if not (message.id and storable(message.id)):
        raise GatewayError("A message's id has 1 to 256 printable characters.", param="messages")
    return message


async def cancel(exchange: Exchange) -> None:
    chat = await Chat(exchange, exchange.path["chat"], "chat").read()
    await chat.cancel()
    await send_no_content(exchange)


async def send_no_content(exchange: Exchange) -> None:
    await exchange.start(204, ())
    await exchange.write(b"", last=True)
