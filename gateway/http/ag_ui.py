"""AG-UI's route. A request with nothing new is told how its thread stands, and joins a running turn."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from gateway.core.errors import GatewayError
from gateway.core.items import Item, Reasoning
from gateway.core.questions import pause_of, question_in
from gateway.http.chats import Chat
from gateway.http.exchange import Exchange
from gateway.http.sse import relay
from gateway.models import ag_ui as wire
from gateway.protocols.ag_ui.events import EventWriter, Retraction, outcome_of, token_usage
from gateway.protocols.ag_ui.messages import snapshot
from gateway.protocols.ag_ui.request import read, read_resume
from gateway.protocols.browser import BrowserRequest
from gateway.protocols.wire import data_frame
from gateway.runtime.stored import StoredResponse
from gateway.store.records import Record

REFUSED_ANSWERS = ("invalid_answer", "invalid_approval")  # AG-UI tells of these in the stream
STATE_KEY = "ag_ui"  # the only one of `ctx.conversation.state` that a page is sent


async def run(exchange: Exchange) -> None:
    body, extra = await exchange.parse(wire.RunAgentInput)
    request = await exchange.translate(read, body, extra, exchange.path["model"], exchange.base_url)
    chat = await Chat(exchange, body.threadId, "threadId").read()
    had_state = bool(body.state) and await chat.state(STATE_KEY) is not None
    stream = _Stream(chat, body, exchange.base_url, had_state)
    try:
        frames = await chat.handle(request, partial(_begin, chat, body.resume or [], stream))
    except GatewayError as error:
        if error.code not in REFUSED_ANSWERS:
            raise
        frames = stream.of_refusal(error)
    await relay(exchange, frames)


async def _begin(
    chat: Chat, resume: list[wire.ResumeEntry], stream: "_Stream", request: BrowserRequest
) -> AsyncGenerator[bytes, None]:
    answers = read_resume(resume, chat.last_turn + chat.unstored_input)
    request.replies = {id: reply for id, reply in request.replies.items() if not pause_of(id)}
    # A new message passes over the open questions, and a dismissed one ends the turn that asked it.
    is_dismissed = None in answers.values()
    if not is_dismissed:
        request.replies |= {id: answer for id, answer in answers.items() if answer}
    if started := await chat.start(request):
        return stream.of_new_turn(started)
    if is_dismissed:
        await chat.abandon_questions(list(answers))
        return stream.of_dismissal()
    return stream.of_thread(await chat.items())


class _Stream:
    def __init__(self, chat: Chat, body: wire.RunAgentInput, base_url: str, had_state: bool) -> None:
        self._chat = chat
        self._had_state = had_state
        self._thread_id, self._run_id = body.threadId, body.runId
        self._base_url = base_url
        self._started = data_frame(wire.RunStarted(threadId=body.threadId, runId=body.runId))
        self._writer = EventWriter(base_url)
        for item in chat.last_turn:
            if question_in(item):  # the run of an approved call is shown under its request
                self._writer.replay(item)
        self._writer.take()

    async def of_refusal(self, error: GatewayError) -> AsyncGenerator[bytes, None]:
        yield self._started + _error_frame(error)

    async def of_dismissal(self) -> AsyncGenerator[bytes, None]:
        yield self._started + self._finished(wire.Cancelled())

    def of_new_turn(self, response: StoredResponse) -> AsyncGenerator[bytes, None]:
        self._writer.note_replies(self._chat.running[-1].input)
        return self._follow(response, self._started)

    async def of_thread(self, items: list[Item]) -> AsyncGenerator[bytes, None]:
        frames = self._started + self._snapshot(items) + await self._state()
        if response := self._chat.running_response:
            async with aclosing(self._follow(response, frames)) as rest:
                async for frames in rest:
                    yield frames
        else:
            yield frames + self._finished(outcome_of(await self._chat.open_calls()))

    async def _follow(self, response: StoredResponse, frames: bytes) -> AsyncGenerator[bytes, None]:
        async with aclosing(response.hear(self._writer)) as batches:
            async for ended in batches:
                if ended:
                    self._writer.end_progress()
                frames += b"".join([await self._frame(event) for event in self._writer.take()])
                if ended:
                    frames += await self._last_frames(ended)
                if frames:
                    yield frames
                frames = b""

    async def _frame(self, event: wire.Event | Retraction) -> bytes:
        if not isinstance(event, Retraction):
            return data_frame(event)
        # A client keeps its reasoning messages if a snapshot has none, so those are emptied instead.
        emptied = [
            wire.ReasoningMessage(id=i.id or "", content="") for i in event.abandoned if type(i) is Reasoning
        ]
        messages = snapshot(await self._chat.items() + event.kept, self._base_url)
        return data_frame(wire.MessagesSnapshot(messages=[*messages, *emptied]))

    async def _last_frames(self, record: Record) -> bytes:
        outcome = record.outcome
        if outcome.error:
            return await self._state() + _error_frame(outcome.error)
        how = wire.Cancelled() if outcome.status == "cancelled" else outcome_of(record.output)
        return await self._state() + self._finished(how, [token_usage(outcome.usage)])

    def _snapshot(self, items: list[Item]) -> bytes:
        return data_frame(wire.MessagesSnapshot(messages=snapshot(items, self._base_url))) if items else b""

    async def _state(self) -> bytes:
        """An agent that shows no state leaves the page's own alone."""
        if (state := await self._chat.state(STATE_KEY)) is None and not self._had_state:
            return b""
        return data_frame(wire.StateSnapshot(snapshot={} if state is None else state))

    def _finished(self, outcome: wire.Outcome, usage: list[wire.TokenUsage] | None = None) -> bytes:
        return data_frame(
            wire.RunFinished(threadId=self._thread_id, runId=self._run_id, outcome=outcome, usage=usage)
        )


def _error_frame(error: GatewayError) -> bytes:
    return data_frame(wire.RunError(message=error.message, code=error.code))
