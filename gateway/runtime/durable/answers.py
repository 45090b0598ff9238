"""From a request that answers a pause to the turn that is to be replayed."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.questions import Question, SentAnswer
from gateway.core.turn import Turn
from gateway.fields.schemas import validator
from gateway.runtime.durable.values import fingerprint
from gateway.store import Store
from gateway.store.pauses import Pause, PauseClaim, refused_answer
from gateway.store.records import GivenAnswer
from gateway.store.steps import StepRecord

_NOT_SETTINGS = (
    "protocol",
    "model",
    "stream",
    "prefers_stream",
    "input",
    "spelled",
    "wire",
    "other",
    "extra",
)
_DEFAULT_TURN = Turn()


class AnsweredPause(Struct):
    pause: Pause
    claim: PauseClaim | None  # None for a run that holds the pause already
    answers: dict[str, GivenAnswer]  # by step
    steps: list[StepRecord]


async def read_answers(store: Store, tenant: str, model: str, sent: list[SentAnswer]) -> AnsweredPause:
    """Raises for any answer that cannot count, and then leaves the pause as it is."""
    first = sent[0]
    found = await store.pauses.get(tenant, first.pause_id)
    if found is None or found[0].model != model:
        why = "it is not open. It was answered or passed over, has expired, or is not this model's"
        raise refused_answer(first.question_id, why)
    pause, paused_by, answered_by = found
    if answered_by:
        raise refused_answer(first.question_id, f"it has been answered already, in {answered_by}")
    steps = await store.journals.read(tenant, pause.journal_id)
    recorded = {step.name: step for step in steps}
    answers: dict[str, GivenAnswer] = {}
    for answer in sent:
        if (question := pause.questions.get(answer.question_id)) is None:
            raise refused_answer(answer.question_id, "it is not open")
        given = _checked(answer, question)
        earlier = answers.get(question.step)
        if question.step in recorded:  # by a run that then failed
            earlier = msgspec.json.decode(recorded[question.step].value, type=GivenAnswer)
        if earlier and earlier.value != given.value:
            raise refused_answer(answer.question_id, "it has been given another answer already")
        answers[question.step] = given
    return AnsweredPause(
        pause, PauseClaim(pause.id, pause.journal_id, first.question_id, paused_by), answers, steps
    )


def replayed_turn(first: Turn, answering: Turn) -> Turn:
    """The first turn, to be answered in the way that this request asks for."""
    return replace(
        first, protocol=answering.protocol, stream=answering.stream, prefers_stream=answering.prefers_stream
    )


def settings_set_aside(first: Turn, answering: Turn) -> list[str]:
    """The answering request's fields that differ from those of the turn that goes on."""
    names = [
        name
        for name in Turn.__struct_fields__
        if name not in _NOT_SETTINGS
        and getattr(answering, name) not in (getattr(first, name), getattr(_DEFAULT_TURN, name))
    ]
    earlier = first.other | first.extra
    return names + [
        name for name, value in (answering.other | answering.extra).items() if earlier.get(name) != value
    ]


def _checked(answer: SentAnswer, question: Question) -> GivenAnswer:
    if answer.is_error:
        raise refused_answer(answer.question_id, "its result is an error. Send an answer, or a new message")
    validate, text = validator(question.schema, "schema"), answer.text
    if (fault := validate(text)) and (as_text := validate(text := msgspec.json.encode(answer.text).decode())):
        fault = as_text if fault.startswith("it is not JSON") else fault
        raise refused_answer(answer.question_id, f"the answer does not fit its schema: {fault}")
    of_call = fingerprint(question.tool) if question.tool else ""
    return GivenAnswer(msgspec.json.decode(text), answer.question_id, of_call, answer.reason)
