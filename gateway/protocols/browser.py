"""What the AI SDK's stream and AG-UI share: a browser sends its whole chat, and only what is new counts."""

from collections.abc import Iterable

from msgspec import Struct

from gateway.core.items import (
    Audio,
    File,
    Image,
    Item,
    Message,
    Text,
    ToolCall,
    ToolResult,
    ToolRun,
)
from gateway.core.paths import without_indexes
from gateway.core.questions import Approval, approval_id_of, approval_in, question_in, replied_id
from gateway.core.turn import Turn
from gateway.protocols.media import media_of


class SentMessage(Struct):
    id: str  # of the stored item that would show that the server has it
    message: Message | None  # what can be taken from it, if it is new
    has_tool_calls: bool = False


class BrowserRequest(Struct, kw_only=True):
    turn: Turn  # with no input
    messages: list[SentMessage]
    replies: dict[str, Item]  # tool results and answers, by the id of their call or question
    regenerates: bool = False  # the last message is to be answered again
    insists_on_answers: bool = False  # they were sent on purpose, and are not left over in the history
    ignored: list[str] = []


def waiting_calls(items: Iterable[Item]) -> dict[str, Item]:
    """The calls and questions that have no reply among these items, by the id that a reply would name."""
    waiting: dict[str, Item] = {}
    for item in items:
        if type(item) is ToolCall:
            waiting[item.call_id] = item
        elif asked := question_in(item):
            waiting[asked[0]] = item
        elif id := replied_id(item):
            waiting.pop(id, None)
    return waiting


def fits(reply: Item, call: Item | None) -> bool:
    """A call takes a result, and a request for approval takes an approval."""
    return call is not None and (type(reply) is ToolResult) == (type(call) is ToolCall)


def open_calls(items: list[Item]) -> list[Item]:
    """The calls and questions at the end of a conversation. Earlier ones were passed over or asked again."""
    start = len(items)
    while start and (type(items[start - 1]) is ToolCall or question_in(items[start - 1])):
        start -= 1
    return items[start:]


def denial_in(item: Item) -> Approval | None:
    approval = approval_in(item)
    return None if approval is None or approval.approved else approval


class RunIds:
    """The id under which a browser is shown each tool run."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def __contains__(self, id: object) -> bool:
        return id in self._shown

    def note(self, id: str) -> str:
        self._shown.add(id)
        return id

    def of(self, run: ToolRun) -> tuple[str, bool]:
        """With whether its call is shown already, as a request for approval."""
        approval_id = approval_id_of(run)
        if approval_id in self._shown:
            return approval_id, True
        # Some model servers give every call the same id.
        return self.note((run.id or "") if run.call_id in self._shown else run.call_id), False


def reads_the_same(first: Message, second: Message) -> bool:
    """In all that a page is shown of them."""
    shown = [
        [
            part.text if isinstance(part, Text) else media_of(part, "")[0]
            for part in message.content
            if isinstance(part, (Text, Image, File, Audio))
        ]
        for message in (first, second)
    ]
    return shown[0] == shown[1]


def names_of(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(without_indexes, paths)))
