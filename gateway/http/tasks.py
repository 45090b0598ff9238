"""What happens around work that is not a turn: embeddings, images and a model server's rarer routes."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.turn import Work
from gateway.http.answering import describe_answer
from gateway.http.exchange import Exchange
from gateway.runtime.start import run_task


@asynccontextmanager
async def started(
    exchange: Exchange, id: str, task: Work
) -> AsyncIterator[tuple[Any, AsyncGenerator[Any, None]]]:
    """The task as its backend is given it, and the backend's events."""
    models = exchange.runtime.models
    task.model = exchange.info.model = (
        exchange.path.get("deployment") or task.model or models.only(exchange.user)
    )
    exchange.abort_on_disconnect()
    async with run_task(exchange.runtime, id, exchange.user, exchange.headers, task) as (
        given,
        answer,
        events,
    ):
        describe_answer(exchange, answer)
        try:
            yield given, events
        except GatewayError:
            if not models.find(task.model).backend.reads_history:  # an agent is never asked
                exchange.error_source = "upstream"
            raise
