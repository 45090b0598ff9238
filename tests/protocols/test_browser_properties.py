"""Random output, with crashes: a browser's stream is well formed, and shows what is stored."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import Message, Refusal, Text
from gateway.core.assembler import Assembler
from gateway.core.outcome import Outcome
from gateway.models import ag_ui, ai_sdk
from gateway.protocols.ag_ui.events import EventWriter, Retraction
from gateway.protocols.ag_ui.messages import snapshot
from gateway.protocols.ai_sdk.messages import ui_messages
from gateway.protocols.ai_sdk.stream import ChunkWriter
from tests.strategies import any_sequences

seeded = settings(derandomize=True, deadline=None, max_examples=40)


def run(listener, committed, abandoned, resumed):
    """The answer of a run that crashes once, after its first output was committed."""
    first = Assembler(listener=listener)
    for events, status in ((committed, "completed"), (abandoned, "incomplete")):
        kept = list(first.answer.items)
        for event in events:
            first.feed(event)
        first.close(status)
    listener.output_abandoned(len(kept))
    second = Assembler(listener=listener)
    second.answer.items = kept
    for event in resumed:
        second.feed(event)
    second.close()
    return second.answer


def text_of(answer):
    parts = [part for item in answer.items if isinstance(item, Message) for part in item.content]
    return "".join(part.text for part in parts if isinstance(part, (Text, Refusal)))


def assert_each_delta_is_in_an_open_part(events, id_field, starts, deltas, ends):
    open = set()
    for event in events:
        if isinstance(event, starts):
            open.add(getattr(event, id_field))
        elif isinstance(event, deltas):
            assert getattr(event, id_field) in open
        elif isinstance(event, ends):
            open.remove(getattr(event, id_field))
    assert not open


@seeded
@given(any_sequences, st.text("ab", max_size=4), st.lists(st.text("ab", max_size=3)), any_sequences)
def test_use_chat_is_shown_the_stored_text_or_is_told_to_resume(committed, abandoned, again, rest):
    writer = ChunkWriter("")
    answer = run(writer, committed, [abandoned], [*again, *rest])
    writer.end(Outcome("completed", [answer]), "resp_1")
    chunks = writer.take()
    stored = [part for message in ui_messages(answer.items, "") for part in message.parts]
    assert "".join(part.text for part in stored if part.type == "text") == text_of(answer)
    if writer.must_restart:
        assert isinstance(chunks[-1], ai_sdk.Error)
        assert not "".join(again).startswith(abandoned)
        return
    assert "".join(chunk.delta for chunk in chunks if isinstance(chunk, ai_sdk.TextDelta)) == text_of(answer)
    assert_each_delta_is_in_an_open_part(
        chunks,
        "id",
        (ai_sdk.TextStart, ai_sdk.ReasoningStart),
        (ai_sdk.TextDelta, ai_sdk.ReasoningDelta),
        (ai_sdk.TextEnd, ai_sdk.ReasoningEnd),
    )


@seeded
@given(any_sequences, any_sequences, any_sequences)
def test_ag_ui_is_shown_the_stored_text(committed, abandoned, resumed):
    def texts(items):
        return "".join(m.content or "" for m in snapshot(items, "") if isinstance(m, ag_ui.AssistantMessage))

    writer, shown = EventWriter(""), ""
    answer = run(writer, committed, abandoned, resumed)
    for event in (events := writer.take()):
        if isinstance(event, Retraction):
            shown = texts(event.kept)
        elif isinstance(event, ag_ui.TextMessageContent):
            shown += event.delta
    assert shown == texts(answer.items) == text_of(answer)
    assert_each_delta_is_in_an_open_part(
        events,
        "messageId",
        (ag_ui.TextMessageStart, ag_ui.ReasoningMessageStart),
        (ag_ui.TextMessageContent, ag_ui.ReasoningMessageContent),
        (ag_ui.TextMessageEnd, ag_ui.ReasoningMessageEnd),
    )
