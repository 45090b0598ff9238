"""A graph's thread in a conversation: what it keeps between turns, and which messages it has yet to get."""

from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from msgspec import Struct

from gateway.backends.adapters.common import Said, count_letters
from gateway.backends.adapters.langgraph.messages import digest, to_messages
from gateway.backends.adapters.langgraph.saver import ROOT, in_order_of
from gateway.core.items import Item, Message, ToolCall, ToolResult
from gateway.core.questions import ASK_FUNCTION

INSTRUCTIONS_ID = "gateway-instructions-"
NO_RESULT = "This call has no result: it was not approved, or its turn ended first."


class Heard(Struct):
    """How much of the conversation a thread has got."""

    messages: list[str] = []  # a digest of each that is not the assistant's, after the instructions
    letters: int = 0  # of the assistant's text since the last of those


class ThreadInput:
    """The conversation, set against a thread."""

    def __init__(self, said: list[Said], new_items: list[Item]) -> None:
        leading = list(takewhile(_is_instruction, said))
        self.instructions = to_messages(leading)
        for number, message in enumerate(self.instructions):
            message.id = f"{INSTRUCTIONS_ID}{number}"
        self._said = said[len(leading) :]
        self._positions = [index for index, item in enumerate(self._said) if _is_clients(item)]
        self._digests = [_digest_of(self._said[index]) for index in self._positions]
        new = sum(_is_clients(item) and not any(item is each for each in leading) for item in new_items)
        self._earlier = max(0, len(self._positions) - new)  # how many of those came before this turn

    def whole(self) -> list[BaseMessage]:
        return self.instructions + to_messages(self._said)

    def after(
        self, thread: list[BaseMessage], heard: Heard | None, was_cut_off: bool, is_ours: bool
    ) -> tuple[list[BaseMessage], Heard]:
        """The messages that the thread should have as the graph starts, and what it has heard then."""
        own = [message for message in thread if not (message.id or "").startswith(INSTRUCTIONS_ID)]
        last = self._positions[-1] + 1 if self._positions else 0
        letters_given = _letters(self._said[last:])
        known = self._overlap(heard.messages, was_cut_off) if heard else 0
        if heard and known:
            new = self._after_own_answer(self._positions[known - 1] + 1, heard.letters, own, was_cut_off)
            if not new and was_cut_off:  # the client sends its request again
                new = self._said[last - 1 : last]
            now = Heard(heard.messages + self._digests[known:], letters_given)
        elif own and not (is_ours and self._earlier):  # the client sends only what is new
            new = self._said[self._positions[self._earlier] :] if self._positions[self._earlier :] else []
            now = Heard((heard.messages if heard else []) + self._digests[self._earlier :], letters_given)
        else:
            new = []
        if not new:  # the thread is empty, or the client has edited or compacted the conversation
            return self.whole(), Heard(self._digests, letters_given)
        return self.instructions + _with_calls_closed(own + to_messages(new)), now

    def _overlap(self, heard: list[str], was_cut_off: bool) -> int:
        """How many of the first messages are the last that were heard. A client may drop older ones."""
        most = len(self._digests) if was_cut_off else self._earlier
        for count in range(min(most, len(heard)), 0, -1):
            if self._digests[count - 1] == heard[-1] and self._digests[:count] == heard[-count:]:
                return count
        return 0

    def _after_own_answer(
        self, start: int, letters: int, thread: list[BaseMessage], was_cut_off: bool
    ) -> list[Said]:
        """Each protocol hands an answer back in its own shape, so its text is known by its length."""
        answer = list(takewhile(lambda item: not _is_clients(item), self._said[start:]))
        calls = {call["id"] for m in thread if isinstance(m, AIMessage) for call in m.tool_calls}
        results = {message.tool_call_id for message in thread if isinstance(message, ToolMessage)}
        wanted, new = calls - results, []
        # A reply that was cut short reached the client, and not the thread.
        texts = [m.text for m in thread if was_cut_off and isinstance(m, AIMessage)]
        kept = "".join("".join(texts).split())
        for item in answer:
            if isinstance(item, Message):
                if letters <= 0 or (was_cut_off and "".join(item.text.split()) not in kept):
                    new.append(item)
                letters -= _letters([item])
            elif isinstance(item, ToolResult):
                new += [item] if item.call_id in wanted else []  # type: ignore[list-item]
            elif was_cut_off and item.call_id not in calls and item.name != ASK_FUNCTION:
                wanted.add(item.call_id)  # it ran in a node that did not finish
                new.append(item)  # type: ignore[arg-type]
        return [*new, *self._said[start + len(answer) :]]


def to_kept(namespaces: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """What the next turn needs, in a form that differs little from what the last turn kept.

    A subgraph's namespace has a task's id in it, unless the subgraph has a memory of its own. Instructions
    are held apart, since a change at the start of a list would store all of it again.
    """
    kept = {}
    for name, saved in namespaces.items():
        if ":" not in name and (latest := saved["latest"]):
            old = before[name]["latest"]["channel_values"] if name in before else {}
            channels, instructions = in_order_of(old, latest["channel_values"]), []
            if name == ROOT and type(messages := channels.get("messages")) is list:
                instructions = list(takewhile(_is_saved_instruction, messages))
                channels["messages"] = messages[len(instructions) :]
            kept[name] = saved | {
                "latest": latest | {"channel_values": channels},
                "instructions": instructions,
            }
    return in_order_of(before, kept)


def from_kept(kept: dict[str, Any]) -> dict[str, Any]:
    if not (kept and (instructions := kept[ROOT]["instructions"])):
        return kept
    latest = kept[ROOT]["latest"]
    channels = latest["channel_values"] | {"messages": instructions + latest["channel_values"]["messages"]}
    return kept | {ROOT: kept[ROOT] | {"latest": latest | {"channel_values": channels}}}


def _letters(items: list[Said]) -> int:
    return sum(count_letters(item.text) for item in items if isinstance(item, Message))


def _is_instruction(item: Said) -> bool:
    return isinstance(item, Message) and item.role in ("system", "developer")


def _is_saved_instruction(data: Any) -> bool:
    return type(data) is dict and "class" in data and str(data["value"].get("id")).startswith(INSTRUCTIONS_ID)


def _is_clients(item: Item) -> bool:
    return isinstance(item, Message) and item.role != "assistant" and bool(item.content)


def _digest_of(item: Said) -> str:
    assert not isinstance(item, ToolCall)
    return digest(item.text, len(item.content))


def _with_calls_closed(messages: list[BaseMessage]) -> list[BaseMessage]:
    """A model server refuses a call that has no result, and a graph might yet make it."""
    closed: list[BaseMessage] = []
    waiting: list[str | None] = []
    for message in [*messages, None]:
        if isinstance(message, ToolMessage):
            waiting = [id for id in waiting if id != message.tool_call_id]
        else:
            closed += [
                ToolMessage(NO_RESULT, tool_call_id=id, status="error", id=f"no-result-{len(closed)}-{id}")
                for id in waiting
            ]
            waiting = [call["id"] for call in message.tool_calls] if isinstance(message, AIMessage) else []
        closed += [message] if message else []
    return closed
