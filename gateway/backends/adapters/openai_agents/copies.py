"""Copies of the user's agents for one turn, whose models and function tools are recorded."""

import asyncio
from copy import copy
from dataclasses import replace
from functools import partial
from inspect import isroutine
from itertools import count
from operator import attrgetter
from typing import Any

import agents
from agents import agent_tool_state

from gateway.backends.adapters import client_tools
from gateway.backends.adapters.openai_agents.items import decode_result, encode_result
from gateway.backends.adapters.openai_agents.models import RecordedModels
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.core.items import Tool

_LOST = object()  # an inner run was interrupted, and a crash came before its state was saved


class RecordingCopies:
    def __init__(self, run: RecordedRun, models: RecordedModels) -> None:
        self._run = run
        self._models = models
        self._copies: dict[
            int, tuple[Any, Any]
        ] = {}  # each original, which keeps its id in use, and its copy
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
        own = await type(agent).get_all_tools(agent, context)
        client_tools.check_names([tool.name for tool in self._client_tools], [tool.name for tool in own])
        return [self._tool(t) if isinstance(t, agents.FunctionTool) else t for t in own] + self._client_tools

    def _tool(self, tool: agents.FunctionTool) -> agents.FunctionTool:
        made = copy(tool)
        made.on_invoke_tool = InvokerProxy(tool.on_invoke_tool, partial(self._invoke_in_time, tool))
        return made

    async def _invoke_in_time(self, tool: agents.FunctionTool, context: Any, arguments: str) -> Any:
        """The SDK cancels a tool at its timeout, so no step records that. It must not run again unseen."""
        if tool.timeout_seconds is None:
            return await self._invoke(tool, context, arguments)
        mark = self._run.step_name("timed out", tool.name, context.tool_call_id)
        if self._run.ctx.saved(mark):
            await asyncio.Future()
        try:
            return await self._invoke(tool, context, arguments)
        except asyncio.CancelledError:
            self._models.timeouts.append(mark)
            raise

    async def _invoke(self, tool: agents.FunctionTool, context: Any, arguments: str) -> Any:
        """An agent that is a tool may stop for an approval. The SDK keeps its run apart from its result."""
        scope = agent_tool_state.get_agent_tool_state_scope(context)

        def encode(result: Any) -> Any:
            inner_run = agent_tool_state.peek_agent_tool_run_result(context.tool_call, scope_id=scope)
            return None if inner_run and inner_run.interruptions else encode_result(result)

        def decode(recorded: Any) -> Any:
            if recorded is None:
                return _LOST
            agent_tool_state.drop_agent_tool_run_result(context.tool_call, scope_id=scope)
            return decode_result(tool, recorded)

        call, result = partial(tool.on_invoke_tool, context, arguments), _LOST
        while result is _LOST:
            result = await self._run.call_tool(tool.name, context.tool_call_id, call, encode, decode)
        return result


class InvokerProxy:
    """Passes for a tool's own invoker in all but being called.

    With that invoker the SDK validates arguments before `needs_approval` sees them, and asks for approval
    if validation changes them. A plain wrapper would turn this check off.
    """

    def __init__(self, invoker: Any, call: Any) -> None:
        self._invoker = invoker
        self._call = call

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return InvokerProxy if isroutine(self._invoker) else type(self._invoker)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._invoker, name)

    async def __call__(self, context: Any, arguments: str) -> Any:
        return await self._call(context, arguments)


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
