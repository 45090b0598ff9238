"""What a graph's stream shows to the client.

The answer is the final state's new messages. Two things go out sooner: the tokens of live nodes, and each
tool's run, which a turn that fails or is cancelled must not forget.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage

from gateway.backends.adapters import common
from gateway.backends.adapters.langgraph.live import LiveMessages
from gateway.backends.adapters.langgraph.messages import digest, finish_reason, messages_in, said_in
from gateway.backends.adapters.langgraph.shape import GraphShape
from gateway.backends.adapters.langgraph.shown import Shown
from gateway.core.events import BREAK, Event, Finish, Progress
from gateway.core.items import Reasoning, ToolCall, ToolRun
from gateway.pipeline.tools.values import as_json

RESULT_LOST = "The tool ran, and the graph stopped before its result was kept."


class CallInState(NamedTuple):
    key: str  # unique in the turn, though some servers use an id again
    name: str
    arguments: str
    reply: AIMessage | None = None  # that made it
    repeat: int = 0  # how many replies so far have that one's text


class GraphOutput:
    def __init__(self, shape: GraphShape, shown: Shown, old_ids: list[str], only_answer: bool) -> None:
        """`old_ids` are those of the messages that the graph starts with. `only_answer` hides other text."""
        self.state: dict[str, Any] = {}
        self._shape = shape
        self._shown = shown
        self._last_id = old_ids[-1] if old_ids else None
        self._old_ids = set(old_ids)
        self._only_answer = only_answer
        self._live = LiveMessages(shown)
        self._calls: dict[str, CallInState] = {}  # the latest with each id
        self._started: dict[str, ToolRun] = {}  # by call id, as is the next
        self._unshown: dict[str, ToolRun] = {}  # tools that have finished in a node that has not

    @property
    def is_mid_message(self) -> bool:
        return self._live.is_open

    def events(self, namespace: tuple[str, ...], mode: str, data: Any) -> Iterator[Event]:
        if mode == "messages":
            if isinstance(data[0], AIMessageChunk) and self._shape.is_live(data[1]):
                yield from self._live.add(data[0])
        elif mode == "tools":
            yield from self._note_tool(data)
        elif mode == "tasks":  # a stock agent calls its model again, so what came before is final
            if not namespace and "input" in data and data["name"] == self._shape.model_node:
                yield from self._from_state(self.state, self._shape.keeps_replies)
        elif not self._shape.shares_messages(namespace):
            return
        elif mode == "updates":
            yield from self._from_updates(data)
        else:
            if not namespace:
                self.state = data
                yield from self._live.end()
            yield from self._from_state(data, False, with_results=not self._shape.rewrites_results)

    def at_pause(self) -> Iterator[Event]:
        """The person who is asked must see what the graph has said so far."""
        yield from self._live.end()
        yield from self._from_state(self.state, True)
        for id in [id for id in self._unshown if id in self._calls]:  # the pause may be abandoned
            run, key = self._unshown.pop(id), self._calls[id].key
            if not self._shown.has_run(key):
                self._shown.add_run(key, run)
                yield run

    def at_stop(self) -> Iterator[Event]:
        """The graph has failed or was cancelled."""
        yield from self._live.drop()
        for id, run in list(self._unshown.items()):
            if not (id in self._calls and self._shown.has_run(self._calls[id].key)):
                yield run
        for id, started in self._started.items():
            if id not in self._unshown and not (
                id in self._calls and self._shown.has_run(self._calls[id].key)
            ):
                yield self._shown.labelled(common.stopped_run(started.name, started.arguments, id))

    def note_result(self, id: str, name: str, result: Any) -> None:
        """A tool has returned. `result` is None if its node may yet change it."""
        if isinstance(result, ToolMessage) and id in self._calls and not self._shape.rewrites_results:
            failed = result.status == "error"
            self._unshown[id] = common.tool_run(name, self._calls[id].arguments, id, str(result.text), failed)
        else:
            self._unshown[id] = self._without_result(id, name)

    def at_end(self, structured: Any, clients_tools: Collection[str]) -> Iterator[Event]:
        yield from self._live.end()
        yield from self._from_state(self.state, structured is None)
        new = self._new_in(self.state)
        last = next((message for message in reversed(new) if isinstance(message, AIMessage)), None)
        if structured is not None:
            yield BREAK
            yield as_json(structured)
        elif new and isinstance(new[-1], ToolMessage) and self._shape.model_node and not _is_refused(new[-1]):
            if new[-1].status == "success":  # of a tool with `return_direct`, whose result is the answer
                yield str(new[-1].text)
        elif last and self._only_answer:
            yield from (part for part in said_in(last) if not isinstance(part, Reasoning))
        for id, call in self._calls.items():
            if call.name in clients_tools and not self._shown.has_run(call.key):
                yield ToolCall(call.name, call.arguments, id)
        if last and (reason := finish_reason(last)) != "stop":
            yield Finish(reason)

    def _new_in(self, state: Any) -> list[BaseMessage]:
        """Those after the last that was given. If a node has removed that one, after the last of a user's."""
        entries = state.get("messages") if isinstance(state, dict) else None
        new: list[BaseMessage] = []
        for entry in reversed(entries if isinstance(entries, list) else [entries]):
            new += messages_in([entry])
            if new and self._last_id and new[-1].id == self._last_id:
                break
        else:
            new = new[: next((i for i, each in enumerate(new) if isinstance(each, HumanMessage)), len(new))]
        return [message for message in reversed(new) if message.id not in self._old_ids]

    def _from_state(self, state: Any, with_text: bool, with_results: bool = True) -> Iterator[Event]:
        counts: Counter[str] = Counter()
        for message in self._new_in(state):
            if isinstance(message, AIMessage):
                counts[text := digest(message.text)] += 1
                if with_text and not self._shown.has_said(message.id, text, counts[text]):
                    yield from self._say(message)
                for call in message.tool_calls:
                    counts[key := digest(call["id"], call["name"])] += 1
                    self._calls[call["id"] or ""] = CallInState(
                        f"{key}.{counts[key]}", call["name"], as_json(call["args"]), message, counts[text]
                    )
            elif isinstance(message, ToolMessage) and with_results:
                yield from self._run_of(message)

    def _from_updates(self, updates: Any) -> Iterator[Event]:
        if self._shape.rewrites_results:
            return
        for update in updates.values():
            for change in update if isinstance(update, list) else [update]:
                messages = messages_in(change.get("messages")) if isinstance(change, dict) else []
                start = len(messages)
                while start and isinstance(messages[start - 1], ToolMessage):
                    start -= 1
                for message in messages[start:]:
                    if isinstance(message, ToolMessage) and message.tool_call_id in self._calls:
                        yield from self._run_of(message)

    def _say(self, message: AIMessage) -> Iterator[Event]:
        parts = [part for part in said_in(message) if isinstance(part, Reasoning) or not self._only_answer]
        self._shown.add_message(str(message.text), parts)
        yield from self._live.put([BREAK, *parts, BREAK])

    def _run_of(self, result: ToolMessage) -> Iterator[Event]:
        id = result.tool_call_id
        call = self._calls.get(id) or CallInState(digest(id), result.name or "tool", "{}")
        self._unshown.pop(id, None)
        if self._shown.has_run(call.key) or _is_refused(result):
            return
        reply = call.reply if self._shape.keeps_replies else None
        if reply and not self._shown.has_said(reply.id, digest(reply.text), call.repeat):
            yield from self._say(reply)
        run = common.tool_run(call.name, call.arguments, id, str(result.text), result.status == "error")
        self._shown.add_run(call.key, run)
        yield from self._live.put([run])

    def _note_tool(self, event: dict[str, Any]) -> Iterator[Event]:
        id = event["tool_call_id"]
        if event["event"] == "tool-started":
            self._started[id] = self._without_result(id, event["tool_name"])
            yield Progress(f"Running {event['tool_name']}")
        elif event["event"] == "tool-finished" and id in self._started:
            self._unshown.setdefault(id, self._started.pop(id))
        elif event["event"] == "tool-error":
            self._started.pop(id, None)

    def _without_result(self, id: str, name: str) -> ToolRun:
        # Its arguments may hold what was injected, so only those that the model wrote are shown.
        return ToolRun(name, self._calls[id].arguments if id in self._calls else "{}", id, output=RESULT_LOST)


def _is_refused(result: ToolMessage) -> bool:
    """Whether a person answered in the tool's place."""
    return result.additional_kwargs.get("lc_source") == "hitl_interrupt_decision"
