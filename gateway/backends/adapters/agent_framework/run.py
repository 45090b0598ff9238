# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""One turn of an Agent Framework agent."""

from copy import copy
from functools import partial
from typing import Any

import agent_framework as af
from agent_framework.exceptions import ChatClientContentFilterException

from gateway.backends.adapters import client_tools, common
from gateway.backends.adapters.agent_framework.contents import TextDeltas, to_event, to_messages, to_usage
from gateway.backends.adapters.agent_framework.middleware import (
    ForcedCall,
    InnerAgents,
    Innermost,
    ModelCallRecorder,
    ToolCallRecorder,
    has_only_history_providers,
    inner_agents,
    report_results,
)
from gateway.backends.adapters.rounds import RoundRunner
from gateway.backends.adapters.sessions import NOT_MADE, KeptSession, check_state
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Events, Finish
from gateway.core.items import ToolCall
from gateway.pipeline.tools.values import as_text


class AgentFrameworkRun:
    def __init__(self, agent: Any, ctx: Context, settings: dict[str, Any], options: dict[str, Any]) -> None:
        self._agent = agent
        self._ctx = ctx
        self._settings = settings
        self._options = options
        self._has_hooks = isinstance(agent, af.Agent)
        self._tools = list(client_tools.offered(ctx.request).values()) if self._has_hooks else []
        self._is_plain = _is_plain(agent) and not options.get("middleware")
        self._rounds = RoundRunner(ctx, agent.name or "")
        self._models = ModelCallRecorder(ctx, self._rounds)
        self._histories = {af.InMemoryHistoryProvider.DEFAULT_SOURCE_ID} | {
            provider.source_id
            for provider in agent.context_providers
            if isinstance(provider, af.HistoryProvider)
        }

    def events(self) -> Events:
        return self._rounds.events(self._run)

    async def _run(self) -> None:
        inner_agents.set(None)  # a tool may relay to this agent, whose calls this run records
        ctx = self._ctx
        kept = KeptSession(ctx, "agent_framework", self._agent.name or "", await common.conversation(ctx))
        self._session = self._load_session(kept)
        self._keywords = self._run_keywords(kept)
        messages = to_messages(kept.new_items)
        if kept.instructions and not self._has_hooks:
            messages.insert(0, af.Message("system", [kept.instructions]))
        try:
            while stop := await self._rounds.run_round(partial(self._run_round, messages)):
                self._session = af.AgentSession.from_dict(stop["session"])
                requests = [af.Content.from_dict(request) for request in stop["requests"]]
                messages = await common.all_answers([self._respond(request) for request in requests])
        except ChatClientContentFilterException:
            return await self._rounds.send(Finish("content_filter"))
        calls = [
            ToolCall(call.name, call.arguments or {}, call.call_id)
            for call in self._response.user_input_requests
        ]
        for call in calls:
            await self._rounds.send(call)
        if (reason := self._response.finish_reason) in ("length", "content_filter"):
            await self._rounds.send(Finish("length" if reason == "length" else "content_filter"))
        self._keep_session(kept, bool(calls))
        kept.finish(self._rounds.sent)

    def _load_session(self, kept: KeptSession) -> Any:
        """Its state is kept in three parts, since only the first holds for a history that was rewritten."""
        data, state = kept.data, kept.data.setdefault("state", {})
        if kept.starts_over:
            # A new id, since a history provider with a database of its own finds its messages by it.
            id = self._ctx.step_key(self._rounds.step_name("session"))
            return af.AgentSession.from_dict({"session_id": id, "state": state})
        # A failed turn can take back neither the waiting calls that it ran, nor what it wrote to a database.
        providers = [p for p in self._agent.context_providers if isinstance(p, af.HistoryProvider)]
        if data["unsettled"] or not all(isinstance(p, af.InMemoryHistoryProvider) for p in providers):
            kept.start_over_unless_finished()
        return af.AgentSession.from_dict(data | {"state": state | data["histories"] | data["unsettled"]})

    def _keep_session(self, kept: KeptSession, has_open_calls: bool) -> None:
        session = self._dump_session()
        state, before, unsettled = session["state"], kept.data["state"], {}
        histories = {key: state.pop(key) for key in self._histories if key in state}
        if has_open_calls:  # the framework notes in the state what it waits for
            unsettled = {key: value for key, value in state.items() if before.get(key) != value}
            state = {key: value for key, value in before.items() if key in state}
        kept.data |= session | {"state": state, "histories": histories, "unsettled": unsettled}

    def _dump_session(self) -> dict[str, Any]:
        data: dict[str, Any] = self._session.to_dict()
        check_state(data["state"])
        return data

    def _run_keywords(self, kept: KeptSession) -> dict[str, Any]:
        keywords = dict(self._options)
        if not self._has_hooks:
            return keywords
        options = keywords["options"] = self._settings | keywords.get("options", {})
        if kept.instructions:
            options["instructions"] = "\n".join(
                filter(None, [options.get("instructions"), kept.instructions])
            )
        tools = ToolCallRecorder(self._ctx, self._rounds, kept.data["state"], self._histories, self._is_plain)
        keywords["middleware"] = list(keywords.get("middleware") or ())
        agent = self._agent
        if agent.require_per_service_call_history_persistence or not has_only_history_providers(agent):
            self._agent = copy(agent)
            self._agent.context_providers = [*agent.context_providers, Innermost(self._models, tools)]
        else:
            keywords["middleware"] += [self._models, tools]
        if self._tools:
            given = af.normalize_tools(keywords.get("tools"))
            own = [getattr(tool, "name", "") for tool in [*self._agent.default_options["tools"], *given]]
            client_tools.check_names({tool.name for tool in self._tools}, own)
            # The run stops at a call of a tool that has no function.
            declared = [
                af.FunctionTool(
                    name=tool.name,
                    description=tool.description or "",
                    input_model=tool.parameters or client_tools.NO_PARAMETERS,
                )
                for tool in self._tools
            ]
            keywords["tools"] = given + declared
            if client_tools.is_forced(self._ctx.request):
                keywords["middleware"].insert(0, ForcedCall(declared))
        return keywords

    async def _run_round(self, messages: list[Any]) -> dict[str, Any] | None:
        rounds, has_format = self._rounds, bool(self._ctx.request.format)
        run = partial(self._agent.run, messages, session=self._session, **self._keywords)
        is_live = self._is_plain and not has_format
        if is_live:
            deltas = TextDeltas()
            async for update in (stream := run(stream=True)):
                await self._send([deltas.new_part_of(content) for content in update.contents])
            response = self._response = await stream.get_final_response()
        elif self._has_hooks:
            response = self._response = await run()
        else:  # the agents that a class of the user's own runs are recorded
            inner = InnerAgents(self._ctx, rounds, rounds.step_name("agent"))
            with inner.recording():
                response = self._response = await run()
            self._models = inner.models
        if not self._models.was_called and (usage := to_usage(response.usage_details)):
            await self._ctx.save(rounds.step_name("usage"), None, usage)
        await report_results(rounds, response.messages)
        requests = response.user_input_requests
        is_final = all(map(self._is_for_client, requests))
        said = [message for message in response.messages if message.role == "assistant" and not is_live]
        for message in (said[-1:] if is_final else []) if has_format else said:
            await self._send(message.contents)
            await rounds.send(BREAK)
        if is_final:
            return None
        return {"session": self._dump_session(), "requests": [request.to_dict() for request in requests]}

    async def _send(self, contents: list[Any]) -> None:
        for event in filter(None, map(to_event, contents)):
            await self._rounds.send(event)

    def _is_for_client(self, request: Any) -> bool:
        return request.type == "function_call" and any(tool.name == request.name for tool in self._tools)

    async def _respond(self, request: Any) -> Any:
        if self._is_for_client(request):  # a turn cannot both pause and end with a call
            return af.Message("tool", [af.Content.from_function_result(request.call_id, result=NOT_MADE)])
        content = await respond(self._rounds, request)
        return af.Message("tool" if content.type == "function_result" else "user", [content])


async def respond(rounds: RoundRunner, request: Any) -> Any:
    """The content that answers what an agent has stopped for."""
    if request.type == "function_approval_request":
        call = request.function_call
        approval = await rounds.approve(call.call_id, call.name, as_text(call.arguments or {}))
        return request.to_function_approval_response(approval.approved)
    if request.type != "function_call":
        message = f"The agent stopped for a {request.type}, which a client cannot answer here."
        raise GatewayError(message, status=500)
    question = f"What is the result of {request.name} with {as_text(request.arguments or {})}?"
    result = as_text(await rounds.ask(request.name, question, {}))
    return af.Content.from_function_result(request.call_id, result=result)


def _is_plain(agent: Any) -> bool:
    """Whether no code of the user's can change what the model says, or what a tool returns."""
    if type(agent) is not af.Agent:
        return False
    client = agent.client
    middleware = agent.middleware or any(
        getattr(client, name, None) for name in ("chat_middleware", "function_middleware")
    )
    return not middleware and has_only_history_providers(agent)
