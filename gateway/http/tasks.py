"""What happens around work that is not a turn, and so has no run: embeddings and images."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

from gateway.core.backend import Backend, Caller
from gateway.core.errors import GatewayError
from gateway.core.turn import EmbeddingTask, ImageTask, Turn
from gateway.fields import judge
from gateway.http.exchange import Exchange
from gateway.runtime.context import Context

Task = TypeVar("Task", EmbeddingTask, ImageTask)


@asynccontextmanager
async def admitted(exchange: Exchange, id: str, task: Task) -> AsyncIterator[tuple[Backend, Task, Caller]]:
    """The backend, the task as it is given it, and who asks. A drain waits for the block."""
    host, services = exchange.host, exchange.host.services
    host.runtime.check_room()
    task.model = exchange.visit.model = task.model or services.models.only()
    backend = services.models.find(task.model).backend
    ruling = judge(task, backend.abilities, services.ignore_fields)
    for observer in services.observers:
        await observer.asked(id, [task])
    keyed = ["Idempotency-Key"] if "idempotency-key" in exchange.headers else []
    exchange.name_ignored(ruling.ignored + keyed)
    host.busy += 1
    try:
        yield backend, ruling.work, Context(services, id, exchange.tenant, exchange.headers, Turn())
    except GatewayError:
        if backend.abilities.kind != "agent":  # which is never asked, having neither ability
            exchange.error_source = "upstream"
        raise
    finally:
        host.busy -= 1
