"""Tool calls in the current revision.

A pause ends the request. The client repeats the call with its answers and the sealed state that it was given.
To close the connection is to cancel.
"""

import asyncio
from contextlib import aclosing, suppress
from hashlib import sha256
from typing import Any, Self

import msgspec
from msgspec import Struct

from gateway.core.encoder import Encoder
from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.core.outcome import RUNNING
from gateway.core.questions import pause_of
from gateway.core.run_request import Idempotency
from gateway.http.conversation_turns import start_turn
from gateway.http.exchange import Exchange
from gateway.http.mcp import calls
from gateway.http.sse import EventStream
from gateway.models import mcp as wire
from gateway.protocols.mcp import requests
from gateway.protocols.mcp.errors import INVALID_PARAMS, MISSING_CAPABILITY, McpError
from gateway.protocols.mcp.forms import Form, unused_responses
from gateway.protocols.mcp.requests import CURRENT_VERSION
from gateway.protocols.mcp.results import progress_frame, result_fields
from gateway.protocols.wire import data_frame
from gateway.runtime.start import RepeatedRequest
from gateway.store.database import StoreUnavailable
from gateway.store.mcp.calls import AgentCall
from gateway.store.records import Record

_Result = wire.CallToolResult | wire.InputRequiredResult


class _RequestState(Struct, array_like=True):
    call: AgentCall
    request_digest: str  # of the tool's name and its arguments


async def call_tool(exchange: Exchange, id: str | int, message: wire.ClientMessage) -> None:
    params = await calls.read_params(exchange, message.params, wire.CallToolParams)
    calls.check_tool(exchange, params.name)
    with _ReplyWriter(exchange) as writer:
        try:
            reply: Any = wire.Reply(id=id, result=await _StatelessCall(exchange, params, writer).run())
        except GatewayError as error:
            if not writer.is_stream:
                raise
            _, reply = exchange.envelope(error)
        await writer.finish(reply)


class _ReplyWriter:
    """Plain JSON, unless there is progress to send or the wait is so long that a proxy would end it.

    So most errors keep their HTTP status, and most results escape clients' limits on the size of an event.
    """

    def __init__(self, exchange: Exchange) -> None:
        self.is_stream = False
        self._exchange = exchange
        self._stream = EventStream(exchange)
        self._may_stream = requests.accepts_stream(exchange.headers)
        self._writing = asyncio.Lock()

    def __enter__(self) -> Self:
        self._opener = self._exchange.runtime.tasks.start(self._open_after_silence())
        return self

    def __exit__(self, *_: object) -> None:
        self._opener.cancel()
        self._stream.close()

    async def notify(self, frames: bytes) -> None:
        if frames and self._may_stream:
            self.is_stream = True
            async with self._writing:
                await self._stream.write(frames)

    async def finish(self, reply: Any) -> None:
        async with self._writing:
            self._opener.cancel()
            if self.is_stream:
                await self._stream.write(data_frame(reply), last=True)
            else:
                await self._exchange.json(reply)

    async def _open_after_silence(self) -> None:
        await asyncio.sleep(self._exchange.runtime.settings.keep_alive)
        await self.notify(Encoder.keep_alive)


class _StatelessCall:
    def __init__(self, exchange: Exchange, params: wire.CallToolParams, writer: _ReplyWriter) -> None:
        self._exchange = exchange
        self._params = params
        self._writer = writer
        self._progress_token = requests.progress_token(params)
        self._progress = 0
        self._request_digest = _digest(params.name, params.arguments or {})
        # A tenant can have text of its own choice sealed under its bare name, as reasoning.
        self._state_owner = f"mcp call\n{exchange.tenant}"
        if self._progress_token is not None and not requests.accepts_stream(exchange.headers):
            exchange.name_ignored(["_meta.progressToken"])

    async def run(self) -> _Result:
        exchange, params = self._exchange, self._params
        if params.requestState is not None:
            call, record = await self._open_state(params.requestState)
        else:
            try:
                call, turn = calls.first_turn(params)
                await start_turn(exchange, turn, call.conversation_id, response_id=call.id)
            except GatewayError as error:
                return calls.refusal_as_result(error, CURRENT_VERSION)
            record = await self._follow(call.id)
        forms = calls.open_forms(record)
        exchange.name_ignored(unused := unused_responses(forms, params.inputResponses or {}))
        is_too_late_for_header = exchange.started
        result = await self._go_on(call, record, forms)
        if unused and is_too_late_for_header:
            result.meta = {**(result.meta or {}), "gateway/ignored": unused}
        return result

    async def _go_on(self, call: AgentCall, record: Record, forms: dict[str, Form]) -> _Result:
        """From an ended response, with the answers that this request has for its questions."""
        answers = self._answers_to(forms)
        declined = [forms[key] for key, answer in answers.items() if answer is None]
        if answers and not declined:
            call.response_ids.append(await self._answer(call, list(filter(None, answers.values()))))
            record = await self._follow(call.response_ids[-1])
            forms = calls.open_forms(record)
        elif self._params.requestState is not None:
            await self._check_still_open(record, forms)
        if declined:
            await calls.abandon_pause(self._exchange, declined)
        elif forms:
            return await self._ask(call, forms)
        failure = calls.not_answered(declined[0]) if declined else None
        return await calls.result_of(self._exchange, call, record, CURRENT_VERSION, failure)

    def _answers_to(self, forms: dict[str, Form]) -> dict[str, Item | None]:
        responses = self._params.inputResponses or {}
        try:
            return {key: form.answer(responses[key]) for key, form in forms.items() if key in responses}
        except GatewayError as error:
            raise McpError(INVALID_PARAMS, error.message) from None

    async def _answer(self, call: AgentCall, answers: list[Item]) -> str:
        """The response that goes on from the pause.

        Answers that are sent again, as after a crash, join the response that they started. If that failed
        and gave the pause back, they start another.
        """
        exchange, after = self._exchange, call.response_ids[-1]
        if "idempotency-key" in exchange.headers:
            exchange.name_ignored(["Idempotency-Key"])
        while True:
            key, turn = _digest("mcp", after, answers), requests.turn_of(self._params, list(answers))
            try:
                return (
                    await start_turn(exchange, turn, call.conversation_id, idempotency=Idempotency(key, key))
                ).id
            except RepeatedRequest as repeated:
                if not (earlier := await exchange.runtime.store.responses.get(exchange.tenant, repeated.id)):
                    raise _closed() from None
                if earlier.status in RUNNING or earlier.outcome.is_remembered:
                    return earlier.id
                after = earlier.id
            except GatewayError as error:
                raise McpError(INVALID_PARAMS, error.message) if error.status == 400 else error from None

    async def _follow(self, response_id: str) -> Record:
        exchange, token = self._exchange, self._progress_token
        exchange.info.response_id = response_id
        exchange.abort_on_disconnect()
        try:
            async with aclosing(calls.follow(exchange, response_id)) as news:
                while True:
                    messages, ended = await anext(news)
                    if token is not None:
                        numbered = enumerate(messages, self._progress + 1)
                        await self._writer.notify(b"".join(progress_frame(token, *each) for each in numbered))
                        self._progress += len(messages)
                    if ended:
                        return ended
        except asyncio.CancelledError:
            if exchange.gone:
                await asyncio.shield(exchange.runtime.tasks.start(self._cancel(response_id)))
            raise

    async def _cancel(self, response_id: str) -> None:
        with suppress(StoreUnavailable):  # a run cannot go far without its store either
            await self._exchange.runtime.store.runs.request_stop(
                self._exchange.tenant, response_id, "cancelled"
            )

    async def _ask(self, call: AgentCall, forms: dict[str, Form]) -> wire.InputRequiredResult:
        if not requests.can_fill_forms((self._params.meta or {})[requests.CAPABILITIES_KEY]):
            data = {"requiredCapabilities": {"elicitation": {"form": {}}}, **calls.call_meta(call)}
            raise McpError(MISSING_CAPABILITY, calls.cannot_be_asked(next(iter(forms.values()))), 400, data)
        state = msgspec.json.encode(_RequestState(call, self._request_digest)).decode()
        return wire.InputRequiredResult(
            inputRequests={key: wire.InputRequest(params=form.params) for key, form in forms.items()},
            requestState=await self._exchange.runtime.sealer.seal(self._state_owner, state),
            **result_fields(CURRENT_VERSION, calls.call_meta(call), "input_required"),
        )

    async def _open_state(self, sealed: str) -> tuple[AgentCall, Record]:
        runtime = self._exchange.runtime
        if (text := await runtime.sealer.open(self._state_owner, sealed)) is None:
            raise McpError(INVALID_PARAMS, "This server did not give that 'requestState'.")
        state = msgspec.json.decode(text, type=_RequestState)
        if state.request_digest != self._request_digest:
            message = "That 'requestState' belongs to another call. Repeat its 'name' and its 'arguments'."
            raise McpError(INVALID_PARAMS, message)
        if not (
            record := await runtime.store.responses.get(self._exchange.tenant, state.call.response_ids[-1])
        ):
            raise _closed()
        return state.call, record

    async def _check_still_open(self, record: Record, forms: dict[str, Form]) -> None:
        pause_id = pause_of(next((form.question_id for form in forms.values()), None))
        found = pause_id and await self._exchange.runtime.store.pauses.get(self._exchange.tenant, pause_id)
        if not found or found[1:] != (record.id, None):
            raise _closed()


def _closed() -> McpError:
    message = "The questions of that 'requestState' were answered or passed over, or have expired."
    return McpError(INVALID_PARAMS, message)


def _digest(*values: Any) -> str:
    return sha256(msgspec.json.encode(values, order="sorted")).hexdigest()
