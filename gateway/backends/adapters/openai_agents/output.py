"""What the SDK's run says and does, as our events. What a guardrail may yet reject is held back."""

from collections import Counter
from typing import Any

import agents
from msgspec.structs import replace

from gateway.backends.adapters import common
from gateway.backends.adapters.common import RESULT_WITHHELD
from gateway.backends.adapters.openai_agents.items import raw_fields
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.core.events import BREAK, Event
from gateway.core.items import Reasoning, ToolRun
from gateway.core.questions import Approval
from gateway.pipeline.tools.values import as_json, as_text

WITHHELD = "The tool ran. Its result is withheld, since no guardrail has passed it."

_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_FAILED = "An error occurred while running the tool"  # the SDK marks a failure in no other way


class AgentsOutput:
    def __init__(self, run: RecordedRun, config: agents.RunConfig) -> None:
        self.result: agents.RunResultStreaming | None = None
        self.approvals: dict[str, Approval] = {}  # by call id
        self.input_checks = 0  # guardrails that must pass before anything is shown
        # Ids, with repeats, of the calls whose results have been dealt with. Some servers reuse ids.
        self.shown_results: list[str] = []
        self._run = run
        self._is_guarded = bool(config.output_guardrails)
        self._held: list[Event] = []
        self._shown: list[str] = []  # of the model's latest answer
        self._unreported: dict[str, ToolRun] = {}  # local tools' calls that have finished, by id

    def hooks(self, own: Any) -> agents.RunHooks[Any]:
        """The user's hooks, and a ToolRun as each tool ends. The SDK's events wait for the slowest."""
        own = own or agents.RunHooks()
        hooks: Any = agents.RunHooks()
        for name in dir(hooks):
            if name.startswith("on_"):
                setattr(hooks, name, getattr(own, name))

        async def on_tool_end(context: Any, agent: Any, tool: Any, result: Any) -> None:
            if isinstance(tool, agents.FunctionTool):
                output = agents.ItemHelpers.tool_call_output_item(context.tool_call, result)
                self._add_result(raw_fields(context.tool_call), dict(output))
            await own.on_tool_end(context, agent, tool, result)

        hooks.on_tool_end = on_tool_end
        return hooks  # type: ignore[no-any-return]

    def start_answer(self) -> None:
        assert self.result
        self.add_new_items()
        self._is_guarded |= bool(self.result.current_agent.output_guardrails)
        self._shown.clear()
        self._unreported.clear()

    def has_shown(self, text: str) -> bool:
        return "".join(self._shown) == text

    def add_model_event(self, event: Any) -> None:
        if event.type == "response.output_text.delta":
            self._add_text(event.delta)
        elif event.type in _REASONING:
            self._add(Reasoning(event.delta))
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            self._add(Reasoning("\n\n"))
        elif event.type == "response.output_item.done":
            self._add_hosted_call(event.item)
        elif event.type == "response.completed":
            self._add(BREAK)

    def add_whole(self, response: Any) -> None:
        """Emit what the events of this answer did."""
        for item in response.output:
            if item.type == "message":
                self._add_text("".join(part.text for part in item.content if part.type == "output_text"))
            elif item.type == "reasoning":
                summary = "\n\n".join(part.text for part in item.summary)
                if text := summary + "".join(part.text for part in item.content or ()):
                    self._add(Reasoning(text))
            else:
                self._add_hosted_call(item)
        self._add(BREAK)

    def add_new_items(self) -> None:
        """Emit the results that no hook has told of: handoffs, and tools that are not functions."""
        calls, shown = {}, Counter(self.shown_results)
        for item in self.result.new_items if self.result else ():
            if item.type in ("tool_call_item", "handoff_call_item"):
                calls[_call_id(item.raw_item)] = item.raw_item
            elif item.type in ("tool_call_output_item", "handoff_output_item"):
                shown[id := _call_id(item.raw_item)] -= 1
                if shown[id] < 0:
                    self._add_result(raw_fields(calls.get(id, item.raw_item)), raw_fields(item.raw_item))

    def note_local_call(self, name: str, call_id: str, arguments: Any) -> None:
        """The SDK tells of its result only once the calls beside it have ended."""
        self._unreported[call_id] = ToolRun(name, as_json(arguments), call_id, output=RESULT_WITHHELD)

    def add_unreported_calls(self) -> None:
        while self._unreported:
            self._add(self._unreported.popitem()[1])

    def release(self) -> None:
        self._run.emit(*self._held)
        self._held.clear()

    def withhold(self) -> None:
        """The guardrails have tripped, or will not run in this response. That a tool ran is not forgotten."""
        if self._may_show():
            return self.release()
        runs = [event for event in self._held if isinstance(event, ToolRun)]
        self._run.emit(*(run if run.is_error else replace(run, output=WITHHELD) for run in runs))
        self._held.clear()

    def _may_show(self) -> bool:
        checks = self.result.input_guardrail_results if self.result and self.input_checks else ()
        passed = sum(not check.output.tripwire_triggered for check in checks)
        return not self._is_guarded and passed >= self.input_checks

    def _add(self, event: Event) -> None:
        self._held.append(event)
        if self._may_show():
            self.release()

    def _add_text(self, text: str) -> None:
        assert self.result
        if text and self.result.current_agent.output_type in (None, str) and not self._run.ctx.request.format:
            self._shown.append(text)
            self._add(text)

    def _add_hosted_call(self, item: Any) -> None:
        """A call that the vendor ran has no call id, and comes whole."""
        if item.type.endswith("_call") and not _call_id(item):
            self._add(_tool_run(fields := raw_fields(item), fields))

    def _add_result(self, call: dict[str, Any], result: dict[str, Any]) -> None:
        self.shown_results.append(id := result.get("call_id") or "")
        is_computers = call.get("type") == "computer_call"  # whose actions have no id
        self._unreported.pop("" if is_computers else id, None)
        approval = self.approvals.pop(id, None)
        if approval is None:
            self._add(_tool_run(call, result))
        elif approval:
            self._add(approval.label(_tool_run(call, result)))


def _call_id(item: Any) -> str:
    return (item.get("call_id") if isinstance(item, dict) else getattr(item, "call_id", None)) or ""


def _tool_run(call: dict[str, Any], result: dict[str, Any]) -> ToolRun:
    output = as_text(result.get("output") or "")
    failed = output.startswith(_FAILED) or result.get("status") == "failed" or bool(result.get("error"))
    arguments = call.get("arguments") or call.get("action")
    return common.tool_run(call.get("name") or call["type"], arguments, _call_id(result), output, failed)
