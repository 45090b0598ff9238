"""A framework's own record of its earlier answers, put back into the conversation that it is given.

The conversation decides what was said. But its items lack some of what a framework would remember: signed
reasoning, why a tool failed, and the tool runs that a client drops. So the conversation's state keeps the
framework's messages for each such answer. They stand in for that answer while it is still there, unchanged.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gateway.backends.adapters.common import Said
from gateway.core.context import Context
from gateway.core.events import Event
from gateway.core.history import is_user_message
from gateway.core.items import Message, ToolCall, ToolResult
from gateway.runtime.durable.values import fingerprint

MAX_KEPT_CHARS = 4 * 2**20  # well below the limit of a conversation's state


class OwnMessages(NamedTuple):
    json: str
    calls: list[ToolCall]  # for the client, whose results follow


class Transcript:
    def __init__(self, ctx: Context, owner: str, said: Sequence[Said]) -> None:
        """`owner` names the framework and the agent. `said` is from `common.conversation`."""
        has_state = ctx.conversation.has_state
        self.state: dict[str, Any] = (
            ctx.conversation.part(f"{owner}:{ctx.request.model}") if has_state else {}
        )
        """JSON that lasts between turns, if the conversation has state. The key `answers` is taken."""
        self.items: list[Said | OwnMessages] = []
        self._answers: dict[str, Any] = {}  # those that are still in the conversation
        # An answer is found by all that the user said before it, and by its number since the last of that.
        self._asked = ""
        self._number: int | None = 0  # None after an answer that was not found
        position = 0
        while position < len(said):
            position = self._read(said, position)

    def keep(self, messages: str | None, emitted: Sequence[Event]) -> None:
        """Record this turn's answer. `messages` is JSON, or None if its text says it all."""
        if messages and self._number is not None:
            self._answers[self._key] = {
                "text": _text_digest(event for event in emitted if isinstance(event, str)),
                "calls": [event.call_id for event in emitted if isinstance(event, ToolCall)],
                "messages": messages,
            }
        size = sum(len(answer["messages"]) for answer in self._answers.values())
        while size > MAX_KEPT_CHARS:
            size -= len(self._answers.pop(next(iter(self._answers)))["messages"])
        if self._answers:
            self.state["answers"] = self._answers
        else:
            self.state.pop("answers", None)

    @property
    def _key(self) -> str:
        return f"{self._asked}.{self._number}"

    def _read(self, said: Sequence[Said], start: int) -> int:
        """Take one item, or one of the framework's answers. Returns where the next begins."""
        item = said[start]
        if is_user_message(item):
            self._asked, self._number = fingerprint(self._asked, item.text), 0
        elif _is_in_answer(item) and self._number is not None:
            answer = self.state.get("answers", {}).get(self._key)
            if answer and (end := self._substitute(answer, said, start)):
                self._answers[self._key] = answer
                self._number += 1
                return end
            self._number = None
        self.items.append(item)
        return start + 1

    def _substitute(self, answer: dict[str, Any], said: Sequence[Said], start: int) -> int | None:
        awaited, end = set(answer["calls"]), start
        texts, calls = [], []
        results: list[Said] = []
        while end < len(said) and _is_in_answer(item := said[end]) and (awaited or not results):
            if isinstance(item, Message):
                texts.append(item.text)
            elif item.call_id in awaited and isinstance(item, ToolCall):
                calls.append(item)
            elif item.call_id in awaited:
                results.append(item)
                awaited.remove(item.call_id)
            end += 1
        if awaited or _text_digest(texts) != answer["text"]:
            return None
        self.items += [OwnMessages(answer["messages"], calls), *results]
        return end


def _is_in_answer(item: Said) -> bool:
    return isinstance(item, (ToolCall, ToolResult)) or item.role == "assistant"


def _text_digest(texts: Iterable[str]) -> str:
    """Protocols join an answer's messages in different ways, so white space does not count."""
    return fingerprint("".join("".join(texts).split()))
