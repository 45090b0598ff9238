"""An `Agent` of the OpenAI Agents SDK.

The SDK ends a run when a tool needs approval, and goes on from a `RunState`. So a turn is a series of runs.
The state of each that was interrupted is saved, and the calls of the last are replayed from the journal.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from copy import copy
from typing import Any, cast

import agents
import msgspec
from agents.exceptions import ModelRefusalError

from gateway.backends.adapters import client_tools, common
from gateway.backends.adapters.dependencies import Seen
from gateway.backends.adapters.openai_agents import inner
from gateway.backends.adapters.openai_agents.answers import to_usage, tracer_of
from gateway.backends.adapters.openai_agents.copies import RecordingCopies, find_agent
from gateway.backends.adapters.openai_agents.items import answer_json, raw_fields, to_input
from gateway.backends.adapters.openai_agents.models import RecordedModels
from gateway.backends.adapters.openai_agents.output import AgentsOutput
from gateway.backends.adapters.openai_agents.sessions import RecordedSession
from gateway.backends.adapters.openai_agents.tools import LocalTools
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.backends.adapters.transcript import Transcript
from gateway.core.context import Context
from gateway.core.events import BREAK, Events, Finish, Usage
from gateway.core.history import last_answer_end
from gateway.core.items import Refusal, ToolCall
from gateway.core.turn import Turn
from gateway.pipeline.tools.values import as_json, as_text
from gateway.runtime.durable import values

_SETTINGS = {name: name for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty")}
_OWN_HISTORY = ("session", "conversation_id", "previous_response_id")  # options that hold earlier turns
_SYSTEM = ("system", "developer")
_TRIPWIRES = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


def check(agent: Any, honours: Collection[str]) -> None:
    common.check_honours(honours, _SETTINGS)


def takes_tools(agent: Any) -> bool:
    return True


def verdicts(agent: Any, turn: Turn, ctx: Context) -> dict[str, str]:
    client_tools.check_names(client_tools.offered(turn), [tool.name for tool in agent.tools])
    forgets_handoff = agent.handoffs and not ctx.conversation.has_state
    return client_tools.verdicts(turn) | ({"state": "ignored"} if forgets_handoff else {})


def relay(agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> Events:
    turn = AgentsTurn(agent, ctx, honours, options)
    return turn.run.events(turn.answer)


class AgentsTurn:
    def __init__(self, agent: Any, ctx: Context, honours: Collection[str], options: dict[str, Any]) -> None:
        self._context = options.pop("context", ctx)
        self.run = RecordedRun(ctx, agent.name, self._total_usage, self._context)
        self.run.has_own_spans = not tracer_of(ctx)
        self._agent = agent
        self._ctx = ctx
        self._first_agent = options.pop("starting_agent", None)
        self._config = _run_config(agent, ctx.request, honours, options.get("run_config"))
        self._output = AgentsOutput(self.run, self._config)
        self._models = RecordedModels(self.run, self._output)
        self._copies = RecordingCopies(self.run, self._models, self._output)
        self._options: dict[str, Any] = options | {
            "run_config": self._models.in_config(self._config),
            "hooks": self._output.hooks(options.get("hooks")),
        }
        if options.get("session") is not None:
            self._options["session"] = RecordedSession(options["session"], self.run)

    async def answer(self) -> None:
        inner.inner_tools.set(LocalTools(inner.record))
        transcript = Transcript(self._ctx, f"openai-agents:{self._agent.name}", await self._conversation())
        try:
            result = await self._run_to_end(transcript)
        except _TRIPWIRES:
            self._output.add_unreported_calls()
            self._output.withhold()
            self.run.emit(Finish("content_filter"))
        except ModelRefusalError as error:
            self._output.withhold()
            self.run.emit(Refusal(error.refusal))
        except asyncio.CancelledError:
            if not self._ctx.discards_tool_runs:
                self._output.add_unreported_calls()
            self._output.withhold()
            raise
        except Exception:
            self._output.add_unreported_calls()
            self._output.withhold()
            if self._models.cut_short is None:
                raise
            self.run.emit(Finish(self._models.cut_short))
        else:
            self._finish(result)
            keeps_own = any(map(self._options.get, _OWN_HISTORY))
            transcript.keep(None if keeps_own else answer_json(result.new_items), self.run.emitted)

    def _finish(self, result: agents.RunResultStreaming) -> None:
        if result.interruptions:  # only calls of the client's tools are left
            self._output.withhold()
            calls = [raw_fields(item.raw_item) for item in result.interruptions]
            self.run.emit(*(ToolCall(call["name"], call["arguments"], call["call_id"]) for call in calls))
            return
        self._output.release()
        if (final := result.final_output) is not None:
            text = as_text(final) if result.last_agent.output_type in (None, str) else as_json(final)
            if not self._output.has_shown(text):
                self.run.emit(BREAK, text)
        if self._models.cut_short:
            self.run.emit(Finish(self._models.cut_short))

    async def _conversation(self) -> list[common.Said]:
        said = await common.conversation(self._ctx)
        if not any(map(self._options.get, _OWN_HISTORY)):
            return said
        # It has the earlier turns already, and would store the request's instructions with each turn.
        count = next((n for n, item in enumerate(said) if getattr(item, "role", "") not in _SYSTEM), 0)
        self._models.instructions = to_input(said[:count])
        return said[max(count, last_answer_end(list(said))) :]

    async def _run_to_end(self, transcript: Transcript) -> agents.RunResultStreaming:
        agent = await self._starting_agent(transcript.state.get("agent"))
        start: Any = to_input(transcript.items)
        saved = None
        while later := self._ctx.saved(self._snapshot_name):
            self._restore(saved := later)
            self.run.start_again()
        while True:
            if saved:
                agent, start = await self._approved_state(saved)
            before = len(self.run.emitted), self.run.deps.snapshot()
            result = await self._run(agent, start)
            if self._agent.handoffs:
                transcript.state["agent"] = result.last_agent.name
            if not self._to_approve(result.interruptions):
                return result
            self._output.withhold()
            await self._ctx.save(self._snapshot_name, saved := self._snapshot(result, *before))
            self.run.start_again()

    @property
    def _snapshot_name(self) -> str:
        return f"{self.run.prefix}.interrupted"

    async def _starting_agent(self, reached: str | None) -> Any:
        agent = self._first_agent or (reached and await find_agent(self._agent, reached)) or self._agent
        start = self._copies.of(agent)
        # The SDK checks input only with its first agent's guardrails. A handoff must not end the checks.
        own = agent.input_guardrails
        guardrails = [*(each for each in self._agent.input_guardrails if each not in own), *own]
        start.input_guardrails = [self._copies.input_guardrail(each) for each in guardrails]
        for_all = [self._copies.input_guardrail(each) for each in self._config.input_guardrails or ()]
        self._config.input_guardrails = for_all
        self._output.input_checks = len(guardrails) + len(for_all)
        return start

    async def _run(self, agent: Any, start: Any) -> agents.RunResultStreaming:
        context = None if isinstance(start, agents.RunState) else self._context
        result = self._output.result = agents.Runner.run_streamed(agent, start, context, **self._options)
        self.run.skip_usage()
        try:
            async with aclosing(cast(AsyncGenerator[Any, None], result.stream_events())) as events:
                try:
                    async for _ in events:  # the hooks have emitted them, in step with the run
                        pass
                finally:
                    if not result.is_complete:
                        result.cancel()  # closing alone would wait for the run to end
        finally:
            self._output.add_new_items()
        await self.run.save_usage()
        return result

    def _total_usage(self) -> Usage:
        return to_usage(self._output.result.context_wrapper.usage) if self._output.result else Usage()

    def _to_approve(self, interruptions: list[agents.ToolApprovalItem]) -> list[agents.ToolApprovalItem]:
        offered = client_tools.offered(self._ctx.request)
        return [
            item for item in interruptions if not (item.name in offered and self._copies.holds(item.agent))
        ]

    def _snapshot(
        self, result: agents.RunResultStreaming, emitted_before: int, deps_before: Seen
    ) -> dict[str, Any]:
        events = [values.encode_event(event) for event in self.run.emitted[emitted_before:]]
        conversation = self._ctx.conversation
        return {
            "run": _state_without_context(result),
            "agents": sorted(
                {item.agent.name for item in result.new_items if self._copies.holds(item.agent)}
            ),
            "events": msgspec.json.encode(events).decode(),
            "shown_results": self._output.shown_results,
            "deps": self.run.deps.changes_since(deps_before),
            "state": as_json(conversation.state) if conversation.has_state else None,
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        """Do what replaying that run's calls would have done."""
        self.run.emit(*values.decode_events(msgspec.Raw(saved["events"])))
        self._output.shown_results = saved["shown_results"]
        self.run.deps.apply(saved.get("deps", []))  # a store of format 3 has none
        if saved["state"] is not None:
            self._ctx.conversation.state = msgspec.json.decode(saved["state"])

    async def _approved_state(self, saved: dict[str, Any]) -> tuple[Any, Any]:
        # The SDK finds a state's agents by name, among those that it can reach from the one it is given.
        found = [self._copies.named(name) or await find_agent(self._agent, name) for name in saved["agents"]]
        root = agents.Agent("gateway", handoffs=[self._copies.of(agent) for agent in found if agent])
        # Unlike `context_override`, this also reaches the runs of agents that are tools.
        state = await agents.RunState.from_string(
            root, saved["run"], context_deserializer=lambda _: self._context
        )

        async def decide(item: agents.ToolApprovalItem) -> None:
            call = raw_fields(item.raw_item)
            id, arguments = item.call_id or "", item.arguments or as_json(call.get("action") or {})
            approval = await self.run.approve(
                item.name or "", id, arguments, call.get("server_label", "agent")
            )
            self._output.approvals[id] = approval
            if approval:
                state.approve(item)
            else:
                state.reject(item, rejection_message=approval.reason)

        await asyncio.gather(*map(decide, self._to_approve(state.get_interruptions())))
        self._output.input_checks = 0
        return root, state


def _state_without_context(result: agents.RunResultStreaming) -> str:
    """A context may hold connections and secrets, and the SDK stores a mapping whatever the serializer."""
    wrapper = result.context_wrapper
    context, wrapper.context = wrapper.context, {}
    try:
        return result.to_state().to_string(context_serializer=lambda _: {})
    finally:
        wrapper.context = context


def _run_config(agent: Any, turn: Turn, honours: Collection[str], given: Any) -> agents.RunConfig:
    if given is not None:
        return agents.RunConfig(**given) if isinstance(given, dict) else copy(given)
    # By default the SDK uploads every prompt to OpenAI in its traces, whichever model answers.
    asked_for = "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA" in os.environ
    config = agents.RunConfig() if asked_for else agents.RunConfig(trace_include_sensitive_data=False)
    settings = common.model_settings(turn, honours, _SETTINGS)
    if agent.model_settings.include_usage is None:  # the SDK would ask only OpenAI's own Chat for it
        settings["include_usage"] = True
    config.model_settings = agents.ModelSettings(**settings)
    return config
