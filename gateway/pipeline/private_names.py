"""Keeps the names of private models out of the errors that a client gets."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from functools import lru_cache
from typing import Any

from gateway.core.backend import Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.turn import Work

_AS_A_NAME = r"""(?:(?<=['"`])|(?<=[Mm]odel ))"""


class PrivateNameFilter(Wrapper):
    """The error of a fallback, or of a model that an agent has asked, has `shown` for these names."""

    def __init__(self, inner: Planner, names: frozenset[str], shown: str) -> None:
        super().__init__(inner)
        self._names = names
        self._shown = shown[:256]

    async def plan(self, work: Work, ctx: Context) -> Plan:
        with self._renaming():
            plan = await self.inner.plan(work, ctx)

        async def answer(given: Work, ctx: Context) -> AsyncGenerator[Any, None]:
            with self._renaming():
                async with aclosing(plan.answer(given, ctx)) as events:
                    async for event in events:
                        yield event

        return Plan(plan.work, answer, plan.verdicts)

    @contextmanager
    def _renaming(self) -> Iterator[None]:
        try:
            yield
        except GatewayError as error:
            error.message = _mentions(self._names).sub(lambda _: self._shown, error.message)
            raise


@lru_cache(8)
def _mentions(names: frozenset[str]) -> re.Pattern[str]:
    """A name that is an ordinary word, such as "fast", counts only in quotes or after "model"."""
    patterns = [
        (r"(?<![\w-])" if re.search(r"[\d_./:-]", name) else _AS_A_NAME) + re.escape(name)
        for name in sorted(names, key=len, reverse=True)
    ]
    return re.compile(rf"(?:{'|'.join(patterns)})(?![\w-])")
