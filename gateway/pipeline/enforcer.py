"""The innermost wrapper: it gives each field its verdict, and makes true what the backend would not."""

from collections.abc import Collection
from typing import Any

from gateway.core.backend import Plan, Planner, Wrapper
from gateway.core.context import Context
from gateway.core.events import Events
from gateway.core.turn import Turn
from gateway.fields import judge


class Enforcer(Wrapper):
    def __init__(self, inner: Planner, ignore_fields: Collection[str]) -> None:
        super().__init__(inner)
        self._ignore_fields = ignore_fields

    async def plan(self, work: Any, ctx: Context) -> Plan:
        resolved = judge(work, self.abilities, self._ignore_fields)
        plan = await self.inner.plan(resolved.work, ctx)

        def answer(turn: Turn, ctx: Context) -> Events:
            from gateway.fields.enforcement import enforce

            return enforce(
                resolved,
                lambda attempt: plan.answer(attempt, ctx),
                ctx,
                turn,
                count=lambda attempt: self.count(attempt, ctx),
            )

        return Plan(
            plan.work, answer if resolved.constraints else plan.answer, resolved.verdicts | plan.verdicts
        )
