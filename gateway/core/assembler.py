"""Folds a backend's events into items, and tells a listener as they take shape."""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import Struct, ValidationError, json
from msgspec.structs import replace

from gateway.core.encoder import Listener
from gateway.core.events import Arguments, Break, Event, Finish, Progress, Usage
from gateway.core.ids import IdMaker, new_id
from gateway.core.items import (
    BaseItem,
    Citation,
    Item,
    ItemStatus,
    Message,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolRun,
    id_prefix,
    merged,
)
from gateway.core.outcome import Answer
from gateway.core.vendor_fields import VendorFields

# Each event counts for this much besides its text, so that an endless run of empty ones meets the limit.
EVENT_WEIGHT = 8

_SILENT = Listener()
_decoder: Callable[[type], json.Decoder[Any]] = cache(json.Decoder)


class Assembler:
    def __init__(
        self,
        make_id: IdMaker = new_id,
        listener: Listener = _SILENT,
        answer: Answer | None = None,
        size: int = 0,
    ) -> None:
        """`answer` and `size` are those of an earlier assembler to go on from."""
        self.answer = answer or Answer()
        self.listener = listener
        self.size = size  # about the characters held
        self.has_usage = self.answer.usage.total_tokens > 0
        self.deltas = 0  # of the items and parts that have closed
        self._make_id = make_id
        self._item: Item | None = None
        self._part: Text | Refusal | None = None
        self._pieces: list[str] = []
        self._cited_up_to = 0
        self._measured = (0, 0)  # how many of the open part's pieces, and their length

    def feed(self, event: Event) -> None:
        self.size += EVENT_WEIGHT
        if isinstance(event, str):
            if event:
                if type(self._part) is not Text:
                    self._open_part(Text(""))
                self._keep(event)
                self.listener.text(event, None)
        elif isinstance(event, Usage):
            _weighed(event)
            self.answer.usage += event
            self.has_usage = True
        elif isinstance(event, Reasoning):
            self._add_reasoning(event)
        elif isinstance(event, Arguments):
            self._add_arguments(event.text)
        elif isinstance(event, Finish):
            _weighed(event)
            self.close("completed" if event.reason == "stop" else "incomplete")
            self.answer.finish = event
        elif isinstance(event, Break):
            self.close()
        elif isinstance(event, Text):
            self._add_text(event)
        elif isinstance(event, Refusal):
            if type(self._part) is not Refusal:
                self._open_part(Refusal(""))
            self._keep(event.text)
            self.listener.refusal(event.text)
        elif isinstance(event, Citation):
            self._add_citation(event)
        elif isinstance(event, VendorFields):
            self.listener.vendor_fields(event)
        elif isinstance(event, Progress):
            self.size += _weighed(event)
            self.listener.progress(event.text)
        elif isinstance(event, BaseItem):
            self._add_item(event)
        else:
            raise TypeError(f"cannot yield {type(event).__name__}: yield text, or one of gateway's parts")

    def close(self, status: ItemStatus = "completed") -> None:
        """Close the open item, if there is one."""
        item = self._item
        if item is None:
            return
        self.close_part()
        if isinstance(item, Reasoning):
            item.text = self._take()
        elif isinstance(item, ToolCall):
            if not self._pieces and item.kind != "custom" and status == "completed":
                self._add_arguments("{}")
            item.arguments = self._take()
        item.status = status
        self._item = None
        self.answer.items.append(item)
        self.listener.item_closed(item)

    def _open(self, item: Item) -> None:
        self.close()
        # More output overrules an earlier finish, such as that of a model which an agent relayed.
        self.answer.finish = Finish()
        item.id = item.id or self._make_id(id_prefix(item))
        item.status = "in_progress"
        self.listener.item_opened(item)
        self._item = item

    def _open_part(self, part: Text | Refusal) -> None:
        self.close_part()
        if type(self._item) is not Message:
            self._open(Message("assistant"))
        self._part = part
        self._cited_up_to, self._measured = 0, (0, 0)
        self.listener.part_opened(part)

    def close_part(self) -> None:
        part, self._part = self._part, None
        if part is not None:
            assert isinstance(self._item, Message)
            part.text = self._take()
            self._item.content.append(part)
            self.listener.part_closed(part)

    def _open_text(self) -> Text:
        if type(self._part) is not Text:
            self._open_part(Text(""))
        assert isinstance(self._part, Text)
        return self._part

    def _keep(self, piece: str) -> None:
        if not piece.isascii():
            piece.encode()  # a lone surrogate fails here, as the backend's fault, and not in the commit
        self._pieces.append(piece)
        self.size += len(piece)

    def _take(self) -> str:
        text = "".join(self._pieces)
        self.deltas += len(self._pieces)
        self._pieces.clear()
        return text

    def _add_text(self, event: Text) -> None:
        if event.logprobs or event.native:
            self.size += _weighed(event) // 4  # leaves room for 100,000 tokens of 20 alternatives
        part = self._open_text()
        part.native = merged(part.native, event.native)
        if event.logprobs:
            part.logprobs = part.logprobs or []
            part.logprobs += event.logprobs
        if event.text or event.logprobs:
            self._keep(event.text)
            self.listener.text(event.text, event.logprobs)
        for citation in event.citations or ():
            self._add_citation(citation)

    def _add_citation(self, citation: Citation) -> None:
        self.size += _weighed(citation)
        part = self._open_text()
        if (citation.url is not None or citation.file_id) and (
            citation.start is None or citation.end is None
        ):
            count, length = self._measured
            length += sum(map(len, self._pieces[count:]))
            self._measured = len(self._pieces), length
            # A file has a place in the text, and is no source for what came before it.
            citation = replace(citation, start=length if citation.file_id else self._cited_up_to, end=length)
        if not citation.file_id:
            self._cited_up_to = citation.end or self._cited_up_to
        part.citations = part.citations or []
        part.citations.append(citation)
        self.listener.citation(citation)

    def _add_reasoning(self, event: Reasoning) -> None:
        item = self._item
        if event.signature or event.native:
            _weighed(event)
        if isinstance(item, Reasoning):
            item.signature = event.signature or item.signature
            item.native = merged(item.native, event.native)
        else:
            self._open(replace(event, text=""))
        if event.text:
            self._keep(event.text)
            self.listener.reasoning(event.text)

    def _add_arguments(self, text: str) -> None:
        if not isinstance(self._item, ToolCall):
            raise TypeError("arguments came with no tool call open")
        if text:
            self._keep(text)
            self.listener.arguments(text)

    def _add_item(self, item: Item) -> None:
        size = _weighed(item)
        if isinstance(item, Message):
            self._open(replace(item, content=[]))
            for part in item.content:
                if not isinstance(part, (Text, Refusal)):
                    raise TypeError(f"an answer's message cannot hold {type(part).__name__}")
                self.close_part()
                self.feed(part)
        elif isinstance(item, ToolCall):
            self._open(replace(item, arguments="", call_id=item.call_id or new_id("call")))
            self._add_arguments(item.arguments)
        else:
            item = replace(item)
            if isinstance(item, ToolRun):
                item.call_id = item.call_id or new_id("call")
            self.size += size
            self._open(item)
            self.close()


def _weighed(event: Struct) -> int:
    """Its size as JSON. A struct takes any value, and one that cannot be read back must not be stored."""
    data = json.encode(event)
    try:
        _decoder(type(event)).decode(data)
    except ValidationError as error:
        raise TypeError(f"cannot yield this {type(event).__name__}: {error}") from None
    return len(data)
