"""ADK's events as the answer."""

import logging
from typing import Any

from gateway.backends.adapters.adk.contents import result_text
from gateway.backends.adapters.rounds import RoundRunner
from gateway.core.errors import SERVER_ERROR, GatewayError
from gateway.core.events import BREAK, Finish
from gateway.core.items import Picture, Reasoning, ToolCall
from gateway.pipeline.tools.values import as_text

log = logging.getLogger("gateway")

_FILTERED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY", "MODEL_ARMOR")
_EMPTY = ("STOP", "MODEL_RETURNED_NO_CONTENT")


class AdkAnswer:
    def __init__(
        self, rounds: RoundRunner, is_workflow: bool, last_only: bool, client_tools: set[str]
    ) -> None:
        """`last_only` leaves out all text but the last message."""
        self.open_calls: dict[str, tuple[Any, Any]] = {}  # that await a response, each with its event
        self.client_calls: list[ToolCall] = []
        self._client_tools = client_tools
        self._rounds = rounds
        self._is_workflow = is_workflow
        self._last_only = last_only
        self._held: list[str] = []
        self._output: str | None = None
        self._streamed: set[bool] = set()  # whether thoughts, and whether text, have come in pieces
        self._last_said: Any = None

    async def add(self, event: Any) -> None:
        if event.author == "user":
            return
        parts = (event.content and event.content.parts) or []
        if event.partial:
            for part in parts:
                if part.text:
                    self._streamed.add(bool(part.thought))
                    await self._rounds.send(Reasoning(part.text) if part.thought else part.text)
            return
        streamed, self._streamed = self._streamed, set()
        text = "".join([part.text for part in parts if part.text and not part.thought])
        for part in parts:
            await self._add_part(part, event, streamed)
        is_output = self._is_workflow and any("/" not in path for path in event.node_info.output_for or ())
        # What an agent says in a workflow is the next node's input. Other nodes' messages are for the user.
        if self._last_only or is_output or (self._is_workflow and event.author == event.node_info.name):
            self._held += [text] if text else []
        elif text:
            if False not in streamed:
                await self._rounds.send(text)
            await self._rounds.send(BREAK)
        if is_output:
            self._output = text if event.output is None else _output_text(event.output)
        if parts or event.error_code or event.output is not None:
            self._last_said = event

    async def send_held_text(self, is_final: bool) -> None:
        held, self._held = self._held, []
        if self._output is not None and is_final:
            held = [self._output]
        elif not is_final:  # a later node may yet rewrite it
            held = []
        for text in held[-1:] if self._last_only else held:
            await self._rounds.send(text)
            await self._rounds.send(BREAK)

    async def finish(self) -> None:
        """ADK reports some failures of a model in an event, and raises nothing."""
        if (event := self._last_said) is None:
            return
        reasons = {getattr(reason, "value", reason) for reason in (event.finish_reason, event.error_code)}
        if "MAX_TOKENS" in reasons:
            await self._rounds.send(Finish("length"))
        elif reasons.intersection(_FILTERED):
            await self._rounds.send(Finish("content_filter"))
        elif event.error_code and event.error_code not in _EMPTY:
            log.warning("An agent's model failed: %r", f"{event.error_code}: {event.error_message}")
            message = "The agent's model failed. The server's log has the cause."
            raise GatewayError(message, status=502, code=SERVER_ERROR)

    async def _add_part(self, part: Any, event: Any, streamed: set[bool]) -> None:
        if part.thought:
            if part.text and True not in streamed and not self._is_workflow:
                await self._rounds.send(Reasoning(part.text))
        elif (call := part.function_call) and call.id in (event.long_running_tool_ids or ()):
            if call.name in self._client_tools:
                self.client_calls.append(ToolCall(call.name, call.args or {}, call.id))
            else:
                self.open_calls[call.id] = call, event
        elif response := part.function_response:
            self.open_calls.pop(response.id, None)
            for begun in self._rounds.open_calls((event.node_info.path, event.author)):
                if (begun.id, begun.name) == (response.id, response.name):
                    return await self._rounds.report_call(begun, result_text(response.response))
        elif (blob := part.inline_data) and (blob.mime_type or "").startswith("image/"):
            await self._rounds.send(Picture(blob.data, blob.mime_type.removeprefix("image/")))


def _output_text(output: Any) -> str:
    parts = getattr(output, "parts", None)
    return as_text(output) if parts is None else "".join([p.text for p in parts if p.text and not p.thought])
