"""What the index keeps of a response: a summary for lists, and the terms of the turn's own text."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator

from msgspec import Struct

from gateway.core.history import last_answer_end
from gateway.core.items import Invocation, Item, Message, Opaque, Reasoning, ToolResult, ToolRun
from gateway.core.questions import APPROVAL_REQUEST, APPROVAL_RESPONSE, APPROVALS_PROTOCOL, question_in
from gateway.store.records import Record
from gateway.store.search.terms import filter_term, words_in

PREVIEW_CHARS = 120
# For the input and for the output, each:
MAX_TEXT_CHARS = 20_000  # that are read
MAX_WORDS_BYTES = 2500  # that are kept of the distinct words in them

ReadRecords = Callable[[str, list[str]], AsyncIterator[Record]]  # a tenant's, by their ids, with their input


class ResponseSummary(Struct, omit_defaults=True):
    model: str
    input: str
    output: str
    duration_ms: float | None = None


def own_input(record: Record) -> list[Item]:
    """Without the earlier turns that a client sent again."""
    return record.input[last_answer_end(record.input) :]


def summary_of(record: Record) -> ResponseSummary:
    ended_at, failure = record.result.ended_at, record.result.failure
    return ResponseSummary(
        model=_model(record)[:256],
        input=_preview(reversed(own_input(record))),
        output=failure.message[:PREVIEW_CHARS] if failure else _preview(reversed(record.output)),
        duration_ms=ended_at and round((ended_at - record.created_at) * 1000, 1),
    )


def terms_of(record: Record) -> str:
    """With a space on both sides of each."""
    model, failure = _model(record), record.result.failure
    metadata = record.response_template.get("metadata") or {}
    labels = [record.conversation_id or "", *map(str, metadata.values())]
    terms = [filter_term(model, None), filter_term(None, record.status), filter_term(model, record.status)]
    terms += _words(labels, _texts(reversed(own_input(record))))
    terms += _words([failure.message if failure else ""], _texts(reversed(record.output)))
    return f" {' '.join(dict.fromkeys(terms))} "


def _model(record: Record) -> str:
    return str(record.response_template.get("model") or "")


def _words(labels: list[str], texts: Iterable[str]) -> list[str]:
    text = " ".join(labels)
    for more in texts:
        if len(text) >= MAX_TEXT_CHARS:
            break
        text += " " + more[: MAX_TEXT_CHARS - len(text)]
    kept = " ".join([*words_in(text), ""]).encode()[:MAX_WORDS_BYTES]
    return kept.rpartition(b" ")[0].decode().split()


def _texts(items: Iterable[Item]) -> Iterator[str]:
    """What was said comes first, so that the limits cut long reasoning and tools' output instead."""
    for item in sorted(items, key=lambda item: not isinstance(item, Message)):
        if isinstance(item, (Invocation, ToolResult)):
            yield item.call_id
        if isinstance(item, Invocation):
            yield from (item.name, item.arguments, item.output if isinstance(item, ToolRun) else "")
        elif isinstance(item, (Message, Reasoning, ToolResult)):
            yield item.text
        elif isinstance(item, Opaque):
            fields = item.native_to(APPROVALS_PROTOCOL)
            yield from (str(fields.get(name) or "") for name in ("name", "arguments", "reason"))


def _preview(items: Iterable[Item]) -> str:
    return next(filter(None, map(_line, items)), "")[:PREVIEW_CHARS]


def _line(item: Item) -> str:
    if isinstance(item, (Message, ToolResult)):
        return item.text
    if isinstance(item, Invocation):
        try:
            asked = question_in(item)
        except RecursionError:  # a client can send any arguments under a question's id
            asked = None
        return str(asked[1].text) if asked else f"{item.name}(…)"
    fields = item.native_to(APPROVALS_PROTOCOL)
    if fields.get("type") == APPROVAL_RESPONSE:
        return "Approved" if fields.get("approve") else "Declined"
    return f"{fields.get('name')} needs approval" if fields.get("type") == APPROVAL_REQUEST else ""
