"""What a run had done and not committed when it began a long wait, or was handed over.

A replay brings all of that back. It is stored for a run that ends without one, as a cancelled run does.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct, json

from gateway.core.items import Item, ToolRun
from gateway.store.steps import StepRecord

# Before the response's id, since a paused turn has several. No step's name has a tab.
_NAME = "\tuncommitted "


class Uncommitted(Struct):
    committed_items: int = 0
    tool_runs: list[ToolRun] = []
    state_row: Sequence[Any] | None = None  # if the turn has changed its conversation's state

    def as_step(self, response_id: str, number: int) -> StepRecord:
        return StepRecord(_NAME + response_id, number, Raw(json.encode(self)))

    @staticmethod
    def latest_in(steps: Sequence[StepRecord], response_id: str) -> "Uncommitted":
        own = [step for step in steps if step.name == _NAME + response_id]
        latest = max(own, key=lambda step: step.number, default=None)
        return json.decode(latest.value, type=Uncommitted) if latest else Uncommitted()

    def runs_missing_from(self, output: Sequence[Item]) -> list[ToolRun]:
        """The run may have gone on since, and committed some of them."""
        later = Counter((i.name, i.arguments) for i in output[self.committed_items :] if type(i) is ToolRun)
        missing = []
        for run in self.tool_runs:
            later[run.name, run.arguments] -= 1
            if later[run.name, run.arguments] < 0:
                missing.append(run)
        return missing
