"""What happens around work that is not a turn, and so has no run: embeddings and images."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Generic, TypeVar

from msgspec import Struct

from gateway.core.backend import Backend, Caller, Drawing, Embeddings
from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.observer import Report
from gateway.core.outcome import Outcome
from gateway.core.turn import EmbeddingTask, ImageTask, Turn
from gateway.fields import judge
from gateway.http.exchange import Exchange
from gateway.runtime.context import Context

Task = TypeVar("Task", EmbeddingTask, ImageTask)


class Job(Struct, Generic[Task]):
    """Asks the backend, and keeps what the observers are told."""

    task: Task  # as the backend is given it
    backend: Backend
    caller: Caller
    outcome: Outcome

    async def embed(self: "Job[EmbeddingTask]") -> Embeddings:
        embeddings = await self.backend.embed(self.task, self.caller)
        self.outcome.status, self.outcome.usage = "completed", embeddings.usage
        return embeddings

    async def draw(self: "Job[ImageTask]") -> AsyncGenerator[Drawing | Usage, None]:
        async with aclosing(self.backend.draw(self.task, self.caller)) as events:
            async for event in events:
                if isinstance(event, Usage):
                    self.outcome.usage += event
                yield event
        self.outcome.status = "completed"

    def failed(self, error: GatewayError) -> None:
        self.outcome.status, self.outcome.error = "failed", error


@asynccontextmanager
async def admitted(exchange: Exchange, id: str, task: Task) -> AsyncIterator[Job[Task]]:
    """A drain waits for the block."""
    host, services = exchange.host, exchange.host.services
    host.runtime.check_room()
    task.model = exchange.visit.model = task.model or services.models.only()
    served = services.models.find(task.model)
    abilities = served.backend.abilities
    ruling = judge(task, abilities, services.ignore_fields)
    for observer in services.observers:
        await observer.asked(id, [task])
    keyed = ["Idempotency-Key"] if "idempotency-key" in exchange.headers else []
    exchange.name_ignored(ruling.ignored + keyed)

    turn = Turn(protocol=task.protocol, model=task.model, stream=task.stream)
    caller = Context(services, id, exchange.tenant, exchange.headers, turn)
    job = Job(ruling.work, served.backend, caller, Outcome("cancelled", []))
    # Nested, since it starts and ends inside the request's task.
    report = Report(id, turn, served.name, abilities.kind, ruling.ignored, time.monotonic(), nested=True)
    for observer in services.observers:
        observer.run_started(report)
    host.busy += 1
    try:
        yield job
    except GatewayError as error:
        job.failed(error)
        if abilities.kind != "agent":  # which is never asked, having neither ability
            exchange.error_source = "upstream"
        raise
    finally:
        host.busy -= 1
        report.outcome = job.outcome
        for observer in services.observers:
            observer.run_ended(report)
