"""How a run ended."""

from typing import Literal

from msgspec import Struct, field

from gateway.core.errors import GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.items import Item, ToolCall, ToolRun

Status = Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]
RUNNING = ("queued", "in_progress")


class Answer(Struct):
    """One choice."""

    items: list[Item] = []
    finish: Finish = field(default_factory=Finish)
    usage: Usage = field(default_factory=Usage)

    @property
    def calls_tools(self) -> bool:
        """Whether the client should now run tools: the `tool_calls` and `tool_use` stop reasons."""
        return self.finish.reason == "stop" and any(type(item) is ToolCall for item in self.items)


class Outcome(Struct):
    status: Status
    answers: list[Answer]  # by choice index
    usage: Usage = field(default_factory=Usage)  # of all choices, each prompt counted once
    error: GatewayError | None = None
    ended_at: float | None = None

    @property
    def has_run_tools(self) -> bool:
        return any(type(item) is ToolRun for answer in self.answers for item in answer.items)

    @property
    def is_remembered(self) -> bool:
        """Whether its conversation keeps it. A tool that ran is not forgotten, however it ended."""
        return self.status in ("completed", "incomplete") or self.has_run_tools
