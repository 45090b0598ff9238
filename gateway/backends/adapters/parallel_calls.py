"""The order of a run's parallel tool calls in a replay, for their changes to the run's deps."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.runtime.durable.replay_order import ReplayOrder


class ParallelCalls:
    def __init__(self) -> None:
        self.running: list[str] = []  # by their steps' names
        self._order = ReplayOrder()

    @asynccontextmanager
    async def in_order(self, step: str, beside: list[str] | None) -> AsyncIterator[None]:
        """`beside` is what `running` held when the call finished, or None if it has yet to finish."""
        if beside is None:
            await self._order.before_running(step)
            yield
        else:
            with self._order.replaying(beside):
                yield
