"""Answers a request with a foreground run, streamed or plain. Every protocol's turns go through here."""

import asyncio
from collections.abc import Callable
from typing import Any

import anyio

from gateway.core.conversation import CONVERSATION_HEADER
from gateway.core.encoder import Encoder
from gateway.core.errors import GatewayError, is_retried, not_to_be_retried
from gateway.core.observer import AnswerInfo
from gateway.core.outcome import Outcome
from gateway.core.run_request import RunRequest
from gateway.http.exchange import Exchange
from gateway.http.file_links import with_file_links
from gateway.http.sse import EventStream
from gateway.protocols.front import FrontProtocol
from gateway.runtime.run import Run
from gateway.runtime.start import count_input, start_run
from gateway.runtime.states import State


async def create(protocol: FrontProtocol[Any], exchange: Exchange) -> None:
    """The handler of a protocol that stores nothing."""
    request = await read(protocol, exchange, protocol.body_type)
    encoder = with_file_links(protocol.encoder(request), exchange, request.turns[0])
    await deliver(exchange, await start(exchange, request, encoder), encoder)


async def read(protocol: FrontProtocol[Any], exchange: Exchange, body_type: type[Any]) -> RunRequest:
    if protocol.request_id_header:
        exchange.answer_headers.append((protocol.request_id_header, exchange.request_id.encode()))
    body, extra = await exchange.parse(body_type)
    body.model = exchange.path.get("deployment") or body.model or exchange.runtime.models.only(exchange.user)
    return await exchange.translate(protocol.read, body, extra, exchange.user, exchange.headers)


async def start(exchange: Exchange, request: RunRequest, encoder: Encoder | None) -> Run:
    turn = request.turns[0]
    exchange.info.model, exchange.info.response_id, request.size = turn.model, request.id, exchange.size
    run = await start_run(exchange.runtime, request, encoder if turn.stream else None)
    storage, has_state = request.storage, run.choices.state is not None
    describe_answer(
        exchange,
        run.choices.answer_info,
        honours_key=bool(storage and storage.idempotency),
        uses_conversation_header=has_state and not (storage and storage.has_history),
    )
    return run


def describe_answer(
    exchange: Exchange, answer: AnswerInfo, honours_key: bool = False, uses_conversation_header: bool = False
) -> None:
    """Its verdicts and headers go out with the answer's first byte."""
    exchange.info.answer = answer
    if CONVERSATION_HEADER in exchange.headers and not uses_conversation_header:
        exchange.name_ignored([CONVERSATION_HEADER])
    if "idempotency-key" in exchange.headers and not honours_key:
        exchange.name_ignored(["Idempotency-Key"])


async def deliver(exchange: Exchange, run: Run, encoder: Encoder) -> None:
    if not run.choices.request.turns[0].stream:
        return await deliver_plain(exchange, run, encoder.body)
    frames = run.frames
    exchange.abort_on_disconnect()
    try:
        with EventStream(exchange, encoder.keep_alive) as stream:
            await frames.ready()
            while not frames.closed:
                await stream.write(b"".join(frames.take()))
                await frames.ready()
            if run.state is not State.ENDED and run.outcome.error:
                raise _mark_upstream_error(exchange, run, run.outcome.error)
            await stream.write(b"".join(frames.take()), last=True)
    finally:
        await cancel_and_wait(run)


async def deliver_plain(exchange: Exchange, run: Run, render: Callable[[Outcome], bytes]) -> None:
    exchange.abort_on_disconnect()
    try:
        await run.frames.ready()
    finally:
        await cancel_and_wait(run)
    try:
        if run.state is not State.ENDED and run.outcome.error:
            raise run.outcome.error
        body = render(run.outcome)
    except GatewayError as error:
        raise _mark_upstream_error(exchange, run, error) from None
    await exchange.send(body)


async def cancel_and_wait(run: Run) -> None:
    """A request owns its foreground run: however it leaves, the run ends first."""
    if not run.frames.closed:
        run.disconnect()
        with anyio.CancelScope(shield=True):  # an outer app's cancel scope would cut every wait short
            await asyncio.wait([run.task])


async def count_tokens(exchange: Exchange, request: RunRequest) -> int:
    exchange.info.model = request.turns[0].model
    exchange.abort_on_disconnect()
    count, exchange.info.answer = await count_input(exchange.runtime, request)
    if count.estimated:
        exchange.answer_headers.append((b"x-gateway-estimated", b"true"))
    return count.tokens


def _mark_upstream_error(exchange: Exchange, run: Run, error: GatewayError) -> GatewayError:
    exchange.error_source = "upstream"
    if run.choices.entry.backend.has_side_effects:  # the SDKs would run it again
        exchange.answer_headers.append((b"x-should-retry", b"false"))
    if run.has_acted and is_retried(error.status):
        return not_to_be_retried(error)
    return error
