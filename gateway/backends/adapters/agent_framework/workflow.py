# mypy: allow-subclassing-any, disable-error-code="import-not-found, import-untyped"
"""One turn of an Agent Framework workflow. Its last checkpoint is kept with the conversation."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import agent_framework as af
import pydantic
from msgspec import json

from gateway.backends.adapters import common
from gateway.backends.adapters.agent_framework import values
from gateway.backends.adapters.agent_framework.contents import to_event, to_messages
from gateway.backends.adapters.agent_framework.copies import executors_of, for_one_turn
from gateway.backends.adapters.agent_framework.executors import RecordedExecutors, is_output
from gateway.backends.adapters.agent_framework.run import respond
from gateway.backends.adapters.rounds import RoundRunner
from gateway.backends.adapters.sessions import KeptSession
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import BREAK, Events, Finish

# Their key in a checkpoint's state. `WorkflowCheckpoint` documents it, but exports no constant for it.
_EXECUTOR_STATES = "_executor_state"
_WITH_TEXT = (af.Content, af.Message, af.AgentResponse)
_CALLS = ("function_call", "function_result", "function_approval_request", "function_approval_response")


def check_input(workflow: Any) -> None:
    if not any(
        _takes(workflow, sample) for sample in ([af.Message("user", [""])], af.Message("user", [""]), "")
    ):
        raise TypeError(
            "the workflow starts with neither messages nor text: run it in an `async def` of your own"
        )


class LatestCheckpoint:
    """A `CheckpointStorage` for one run of a workflow, which needs no more than this."""

    def __init__(self) -> None:
        self.latest: Any = None

    async def save(self, checkpoint: Any) -> Any:
        self.latest = checkpoint
        return checkpoint.checkpoint_id

    async def load(self, checkpoint_id: str) -> Any:
        return self.latest

    def forget(self) -> None:
        self.latest = None


class WorkflowRun:
    def __init__(self, workflow: Any, ctx: Context, options: dict[str, Any]) -> None:
        self._workflow = for_one_turn(workflow)
        self._ctx = ctx
        self._storage = LatestCheckpoint()
        self._options = options | {"checkpoint_storage": self._storage}
        # Not the workflow's name, which by default differs in each process.
        self._name = f"workflow/{workflow.start_executor_id}"
        self._rounds = RoundRunner(ctx, self._name)

    def events(self) -> Events:
        return self._rounds.events(self._run)

    async def _run(self) -> None:
        ctx, workflow = self._ctx, self._workflow
        kept = KeptSession(ctx, "agent_framework", self._name, await common.conversation(ctx))
        waiting = await self._restore(kept)
        RecordedExecutors(ctx, self._rounds, kept.instructions, self._storage.forget).attach(workflow)
        if waiting:
            result = await workflow.run(responses={waiting: to_messages(kept.new_items)}, **self._options)
        else:
            result = await workflow.run(self._input(kept.new_items), **self._options)
        while True:
            requests = sorted(result.get_request_info_events(), key=_order)
            is_final = not requests or (len(requests) == 1 and self._asks_for_next_turn(requests[0]))
            await self._send([event.data for event in result if is_output(event)], is_final)
            if is_final:
                break
            answers = await common.all_answers([self._answer(request) for request in requests])
            responses = {
                request.request_id: answer for request, answer in zip(requests, answers, strict=True)
            }
            result = await workflow.run(responses=responses, **self._options)
        if ctx.conversation.has_state:
            if self._storage.latest is None:  # the framework only logs why
                raise values.cannot_save("value for which the workflow could make no checkpoint")
            kept.data["state"] = values.encode(self._storage.latest.state)
            kept.data["waiting"] = values.encode(requests)
        kept.finish(self._rounds.sent)

    async def _restore(self, kept: KeptSession) -> str | None:
        """Returns the id of the request that this turn's messages answer, if there is one."""
        if "state" not in kept.data:
            return None
        workflow = self._workflow
        checkpoint = _checkpoint_of(workflow, values.decode(kept.data["state"]))
        checkpoint.pending_request_info_events = {
            request.request_id: request
            for request in values.decode(kept.data["waiting"])
            if not kept.starts_over and self._asks_for_next_turn(request)
        }
        await workflow.run(checkpoint_id=await self._storage.save(checkpoint), **self._options)
        for executor in executors_of(workflow) if kept.starts_over else ():
            if isinstance(executor, af.AgentExecutor):  # it gets the whole conversation again
                await executor.on_checkpoint_restore({})
        return next(iter(checkpoint.pending_request_info_events), None)

    def _asks_for_next_turn(self, request: Any) -> bool:
        """As a handoff's agent does after each of its replies."""
        asker = self._workflow.executors.get(request.source_executor_id)
        return isinstance(asker, af.AgentExecutor) and request.response_type == list[af.Message]

    def _input(self, items: list[common.Said]) -> Any:
        if _takes(self._workflow, messages := to_messages(items)):
            return messages
        from_user = [*takewhile(lambda message: message.role == "user", reversed(messages))]
        latest = from_user[::-1] or messages[-1:]
        contents = [content for message in latest for content in message.contents]
        if _takes(self._workflow, joined := af.Message("user", contents)):
            return joined
        if any(content.type not in ("text", "function_result") for content in contents):
            raise GatewayError("This agent takes only text.", param="input")
        return "\n".join(content.text or content.result or "" for content in contents)

    async def _send(self, outputs: list[Any], is_final: bool) -> None:
        messages = [contents for output in outputs for contents in _said_in(output)]
        for contents in (messages[-1:] if is_final else []) if self._ctx.request.format else messages:
            for event in filter(None, map(to_event, contents)):
                await self._rounds.send(event)
            await self._rounds.send(BREAK)
        reason = getattr(outputs[-1], "finish_reason", None) if outputs and is_final else None
        if reason in ("length", "content_filter"):
            await self._rounds.send(Finish("length" if reason == "length" else "content_filter"))

    async def _answer(self, request: Any) -> Any:
        data = request.data
        if isinstance(data, af.Content) and data.user_input_request and data.type != "text":
            return await respond(self._rounds, data)
        question = _as_question(data)
        if (kind := request.response_type) in _FROM_TEXT:
            return _FROM_TEXT[kind](await self._rounds.ask(request.source_executor_id, question, str))
        return await self._rounds.ask(request.source_executor_id, question, kind)


_FROM_TEXT: dict[Any, Any] = {
    af.Content: af.Content.from_text,
    af.Message: lambda text: af.Message("user", [text]),
    list[af.Message]: lambda text: [af.Message("user", [text])],
}


def _checkpoint_of(workflow: Any, state: dict[str, Any]) -> Any:
    """Of today's graph, and so are those of the workflows inside it: a deploy may add and drop executors."""
    states = {id: each for id, each in state.get(_EXECUTOR_STATES, {}).items() if id in workflow.executors}
    for id, saved in states.items():
        for key, inner in saved.items():
            if isinstance(inner, af.WorkflowCheckpoint) and isinstance(
                workflow.executors[id], af.WorkflowExecutor
            ):
                saved[key] = _checkpoint_of(workflow.executors[id].workflow, inner.state)
    return af.WorkflowCheckpoint(
        workflow.name, workflow.graph_signature_hash, state=state | {_EXECUTOR_STATES: states}
    )


def _takes(workflow: Any, input: Any) -> bool:
    return bool(workflow.get_start_executor().can_handle(af.WorkflowMessage(input, "")))


def _order(request: Any) -> str:
    """Questions are numbered in this order, and parallel executors ask in any."""
    return str(request.source_executor_id)


def _as_question(data: Any) -> str:
    """Messages in a request are shown by their text."""
    data = data.text if isinstance(data, _WITH_TEXT) else data
    return data if isinstance(data, str) else json.encode(data, enc_hook=_plain).decode()


def _plain(value: Any) -> Any:
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json")
    return value.text if isinstance(value, _WITH_TEXT) else str(value)


def _said_in(output: Any) -> Iterator[list[Any]]:
    """The contents of each message that `Workflow.as_agent()` would answer with."""
    entries = output.messages if isinstance(output, af.AgentResponse) else output
    entries = entries if isinstance(entries, list) else [entries]
    if all(isinstance(entry, af.Message) for entry in entries):
        for message in entries:
            calls = [each for each in message.contents if each.type in _CALLS and not each.informational_only]
            if message.role == "assistant" and not calls:
                yield message.contents
    else:
        yield [each if isinstance(each, af.Content) else af.Content.from_text(str(each)) for each in entries]
