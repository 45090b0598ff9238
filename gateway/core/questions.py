"""An agent's questions and approvals as the items that clients get, and the answers that they send."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import Any

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from gateway.core.history import paired_calls
from gateway.core.items import Item, Message, Opaque, Reasoning, Text, ToolCall, ToolResult, ToolRun

ASK_FUNCTION = "request_input"
APPROVAL_REQUEST, APPROVAL_RESPONSE = "mcp_approval_request", "mcp_approval_response"
APPROVALS_PROTOCOL = "responses"  # in whose items approvals are kept
_WITHOUT_APPROVALS = ("chat", "messages", "completions", "tgi")

# The id of a pause, then the question's number in it. Chat takes call ids of up to 40 characters.
_QUESTION_ID = re.compile(r"(?:ask_|mcpr_ask_)([0-9a-f]{32})[0-9a-f]{1,4}")


class ToolUse(Struct, omit_defaults=True):
    name: str
    arguments: str
    server: str


class Question(Struct, omit_defaults=True):
    step: str  # unique in its run
    name: str
    text: str
    schema: dict[str, Any]
    tool: ToolUse | None = None  # if it asks to approve a call


class Approval(Struct, omit_defaults=True):
    approved: bool
    reason: str | None = None
    request_id: str | None = None  # of the `mcp_approval_request`, for the call's own item

    def __bool__(self) -> bool:
        return self.approved

    def label(self, run: ToolRun) -> ToolRun:
        """Mark a run as the one that this allowed, so that later turns see that it was made."""
        if self.request_id:
            run.native = {**(run.native or {}), APPROVALS_PROTOCOL: {"approval_request_id": self.request_id}}
        return run


def approval_id_of(run: ToolRun) -> str | None:
    """The id of the approval request that allowed it."""
    return run.native_to(APPROVALS_PROTOCOL).get("approval_request_id")


class _Asked(Struct):
    name: str
    question: str
    schema: dict[str, Any]


class SentAnswer(Struct):
    question_id: str
    pause_id: str
    text: str  # JSON, or plain text
    reason: str | None = None
    is_error: bool = False  # the client could not put the question to anybody


def question_item(question: Question, pause_id: str, number: int, protocol: str) -> tuple[str, Item]:
    """With the id that its answer will name."""
    id, tool = f"ask_{pause_id}{number:x}", question.tool
    if tool and protocol not in _WITHOUT_APPROVALS:
        fields = {"server_label": tool.server, "name": tool.name, "arguments": tool.arguments}
        native = {APPROVALS_PROTOCOL: {"type": APPROVAL_REQUEST, **fields}}
        return f"mcpr_{id}", Opaque(id=f"mcpr_{id}", native=native)
    return id, ToolCall(ASK_FUNCTION, _Asked(question.name, question.text, question.schema), id)


def with_id(question: Item, id: str) -> Item:
    return replace(question, call_id=id) if type(question) is ToolCall else replace(question, id=id)


def question_in(item: Item) -> tuple[str, Question] | None:
    """The question that a whole output item asks, with the id that its answer must name."""
    if not (id := question_id_of(item)) or not pause_of(id):
        return None
    if type(item) is ToolCall:
        try:
            asked = json.decode(item.arguments, type=_Asked)
        except (DecodeError, RecursionError):  # a client has put it in the conversation
            return None
        return id, Question("", asked.name, asked.question, asked.schema)
    fields = item.native_to(APPROVALS_PROTOCOL)
    tool = ToolUse(fields["name"], fields["arguments"], fields["server_label"])
    return id, Question("", tool.name, f"Run {tool.name} with {tool.arguments}?", {"type": "boolean"}, tool)


def answer_item(question_id: str, text: str) -> Item:
    """`text` is JSON. For a question that asks for a string, plain text will do."""
    return ToolResult(question_id, [Text(text)])


def approval_item(question_id: str, approved: bool, reason: str | None = None) -> Item:
    fields = {"type": APPROVAL_RESPONSE, "approval_request_id": question_id, "approve": approved}
    return Opaque(native={APPROVALS_PROTOCOL: fields | ({"reason": reason} if reason else {})})


def approval_in(item: Item) -> Approval | None:
    fields = item.native_to(APPROVALS_PROTOCOL)
    if fields.get("type") != APPROVAL_RESPONSE:
        return None
    return Approval(fields["approve"], fields.get("reason"), fields["approval_request_id"])


def declined(reason: str | None) -> str:
    return f"The user declined this call. {reason or ''}".rstrip()


def pause_of(question_id: str | None) -> str | None:
    match = _QUESTION_ID.fullmatch(question_id or "")
    return match[1] if match else None


def split_replies(items: list[Item]) -> tuple[list[SentAnswer], bool, set[str]]:
    """The answers since the assistant last spoke, whether other input came with them, and the pauses that
    the assistant's last items belong to.
    """
    answers, has_other_input, asked = [], False, set()
    end = len(items)
    while end and not _ends_an_answer(items[end - 1]):
        end -= 1
        if answer := _as_answer(items[end]):
            answers.append(answer)
        else:
            has_other_input = True
    while end and (pause := pause_of(question_id_of(items[end - 1]))):
        asked.add(pause)
        end -= 1
    return answers[::-1], has_other_input, asked


def last_replied_ids(items: list[Item]) -> list[str]:
    """What the tool results and approvals since the assistant last spoke reply to."""
    replies = takewhile(lambda item: not _ends_an_answer(item), reversed(items))
    return [id for item in replies if (id := replied_id(item)) is not None]


def replied_id(item: Item) -> str | None:
    if type(item) is ToolResult:
        return item.call_id
    approval = approval_in(item)
    return approval.request_id if approval is not None else None


class RepeatedQuestions:
    """An answer to one of several questions gets the others again, under new ids. Either id answers them."""

    def __init__(self) -> None:
        self.first_ids: dict[str, str] = {}  # of each question's first copy, by the id of every copy
        self.answered: dict[str, str] = {}  # the id that its answer named, by its first id
        self._contents: dict[str, object] = {}  # by first id
        self._open: defaultdict[object, dict[str, None]] = defaultdict(dict)  # first ids, by their content
        self._may_repeat: dict[object, list[str]] = {}  # those that were open at the last answer

    def is_repeat(self, item: Item) -> bool:
        """Call it for each item, in order."""
        if answer := _as_answer(item):
            first = self.first_ids.get(answer.question_id, "")
            self.answered[first], self._may_repeat = answer.question_id, {}
            self._open[self._contents.get(first)].pop(first, None)
        elif asked := question_in(item):
            id, question = asked
            content = (pause_of(id), question.name, question.text)
            if content not in self._may_repeat:
                self._may_repeat[content] = list(self._open[content])
            first = self.first_ids[id] = earlier.pop(0) if (earlier := self._may_repeat[content]) else id
            self._open[content][first], self._contents[first] = None, content
            return first != id
        return False


def without_repeated_questions(items: list[Item]) -> list[Item]:
    """Of each question, the copy that was answered stays, or else the first."""
    questions = RepeatedQuestions()
    if not sum(map(questions.is_repeat, items)):
        return items
    kept = {questions.answered.get(first, first) for first in questions.first_ids.values()}
    return [item for item in items if (id := question_id_of(item)) not in questions.first_ids or id in kept]


def with_unanswered_questions_closed(items: list[Item]) -> list[Item]:
    """A model server refuses a history in which a call has no result."""
    if not any(
        type(item) is Opaque or (type(item) is ToolCall and item.name == ASK_FUNCTION) for item in items
    ):
        return items
    items = without_repeated_questions(items)
    answered, closed = paired_calls(items), []
    for position, item in enumerate(items):
        closed.append(item)
        if type(item) is ToolCall and position not in answered and pause_of(item.call_id):
            closed.append(ToolResult(item.call_id, [Text("The user did not answer.")]))
    return closed


def question_id_of(item: Item) -> str | None:
    if type(item) is ToolCall:
        return item.call_id
    return item.id if item.native_to(APPROVALS_PROTOCOL).get("type") == APPROVAL_REQUEST else None


def _ends_an_answer(item: Item) -> bool:
    if type(item) is Message:
        return item.role == "assistant"
    return isinstance(item, (Reasoning, ToolRun)) or question_id_of(item) is not None


def _as_answer(item: Item) -> SentAnswer | None:
    if type(item) is ToolResult and (pause := pause_of(item.call_id)):
        return SentAnswer(item.call_id, pause, item.text, is_error=item.is_error)
    if (approval := approval_in(item)) is not None and (pause := pause_of(id := approval.request_id or "")):
        return SentAnswer(id, pause, json.encode(approval.approved).decode(), approval.reason)
    return None
