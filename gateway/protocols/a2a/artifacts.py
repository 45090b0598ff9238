"""One turn's output as artifacts: all its text is one, and each file, picture, source or call is another."""

from typing import Any, Self

from msgspec import Struct

from gateway.core.assembler import Assembler
from gateway.core.encoder import Listener
from gateway.core.files import file_link
from gateway.core.items import Citation, Item, Logprob, Picture, ToolCall
from gateway.core.questions import question_in
from gateway.models import a2a as wire


class ArtifactChange(Struct):
    artifact: wire.Artifact
    append: bool = False
    is_last: bool = False


class ProgressReport(Struct):
    number: int
    text: str


class TurnArtifacts(Listener):
    """It holds the output so far, and the changes that have not been taken yet."""

    def __init__(self, response_id: str, base_url: str) -> None:
        self.latest_progress: ProgressReport | None = None
        self._response_id = response_id
        self._base_url = base_url
        self._pieces: list[str] = []
        self._others: list[wire.Artifact] = []
        self._item_starts: list[tuple[int, int]] = []  # the lengths of those two lists when each item opened
        self._changes: list[ArtifactChange | ProgressReport] = []
        self._reported_pieces = 0  # that are in a change
        self._has_text_artifact = False  # in a change

    def with_items(self, items: list[Item]) -> Self:
        """Hear a stored output."""
        assembler = Assembler(listener=self)
        for item in items:
            assembler.feed(item)
            assembler.close(item.status)
        return self

    def whole(self) -> list[wire.Artifact]:
        return [self._text_artifact("".join(self._pieces)), *self._others] if self._pieces else self._others

    def take_changes(self, is_last: bool = False) -> list[ArtifactChange | ProgressReport]:
        self._report_text(is_last)
        changes, self._changes = self._changes, []
        return changes

    def item_opened(self, item: Item) -> None:
        self._item_starts.append((len(self._pieces), len(self._others)))

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        if delta:
            self._pieces.append(delta)

    def refusal(self, delta: str) -> None:
        self.text(delta, None)

    def citation(self, citation: Citation) -> None:
        if citation.file_id:
            url, name = file_link(citation.file_id, self._base_url), citation.title or None
            self._add(name, wire.Part(url=url, filename=name, mediaType=citation.media_type))
        elif citation.url:
            self._add_data("source", url=citation.url, title=citation.title)

    def progress(self, text: str) -> None:
        number = self.latest_progress.number + 1 if self.latest_progress else 1
        self.latest_progress = ProgressReport(number, text)
        self._report_text()
        self._changes.append(self.latest_progress)

    def item_closed(self, item: Item) -> None:
        if type(item) is Picture:
            self._add("image", wire.Part(raw=item.data, mediaType=f"image/{item.format}"))
        elif type(item) is ToolCall and item.status == "completed" and not question_in(item):
            self._add_data("tool_call", name=item.name, arguments=item.arguments)

    def output_abandoned(self, kept: int) -> None:
        """A2A cannot take an artifact back, so one that has nothing left is replaced by empty text."""
        if kept >= len(self._item_starts):
            return
        pieces, others = self._item_starts[kept]
        abandoned = self._others[others:]
        del self._item_starts[kept:], self._pieces[pieces:], self._others[others:]
        if self._reported_pieces > pieces:
            self._reported_pieces = pieces
            self._changes.append(ArtifactChange(self._text_artifact("".join(self._pieces))))
        for artifact in abandoned:
            emptied = wire.Artifact(artifactId=artifact.artifactId, parts=[wire.Part(text="")])
            self._changes.append(ArtifactChange(emptied, is_last=True))

    def _report_text(self, is_last: bool = False) -> None:
        """All the text that is ready goes in one change."""
        text = "".join(self._pieces[self._reported_pieces :])
        if text or (is_last and self._has_text_artifact):
            self._changes.append(ArtifactChange(self._text_artifact(text), self._has_text_artifact, is_last))
            self._reported_pieces, self._has_text_artifact = len(self._pieces), True

    def _text_artifact(self, text: str) -> wire.Artifact:
        return wire.Artifact(
            artifactId=f"{self._response_id}-text", name="answer", parts=[wire.Part(text=text)]
        )

    def _add_data(self, kind: str, **data: Any) -> None:
        self._add(kind, wire.Part(data=data))

    def _add(self, name: str | None, part: wire.Part) -> None:
        # Numbered by position, so that after a crash it takes the place of the one that was abandoned.
        artifact = wire.Artifact(
            artifactId=f"{self._response_id}-{len(self._others)}", name=name, parts=[part]
        )
        self._others.append(artifact)
        self._report_text()
        self._changes.append(ArtifactChange(artifact, is_last=True))
