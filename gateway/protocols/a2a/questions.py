"""A task's open questions as the parts of a message, and a client's message as their answers."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.items import Item
from gateway.core.questions import Question, answer_item, approval_item, question_in
from gateway.core.turn import Turn
from gateway.models import a2a as wire
from gateway.protocols.a2a.messages import PROTOCOL
from gateway.protocols.wire import encode, json_or_text

QUESTION_ID = "questionId"

# Only whole answers count: "yes, but only half" is neither.
_WORDS = {
    **dict.fromkeys(("true", "yes", "approve", "approved"), True),
    **dict.fromkeys(("false", "no", "deny", "denied"), False),
}


class _ApprovalAnswer(Struct, forbid_unknown_fields=True):
    approved: bool
    reason: str | None = None


def questions_in(output: list[Item]) -> dict[str, Question]:
    """By id."""
    return dict(filter(None, map(question_in, output)))


def question_parts(questions: dict[str, Question]) -> list[wire.Part]:
    """Each question twice: as text for a reader, and as data for a program."""
    parts = []
    for id, question in questions.items():
        data = {QUESTION_ID: id, "name": question.name, "question": question.text, "schema": question.schema}
        if tool := question.tool:
            data["tool"] = {"name": tool.name, "arguments": json_or_text(tool.arguments)}
        parts += [wire.Part(text=question.text), wire.Part(data=data)]
    return parts


def answering_turn(
    request: wire.SendMessageRequest, model: str, questions: dict[str, Question], latest_ids: dict[str, str]
) -> tuple[Turn, list[str]]:
    """With the fields that are ignored: the agent goes on with those of the task's first message.

    A question gets a new id each time that it is asked again. `latest_ids` maps all its ids to the newest.
    """
    message, items = request.message, []
    unused: dict[str, Any] = {
        "metadata": request.metadata,
        "message.metadata": message.metadata,
        "message.extensions": message.extensions,
        "message.referenceTaskIds": message.referenceTaskIds,
        "configuration.acceptedOutputModes": request.configuration
        and request.configuration.acceptedOutputModes,
    }
    for id, parts in _by_question(message.parts, questions, latest_ids).items():
        value, used = _value_in(parts)
        items.append(_answer(id, questions[id], value, is_text=parts[used[0]].text is not None))
        unused |= dict.fromkeys(parts.keys() - used, True)
        for path in used:
            unused[f"{path}.filename"] = parts[path].filename
            unused[f"{path}.metadata"] = (parts[path].metadata or {}).keys() - {QUESTION_ID}
    return Turn(protocol=PROTOCOL, model=model, input=items), [path for path in unused if unused[path]]


def _by_question(
    parts: list[wire.Part], questions: dict[str, Question], latest_ids: dict[str, str]
) -> dict[str, dict[str, wire.Part]]:
    """The parts that answer each question, by their paths."""
    only = next(iter(questions)) if len(questions) == 1 else None
    grouped: dict[str, dict[str, wire.Part]] = {}
    for index, part in enumerate(parts):
        path, id = f"message.parts[{index}]", (part.metadata or {}).get(QUESTION_ID, only)
        if not isinstance(id, str) or (id := latest_ids.get(id, id)) not in questions:
            param = f"{path}.metadata.{QUESTION_ID}"
            listed = ", ".join(f"{id} ({question.name})" for id, question in questions.items())
            raise GatewayError(f"'{param}' must name one of the open questions: {listed}.", param=param)
        grouped.setdefault(id, {})[path] = part
    return grouped


def _value_in(parts: dict[str, wire.Part]) -> tuple[Any, list[str]]:
    """The one data part's value, or else all the text. With the paths of the parts that gave it."""
    data = {path: part.data for path, part in parts.items() if part.data is not None}
    texts = {path: part.text for path, part in parts.items() if part.text is not None}
    if len(data) > 1 or not (data or texts):
        raise GatewayError("An answer is text, or one data part.", param="message.parts")
    return (next(iter(data.values())), list(data)) if data else ("\n".join(texts.values()), list(texts))


def _answer(id: str, question: Question, value: Any, is_text: bool) -> Item:
    kind = question.schema.get("type")
    if kind == "boolean":
        decision = _decision(value)
        if question.tool:
            return approval_item(id, decision.approved, decision.reason)
        if decision.reason:
            raise GatewayError(
                "Only the answer to a tool's approval can have a reason.", param="message.parts"
            )
        return answer_item(id, encode(decision.approved).decode())
    return answer_item(id, value if is_text and kind != "string" else encode(value).decode())


def _decision(value: Any) -> _ApprovalAnswer:
    if isinstance(value, str):
        value = _WORDS.get(value.strip().rstrip(".!").lower(), value)
    with suppress(msgspec.ValidationError):
        return msgspec.convert({"approved": value} if isinstance(value, bool) else value, _ApprovalAnswer)
    message = 'Answer with the text yes or no, or with a data part such as true or {"approved": false}.'
    raise GatewayError(message, param="message.parts")
