"""Answers a request with a foreground run, streamed or plain. Every protocol's turns go through here."""

import asyncio
from collections.abc import Callable

import anyio

from gateway.core.encoder import Encoder
from gateway.core.errors import GatewayError
from gateway.core.outcome import Outcome
from gateway.core.turn import Turn
from gateway.http.disconnects import DisconnectWatch
from gateway.http.exchange import Exchange
from gateway.http.sse import EventStream
from gateway.runtime.order import Order
from gateway.runtime.run import Run


def order_for(exchange: Exchange, id: str, turns: list[Turn]) -> Order:
    return Order(id=id, tenant=exchange.tenant, headers=exchange.headers, turns=turns)


async def start(exchange: Exchange, order: Order, encoder: Encoder | None) -> Run:
    turn = order.turns[0]
    exchange.visit.model, exchange.visit.response_id = turn.model, order.id
    run = await exchange.host.runtime.start(order, encoder if turn.stream else None)
    ignored = run.plan.ignored
    if "idempotency-key" in exchange.headers and not (order.keeping and order.keeping.idempotency):
        ignored = [*ignored, "Idempotency-Key"]
    if ignored:
        exchange.name_ignored(ignored)
    return run


async def answer(exchange: Exchange, order: Order, encoder: Encoder) -> None:
    await deliver(exchange, await start(exchange, order, encoder), encoder)


async def deliver(exchange: Exchange, run: Run, encoder: Encoder) -> None:
    if not run.plan.turns[0].stream:
        return await deliver_plain(exchange, run, encoder.body)
    outbox = run.outbox
    try:
        with DisconnectWatch(exchange, run.disconnect), EventStream(exchange, encoder.keep_alive) as stream:
            await outbox.ready()
            if run.refused and run.outcome.error:
                raise _blamed(exchange, run, run.outcome.error)
            while not outbox.closed:
                await stream.write(outbox.take())
                await outbox.ready()
            await stream.write(outbox.take(), last=True)
    finally:
        await see_out(run)


async def deliver_plain(exchange: Exchange, run: Run, render: Callable[[Outcome], bytes]) -> None:
    try:
        with DisconnectWatch(exchange, run.disconnect):
            await run.outbox.ready()
    finally:
        await see_out(run)
    if exchange.gone:
        return
    try:
        if run.refused and run.outcome.error:
            raise run.outcome.error
        body = render(run.outcome)
    except GatewayError as error:
        raise _blamed(exchange, run, error) from None
    await exchange.send(body)


async def see_out(run: Run) -> None:
    """A request owns its foreground run: however it leaves, the run ends first."""
    if not run.outbox.closed:
        run.disconnect()
        with anyio.CancelScope(shield=True):  # an outer app's cancel scope would cut every wait short
            await asyncio.wait([run.task])


def _blamed(exchange: Exchange, run: Run, error: GatewayError) -> GatewayError:
    exchange.error_source = "upstream"
    if run.plan.kind == "agent":  # the SDKs would run it again, side effects and all
        exchange.answer_headers.append((b"x-should-retry", b"false"))
    return error


async def count_tokens(exchange: Exchange, order: Order) -> int:
    exchange.visit.model = order.turns[0].model
    count, plan = await exchange.while_connected(exchange.host.runtime.count(order))
    exchange.name_ignored(plan.ignored)
    if count.estimated:
        exchange.answer_headers.append((b"x-gateway-estimated", b"true"))
    return count.tokens
