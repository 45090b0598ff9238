"""Tool calls in the revisions that have sessions.

A pause is a request inside the call's stream. Its answer is a POST of its own, which starts the next turn on
whichever replica it reaches. A broken stream cancels nothing: the client resumes it, or sends a cancellation.
"""

import re
from contextlib import aclosing, suppress
from functools import partial

from msgspec import Struct, structs

from gateway.core.errors import GatewayError, shutting_down
from gateway.core.ids import new_id
from gateway.http.conversation_turns import start_turn
from gateway.http.exchange import Exchange
from gateway.http.mcp import calls
from gateway.http.mcp.sessions import Session
from gateway.http.sse import EventStream
from gateway.models import mcp as wire
from gateway.protocols.mcp import requests
from gateway.protocols.mcp.errors import mcp_error
from gateway.protocols.mcp.forms import Form
from gateway.protocols.mcp.results import progress_frame
from gateway.protocols.wire import data_frame
from gateway.store.database import StoreUnavailable
from gateway.store.mcp.calls import (
    SessionCall,
    SessionCalls,
    add_response,
    call_topic,
    insert_call,
    not_waiting,
)
from gateway.store.records import Record

RECONNECT_MS = 2000

_EVENT_ID = re.compile(r"(\w+)/(\d{1,9})/(\d{1,9})/(\d{1,9})/(running|asked|ended)", re.ASCII)
_FIRST_VERSION_WITH_EMPTY_EVENTS = "2025-11-25"


class _Position(Struct):
    """How much of a call its client has heard. It is each event's id."""

    call_id: str
    response: int = 0  # the index among the call's responses
    response_progress: int = 0  # messages of that response
    progress: int = 0  # messages of all
    stage: str = "running"

    def frame(self, data: bytes) -> bytes:
        return b"id: %b\n%b" % ("/".join(map(str, structs.astuple(self))).encode(), data)


async def call_tool(exchange: Exchange, session: Session, id: str | int, message: wire.ClientMessage) -> None:
    params = await calls.read_params(exchange, message.params, wire.CallToolParams)
    calls.check_tool(exchange, params.name)
    token = requests.progress_token(params)
    if not requests.accepts_stream(exchange.headers):
        raise GatewayError("The header Accept must allow text/event-stream.", status=406)
    exchange.name_ignored(name for name in ("inputResponses", "requestState") if getattr(params, name))
    try:
        first, turn = calls.first_turn(params)
        call = SessionCall(first.tool, first.conversation_id, first.response_ids, session.id, id, token)
        insert = partial(insert_call, tenant=exchange.tenant, call=call)
        await start_turn(exchange, turn, call.conversation_id, response_id=call.id, first_writes=[insert])
    except GatewayError as error:
        return await exchange.json(wire.Reply(id=id, result=calls.refusal_as_result(error, session.version)))
    await _CallStream(exchange, session, call, _Position(call.id)).send()


async def resume(exchange: Exchange, session: Session, event_id: str) -> None:
    match = _EVENT_ID.fullmatch(event_id)
    call = match and await _stored_calls(exchange, session).get(match[1])
    if not (match and call and int(match[2]) < len(call.response_ids)):
        raise GatewayError("Last-Event-ID names no event of this session.")
    calls.check_tool(exchange, call.tool, http_status=400)
    position = _Position(call.id, int(match[2]), int(match[3]), int(match[4]), match[5])
    if call.is_cancelled or position.stage == "ended":
        return await exchange.send_empty(204)  # which tells a client of SSE not to come back
    await _CallStream(exchange, session, call, position).send()


async def take_answer(exchange: Exchange, session: Session, message: wire.ClientMessage) -> None:
    """Once this returns, the turn that goes on is committed."""
    stored = _stored_calls(exchange, session)
    call_id, _, question_id = str(message.id).partition("/")
    call = await stored.get(call_id)
    if not (call and call.is_waiting_at(call.response_ids[-1])):
        raise not_waiting()
    last = await exchange.runtime.store.responses.get(exchange.tenant, call.response_ids[-1])
    form = last and _first_form(last)
    if not (form and form.question_id == question_id):
        raise not_waiting()
    try:
        failure = await _go_on(exchange, call, form, message)
    except GatewayError as error:
        # Clients do not send an answer again, so the call must not go on waiting for one.
        await stored.fail(call, error.message)
        raise
    if failure:
        if not await stored.fail(call, failure):
            raise not_waiting()
        await calls.abandon_pause(exchange, [form])


async def cancel(exchange: Exchange, session: Session, params: wire.CancelledParams) -> None:
    """Without a session, a request's id could be another client's."""
    exchange.name_ignored(["reason"] if params.reason else [])
    if not session.id or params.requestId is None:
        return exchange.name_ignored(["notifications/cancelled"])
    if call := await _stored_calls(exchange, session).cancel(params.requestId):
        await exchange.runtime.store.runs.request_stop(exchange.tenant, call.response_ids[-1], "cancelled")
        if last := await exchange.runtime.store.responses.get(exchange.tenant, call.response_ids[-1]):
            await calls.abandon_pause(exchange, list(calls.open_forms(last).values()))


async def _go_on(
    exchange: Exchange, call: SessionCall, form: Form, message: wire.ClientMessage
) -> str | None:
    """Start the next turn, or say why there is none."""
    if message.error is not None:
        why = str(message.error.get("message"))[:1000]
        return f"The agent stopped, since the client failed ({why}) to ask: {form.question.text}"
    result = await calls.read_params(exchange, message.result, wire.ElicitResult, http_status=400)
    exchange.name_ignored(form.ignored_fields(result))
    if (answer := form.answer(result)) is None:
        return calls.not_answered(form)
    id, turn = new_id("resp"), requests.turn_of(wire.CallToolParams(name=call.tool), [answer])
    link = partial(add_response, tenant=exchange.tenant, seen=call, response_id=id)
    await start_turn(exchange, turn, call.conversation_id, response_id=id, first_writes=[link])
    return None


class _CallStream:
    """Follows a call through its responses, whichever replicas run them."""

    def __init__(self, exchange: Exchange, session: Session, call: SessionCall, position: _Position) -> None:
        self._exchange = exchange
        self._session = session
        self._call = call
        self._position = position
        self._stream = EventStream(exchange)

    async def send(self) -> None:
        self._exchange.abort_on_disconnect()
        with self._stream:
            # An event with no data gives the client an id to resume from, before anything has happened.
            has_id = self._session.version >= _FIRST_VERSION_WITH_EMPTY_EVENTS
            await self._stream.write(
                self._position.frame(b"retry: %d\ndata:\n\n" % RECONNECT_MS) if has_id else b""
            )
            try:
                result = await self._result()
                last = (
                    self._last_frame(wire.Reply(id=self._call.request_id, result=result)) if result else b""
                )
            except GatewayError as error:
                can_resume = error.status == 503 and (has_id or self._position != _Position(self._call.id))
                last = b"" if can_resume else self._last_frame(mcp_error(error, self._call.request_id)[1])
            await self._stream.write(last, last=True)

    def _last_frame(self, reply: object) -> bytes:
        self._position.stage = "ended"
        return self._position.frame(data_frame(reply))

    async def _result(self) -> wire.CallToolResult | None:
        """None for a call that was cancelled, which gets no reply."""
        exchange, position, failure = self._exchange, self._position, None
        while True:
            record = await self._follow(self._call.response_ids[position.response])
            await self._read_call()
            if not (form := _first_form(record)):
                break
            if not self._session.can_fill_forms:
                failure = calls.cannot_be_asked(form)
                break
            await self._ask(form, record)
            if self._call.response_ids[-1] == record.id and self._call.failure:
                failure = self._call.failure
                break
            if self._call.is_cancelled:
                break
            position.response += 1
            position.response_progress, position.stage = 0, "running"
        if self._call.is_cancelled:
            return None
        return await calls.result_of(exchange, self._call, record, self._session.version, failure)

    async def _follow(self, response_id: str) -> Record:
        position, token, heard = self._position, self._call.progress_token, 0
        async with aclosing(calls.follow(self._exchange, response_id)) as news:
            while True:
                messages, ended = await anext(news)
                frames = []
                for message in messages:
                    heard += 1
                    if token is not None and heard > position.response_progress:
                        position.response_progress, position.progress = heard, position.progress + 1
                        frames.append(position.frame(progress_frame(token, position.progress, message)))
                if frames:
                    await self._stream.write(b"".join(frames))
                if ended:
                    return ended

    async def _ask(self, form: Form, paused: Record) -> None:
        """Returns when the call no longer waits for the answer."""
        runtime, call = self._exchange.runtime, self._call
        if self._position.stage != "asked" and call.is_waiting_at(paused.id):
            self._position.stage = "asked"
            request = wire.ElicitRequest(id=f"{call.id}/{form.question_id}", params=form.params)
            await self._stream.write(self._position.frame(data_frame(request)))
        with runtime.store.database.watch(call_topic(call.id)) as watch:
            while (await self._read_call()).is_waiting_at(paused.id):
                if runtime.drain.has_begun:  # a person may take long, and the client resumes elsewhere
                    raise shutting_down()
                await watch.changed()

    async def _read_call(self) -> SessionCall:
        with suppress(StoreUnavailable):
            if not (call := await _stored_calls(self._exchange, self._session).get(self._call.id)):
                raise GatewayError("This call's response has been deleted.", status=404)
            self._call = call
        return self._call


def _stored_calls(exchange: Exchange, session: Session) -> SessionCalls:
    return SessionCalls(exchange.runtime.store.database, exchange.tenant, session.id)


def _first_form(record: Record) -> Form | None:
    """Questions are asked one at a time. The turn that an answer starts asks the others again."""
    return next(iter(calls.open_forms(record).values()), None)
