"""A framework's session, kept with the conversation, and which of the conversation's items it still lacks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gateway.backends.adapters import client_tools, common
from gateway.core.context import Context
from gateway.core.conversation import CONVERSATION_HEADER
from gateway.core.errors import GatewayError
from gateway.core.events import Event
from gateway.core.history import is_user_message, paired_calls
from gateway.core.items import Item, Message, Text, ToolCall, ToolResult, ToolRun, user_message
from gateway.core.json_values import check_json
from gateway.core.questions import pause_of
from gateway.core.turn import Turn
from gateway.runtime.durable.values import fingerprint

NOT_MADE = "This call was not made. Make it again if it is still needed."


class KeptSession:
    """Only a turn that ends well adds to the framework's history. What any other turn did is in the
    conversation's items, and so reaches the framework as new input.
    """

    def __init__(self, ctx: Context, owner: str, name: str, said: list[common.Said]) -> None:
        part = ctx.conversation.part(owner) if ctx.conversation.has_state else {}
        kept = self._kept = part.setdefault(f"{ctx.request.model}/{name}", {})
        self.data: dict[str, Any] = kept.setdefault("data", {})
        """The adapter's own JSON."""
        self.instructions = "\n\n".join([item.text for item in said if _is_system(item)])  # type: ignore[union-attr]
        self._items = items = [item for item in said if not _is_system(item)]
        self.open_calls: dict[str, str] = kept.get("open_calls", {})
        """The names of the client's calls with which the last answer ended, by id."""
        count = kept.get("count", 0)
        new: list[common.Said] | None = None
        if count and _digest(items[:count]) == kept["digest"]:
            new = self._after_own_answer(items[count:]) or None
        if count and new is None and not ctx.depth and CONVERSATION_HEADER in ctx.headers:
            # A client that names its conversation may send only what is new.
            new = items if all(is_user_message(item) for item in items) else None
        self.starts_over = new is None
        """The framework's history is not this conversation's, which may have been edited or compacted."""
        if new is None:
            new, self.open_calls = items, {}
        answered = {item.call_id for item in new if isinstance(item, ToolResult)}
        unmade = [ToolResult(id, [Text(NOT_MADE)]) for id in self.open_calls if id not in answered]
        self.new_items: list[common.Said] = [*unmade, *new]
        if isinstance(last := new[-1], Message) and last.role == "assistant":
            self.new_items.append(user_message("Continue."))

    def start_over_unless_finished(self) -> None:
        self._kept["count"] = 0

    def finish(self, answer: Sequence[Event]) -> None:
        """The framework now has every item, and its own answer."""
        self._kept |= {
            "count": len(self._items),
            "digest": _digest(self._items),
            "answer_size": sum(common.count_letters(event) for event in answer if isinstance(event, str)),
            "runs": [event.name for event in answer if isinstance(event, ToolRun)],
            "open_calls": {call.call_id: call.name for call in answer if isinstance(call, ToolCall)},
        }

    def _after_own_answer(self, items: list[common.Said]) -> list[common.Said]:
        """The answer is measured, not compared, since a protocol may have joined its messages or cut them."""
        left, results = self._kept["answer_size"], paired_calls(list[Item](items))
        new: list[common.Said] = []
        runs, own_results = Counter(self._kept["runs"]), set()
        for position, item in enumerate(items):
            if isinstance(item, ToolCall) and not new and (runs[item.name] > 0 or pause_of(item.call_id)):
                runs[item.name] -= 1
                own_results.add(results.get(position))
            elif isinstance(item, ToolCall) and not new and item.call_id in self.open_calls:
                continue
            elif isinstance(item, Message) and item.role == "assistant" and left > 0 and not new:
                left -= common.count_letters(item.text)
            elif position not in own_results:
                new.append(item)
        return new


def check_state(values: dict[str, Any]) -> None:
    try:
        check_json(values, "the session's state", takes_tuples=True)
    except TypeError as error:
        message = f"The agent's state cannot be saved: {error}."
        raise GatewayError(message, status=500, code="invalid_state") from None


def session_verdicts(turn: Turn, ctx: Context) -> dict[str, str]:
    return client_tools.verdicts(turn) | ({} if ctx.conversation.has_state else {"state": "ignored"})


def _is_system(item: common.Said) -> bool:
    return isinstance(item, Message) and item.role in ("system", "developer")


def _digest(items: list[common.Said]) -> str:
    """Of what stays the same when a client sends the items again."""
    return fingerprint(
        *(
            item.name
            if isinstance(item, ToolCall)
            else [getattr(item, "role", None), item.text, len(item.content)]
            for item in items
        )
    )
