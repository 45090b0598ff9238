# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""One turn of an ADK app."""

import os
from collections import defaultdict, deque
from contextlib import aclosing
from functools import partial
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.run_config import RunConfig, StreamingMode  # type: ignore[attr-defined, unused-ignore]
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.telemetry import ContentCapturingMode, TelemetryConfig
from google.genai import types

from gateway.backends.adapters import client_tools, common
from gateway.backends.adapters.adk.answer import AdkAnswer
from gateway.backends.adapters.adk.contents import dump, load, response_part, to_contents
from gateway.backends.adapters.adk.node_journal import NodeJournal
from gateway.backends.adapters.adk.recorder import CallRecorder, RequestAdditions
from gateway.backends.adapters.adk.session_service import ConversationSessions
from gateway.backends.adapters.adk.shapes import can_stream, is_one_conversation
from gateway.backends.adapters.adk.shared_keys import SharedKeys
from gateway.backends.adapters.rounds import RoundRunner
from gateway.backends.adapters.sessions import KeptSession
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events
from gateway.pipeline.tools.values import as_json

_SERVICES = ("artifact_service", "memory_service", "credential_service")
_CONFIRMATION = {
    "type": "object",
    "properties": {"confirmed": {"type": "boolean"}, "payload": {}},
    "required": ["confirmed"],
    "additionalProperties": False,
}


def _telemetry(with_content: bool) -> Any:
    """By default ADK puts prompts and tools' data into its spans, whatever the operator has chosen."""
    if with_content:  # only its newer conventions have the messages in the span
        return TelemetryConfig(
            capture_message_content=ContentCapturingMode.SPAN_ONLY,
            genai_semconv_stability_opt_in="experimental",
        )
    if "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS" in os.environ:
        return None
    return TelemetryConfig(capture_message_content=ContentCapturingMode.NO_CONTENT)


class AdkRun:
    def __init__(self, app: Any, ctx: Context, settings: dict[str, Any], options: dict[str, Any]) -> None:
        self._app = app
        self._ctx = ctx
        self._settings = settings
        self._options = options
        self._root = root = app.root_agent
        self._is_workflow = not isinstance(root, BaseAgent)
        self._tools = list(client_tools.offered(ctx.request).values()) if is_one_conversation(root) else []
        self._rounds = RoundRunner(ctx, root.name)
        self._answer = AdkAnswer(
            self._rounds, self._is_workflow, bool(ctx.request.format), {tool.name for tool in self._tools}
        )

    def events(self) -> Events:
        return self._rounds.events(self._run)

    async def _run(self) -> None:
        ctx, options = self._ctx, dict(self._options)
        kept = KeptSession(ctx, "adk", self._root.name, await common.conversation(ctx))
        user_id = options.pop("user_id", ctx.tenant)
        session_id = kept.data.setdefault("id", ctx.step_key("adk session"))
        self._shared = SharedKeys(ctx, self._rounds, f"{self._app.name}/{self._root.name}", user_id)
        sessions = self._sessions = ConversationSessions(
            kept, self._app.name, user_id, session_id, self._shared, ctx.add_usage
        )
        additions = RequestAdditions(kept.instructions, self._settings, self._tools)
        self._recorder = CallRecorder(ctx, self._rounds, additions, is_alone=not self._app.plugins)
        runner = Runner(
            app=self._app.model_copy(update={"plugins": [self._recorder, *self._app.plugins]}),
            session_service=sessions,
            **{name: options.pop(name) for name in _SERVICES if name in options},
        )
        is_live = can_stream(self._root) and not (self._app.plugins or ctx.request.format)
        mode = StreamingMode.SSE if is_live else StreamingMode.NONE
        config = (options.pop("run_config", None) or RunConfig()).model_copy(update={"streaming_mode": mode})
        if ctx.call_tracer and config.telemetry is None:
            config.telemetry = _telemetry(ctx.call_tracer.with_content)
        # The runner is not closed: that would close the toolsets and plugins, which all turns share.
        self._start = partial(runner.run_async, user_id=user_id, session_id=session_id, run_config=config)

        messages = deque([self._add_history(kept)])
        while messages:
            start = len(sessions.added)
            if stop := await self._rounds.run_round(partial(self._run_round, messages.popleft(), options)):
                if len(sessions.added) == start:  # the round is from the record
                    sessions.restore(stop["events"])
                messages += await self._messages_that_answer(stop["calls"])
            options = {}
        await self._answer.finish()
        for call in self._answer.client_calls:
            await self._rounds.send(call)
        sessions.keep_events()
        kept.finish(self._rounds.sent)

    def _add_history(self, kept: KeptSession) -> Any:
        """Puts the new items into the session, but for the message that starts the run."""
        contents = to_contents(kept.new_items, kept.open_calls)
        if contents[-1].parts[0].function_response and not is_one_conversation(self._root):
            contents.append(types.Content(role="user", parts=[types.Part(text="Continue.")]))
        # ADK gives the next message to the agent that spoke last, so a transfer outlasts others' answers.
        author = (is_one_conversation(self._root) and self._sessions.last_author) or self._root.name
        invocation = self._ctx.step_key("adk history")
        for content in contents[:-1]:
            by = "user" if content.role == "user" and not content.parts[0].function_response else author
            self._sessions.add(Event(invocation_id=invocation, author=by, content=content))
        return contents[-1]

    async def _run_round(self, message: Any, options: dict[str, Any]) -> dict[str, Any] | None:
        sessions, answer = self._sessions, self._answer
        # A turn cannot both pause and end with a call for the client. The model is told to call again.
        start, answer.open_calls, answer.client_calls = len(sessions.added), {}, []
        await self._shared.read()
        nodes = NodeJournal(self._ctx, self._rounds, sessions)
        if self._is_workflow and (restored := nodes.restore()):
            for event in restored:
                await answer.add(event)
            events = self._start(invocation_id=restored[0].invocation_id)
        else:
            events = self._start(new_message=message, **options)
        try:
            async with aclosing(events):
                async for event in events:
                    await answer.add(event)
                    if self._is_workflow:
                        await nodes.note(event)
        except Exception as error:
            await self._recorder.record_open_calls()
            if isinstance(error.__cause__, GatewayError):  # ADK wraps what a plugin raises
                raise error.__cause__ from None
            raise
        await self._recorder.record_open_calls()
        await answer.send_held_text(is_final=not answer.open_calls)
        if not answer.open_calls:
            return None
        calls = [
            [dump(call), event.node_info.name, event.author] for call, event in answer.open_calls.values()
        ]
        return {"events": sessions.added[start:], "calls": calls}

    async def _messages_that_answer(self, calls: list[Any]) -> list[Any]:
        """One for each agent. Outside a workflow, ADK gives a message to one agent and drops the rest."""
        parts = await common.all_answers([self._respond(call, node) for call, node, _ in calls])
        by_agent = defaultdict(list)
        for (_, _, author), part in zip(calls, parts, strict=True):
            by_agent[None if self._is_workflow else author].append(part)
        return [types.Content(role="user", parts=parts) for parts in by_agent.values()]

    async def _respond(self, data: dict[str, Any], node: str) -> Any:
        call = load(types.FunctionCall, data)
        return response_part(call.id, call.name, await self._response_to(call.name, call.args or {}, node))

    async def _response_to(self, name: str, arguments: dict[str, Any], node: str) -> dict[str, Any]:
        rounds = self._rounds
        if name == "adk_request_credential":
            message = (
                "The agent needs the user to sign in to one of its tools, which a client cannot do here."
            )
            raise GatewayError(message, status=500)
        if name == "adk_request_confirmation":
            call, request = arguments["originalFunctionCall"], arguments["toolConfirmation"]
            if (payload := request.get("payload")) is None:
                approval = await rounds.approve(call["id"], call["name"], as_json(call.get("args", {})))
                return {"confirmed": approval.approved}
            question = f"{request.get('hint', '')}\n\n{as_json(payload)}".strip()
            return dict(await rounds.ask(call["name"], question, _CONFIRMATION))
        if name == "adk_request_input":
            payload = arguments.get("payload")
            question = "\n\n".join(filter(None, [arguments.get("message"), payload and as_json(payload)]))
            value = await rounds.ask(node, question, arguments.get("response_schema") or {})
        else:
            value = await rounds.ask(name, f"What is the result of {name} with {as_json(arguments)}?", {})
        return value if isinstance(value, dict) else {"result": value}
