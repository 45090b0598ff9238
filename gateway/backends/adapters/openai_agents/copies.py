"""Copies of the user's agents for one turn, whose models and tools are recorded."""

import asyncio
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any

import agents

from gateway.backends.adapters import client_tools, common
from gateway.backends.adapters.openai_agents.inner import own_tools
from gateway.backends.adapters.openai_agents.models import RecordedModels
from gateway.backends.adapters.openai_agents.output import AgentsOutput
from gateway.backends.adapters.openai_agents.tools import LocalTools, invoke_function, with_invoker
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.core.items import Tool
from gateway.pipeline.tools.values import as_text


class RecordingCopies:
    def __init__(self, run: RecordedRun, models: RecordedModels, output: AgentsOutput) -> None:
        self._output = output
        self._run = run
        self._models = models
        self._local_tools = LocalTools(self._record_local)
        # Each original, which keeps its id in use, and its copy.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._client_tools = [_client_tool(tool) for tool in client_tools.offered(run.ctx.request).values()]

    def of(self, agent: Any) -> Any:
        if self.holds(agent):
            return agent
        if id(agent) not in self._copies:
            made = copy(agent)
            self._copies[id(agent)] = agent, made
            made.model = self._models.recorded(agent.model)
            made.get_all_tools = partial(self._tools, made)  # this has the MCP servers' tools too
            made.handoffs = [self._handoff(handoff) for handoff in agent.handoffs]
        return self._copies[id(agent)][1]

    def holds(self, agent: Any) -> bool:
        return any(made is agent for _, made in self._copies.values())

    def named(self, name: str) -> Any:
        return next((made for _, made in self._copies.values() if made.name == name), None)

    def _handoff(self, handoff: Any) -> Any:
        if isinstance(handoff, agents.Agent):
            return self.of(handoff)

        async def invoke(context: Any, arguments: str) -> Any:
            call = partial(handoff.on_invoke_handoff, context, arguments)
            target = await self._run.call_tool(handoff.tool_name, "", call, attrgetter("name"), str)
            if isinstance(target, str):  # it was replayed, so `on_handoff` has run
                target = await find_agent(agents.Agent("", handoffs=[handoff]), target) or await call()
            return self.of(target)

        return replace(handoff, on_invoke_handoff=invoke)

    def input_guardrail(self, guardrail: agents.InputGuardrail[Any]) -> agents.InputGuardrail[Any]:
        """One that has passed is not run again in a replay: it may well call a model."""
        checks = count()

        async def check(context: Any, agent: Any, input: Any) -> agents.GuardrailFunctionOutput:
            name = f"{identity}.{self._run.prefix}.{next(checks)}"
            if self._run.ctx.saved(name):
                return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)
            output = (await guardrail.run(agent, input, context)).output
            if not output.tripwire_triggered:
                await self._run.ctx.save(name, True)
            return output

        identity = self._run.step_name("guardrail", guardrail.get_name(), "")
        return replace(guardrail, guardrail_function=check, name=guardrail.get_name())

    async def _tools(self, agent: Any, context: Any) -> list[Any]:
        own = await own_tools(agent, context)
        client_tools.check_names([tool.name for tool in self._client_tools], [tool.name for tool in own])
        return [*map(self._tool, own), *self._client_tools]

    def _tool(self, tool: Any) -> Any:
        if isinstance(tool, agents.FunctionTool):
            return with_invoker(tool, partial(self._invoke_in_time, tool))
        return self._local_tools.of(tool)

    async def _invoke_in_time(self, tool: agents.FunctionTool, context: Any, arguments: str) -> Any:
        """The SDK cancels a tool at its timeout, so no step records that. It must not run again unseen."""
        if tool.timeout_seconds is None:
            return await invoke_function(self._record, tool, context, arguments)
        mark = self._run.step_name("timed out", tool.name, context.tool_call_id)
        if self._run.ctx.saved(mark):
            await asyncio.Future()
        try:
            return await invoke_function(self._record, tool, context, arguments)
        except asyncio.CancelledError:
            self._models.timeouts.append(mark)
            raise

    async def _record_local(self, name: str, call_id: str, arguments: Any, *more: Any) -> Any:
        result = await self._record(name, call_id, arguments, *more)
        self._output.note_local_call(name, call_id, arguments)
        return result

    async def _record(
        self, name: str, call_id: str, arguments: Any, call: Any, encode: Any, decode: Any
    ) -> Any:
        stopped = common.stopped_run(name, as_text(arguments), call_id)
        if approval := self._output.approvals.get(call_id):
            approval.label(stopped)
        return await self._run.call_tool(name, call_id, call, encode, decode, stopped)


def _client_tool(tool: Tool) -> agents.FunctionTool:
    """It is never approved, so a call of it interrupts the run."""

    async def never(context: Any, arguments: str) -> None:
        raise RuntimeError(f"only the client can run {tool.name}")

    parameters = tool.parameters or client_tools.NO_PARAMETERS
    return agents.FunctionTool(
        tool.name, tool.description or "", parameters, never, bool(tool.strict), needs_approval=True
    )


async def find_agent(root: Any, name: str) -> Any:
    """The agent of this name that handoffs lead to, or None."""
    reachable = [root]
    for agent in reachable:
        if agent.name == name:
            return agent
        known = [each for each in agent.handoffs if isinstance(each, agents.Agent)]
        reachable += [each for each in known if not any(each is seen for seen in reachable)]
    # A `Handoff` shows its agent only by running `on_handoff`. But the SDK finds a saved run's agent by name.
    saved = agents.RunState(agents.RunContextWrapper(None), [], agents.Agent(name)).to_json()
    try:
        state = await agents.RunState.from_json(root, saved)
    except agents.UserError:
        return None
    unstarted = agents.Runner.run_streamed(root, state, run_config=agents.RunConfig(tracing_disabled=True))
    unstarted.cancel()
    return unstarted.current_agent
