"""Shows an answer's files as links, in a protocol that has no part for a file."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from gateway.core.encoder import Emit, Encoder, Listener
from gateway.core.events import Usage
from gateway.core.items import Citation, Item, Message, Part, Text
from gateway.core.outcome import Answer, Outcome

_MARKUP = re.compile(r"[\\\[\]<>`*&]")


class FileLinks(Encoder):
    """Each file becomes a Markdown link in the text, which every client shows, and a citation of its URL.

    Text that must be JSON gets only the citation.
    """

    def __init__(self, inner: Encoder, url_of: Callable[[str], str], only_json: bool) -> None:
        self.keep_alive = inner.keep_alive
        self._inner = inner
        self._url_of = url_of
        self._only_json = only_json

    def begin(self, emit: Emit, usage: Usage) -> None:
        self._inner.begin(emit, usage)

    def listener(self, index: int) -> Listener:
        return _LinkingListener(self._inner.listener(index), self)

    def end(self, outcome: Outcome) -> bytes:
        return self._inner.end(outcome)

    def body(self, outcome: Outcome) -> bytes:
        return self._inner.body(replace(outcome, answers=list(map(self.linked_answer, outcome.answers))))

    def link(self, file: Citation) -> tuple[str, Citation]:
        """The text to put in its place, and the citation of that."""
        url, title = self._url_of(file.file_id or ""), _MARKUP.sub(r"\\\g<0>", file.title)
        return "" if self._only_json else f"\n\n[{title}]({url})\n\n", Citation(url, file.title)

    def linked_answer(self, answer: Answer) -> Answer:
        return replace(answer, items=list(map(self.linked_item, answer.items)))

    def linked_item(self, item: Item) -> Item:
        if type(item) is not Message:
            return item
        return replace(item, content=list(map(self._linked_part, item.content)))

    def _linked_part(self, part: Part) -> Part:
        if type(part) is not Text or not any(citation.file_id for citation in part.citations or ()):
            return part
        pieces, citations, copied, added = [], [], 0, 0
        for citation in part.citations or ():  # they are in the order in which they came
            start, end = citation.start or 0, citation.end or 0
            if citation.file_id:
                text, citation = self.link(citation)
                pieces += [part.text[copied:end], text]
                copied = max(copied, end)
                citations.append(replace(citation, start=copied + added, end=copied + added + len(text)))
                added += len(text)
            elif citation.url is not None and end > copied:
                citations.append(replace(citation, start=start + added * (start >= copied), end=end + added))
            else:
                citations.append(citation)
        return replace(part, text="".join([*pieces, part.text[copied:]]), citations=citations)


class _LinkingListener(Listener):
    def __init__(self, inner: Listener, links: FileLinks) -> None:
        self._inner = inner
        self._links = links
        for name in _UNCHANGED:  # the inner one's own methods, so that text pays for no further call
            setattr(self, name, getattr(inner, name))

    def citation(self, citation: Citation) -> None:
        if citation.file_id:
            text, citation = self._links.link(citation)
            if text:
                self._inner.text(text, None)
        self._inner.citation(citation)

    def item_closed(self, item: Item) -> None:
        self._inner.item_closed(self._links.linked_item(item))

    def finished(self, answer: Answer) -> None:
        self._inner.finished(self._links.linked_answer(answer))


_UNCHANGED = [name for name in vars(Listener) if name[0] != "_" and name not in vars(_LinkingListener)]
