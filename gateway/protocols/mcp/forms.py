"""An agent's questions as elicitation forms, which are flat objects of primitives, and the answers back."""

from collections import Counter
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.items import Item, Message
from gateway.core.questions import Question, answer_item, approval_item, question_in
from gateway.models import mcp as wire
from gateway.protocols.wire import encode

Schema = dict[str, Any]

VALUE_FIELD = "value"  # the one field of a question whose answer is not an object

_APPROVAL = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean", "title": "Approve"},
        "reason": {"type": "string", "title": "Reason"},
    },
    "required": ["approve"],
}
_LABELS = ("title", "description", "default")
_KEYWORDS = {
    "string": ("minLength", "maxLength", "format", "enumNames"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
    "array": ("minItems", "maxItems"),
}
_FORMATS = ("date", "date-time", "email", "uri")


class Form:
    def __init__(self, question_id: str, question: Question, introduction: str = "") -> None:
        self.question_id = question_id
        self.question = question
        self._introduction = introduction
        root = self._root = _APPROVAL if question.tool else question.schema
        whole = _resolved(root, root)
        self._is_object = whole.get("type") == "object" and bool(whole.get("properties"))
        self._fields: dict[str, Any] = whole["properties"] if self._is_object else {VALUE_FIELD: root}
        required = whole.get("required", ()) if self._is_object else [VALUE_FIELD]
        self._required = [name for name in self._fields if name in required]

    @property
    def params(self) -> wire.ElicitParams:
        fields = {name: self._primitive(name) or self._as_json_text(name) for name in self._fields}
        required = [name for name in self._required if not self._is_nullable(name)]
        return wire.ElicitParams(
            message="\n\n".join(filter(None, [self._introduction, self.question.text])),
            requestedSchema={"type": "object", "properties": fields, "required": required},
        )

    def answer(self, result: wire.ElicitResult) -> Item | None:
        """None if the user gave none. An approval that the user does not give is denied."""
        if result.action != "accept":
            return approval_item(self.question_id, False) if self.question.tool else None
        values = {name: None for name in self._required if self._is_nullable(name)} | {
            name: self._value(name, value) for name, value in (result.content or {}).items()
        }
        if missing := [name for name in self._required if name not in values]:
            raise self._refusal(f"it lacks the field '{missing[0]}'")
        if self.question.tool:
            approved, reason = values["approve"], values.get("reason")
            if not (isinstance(approved, bool) and isinstance(reason, str | None)):
                raise self._refusal("'approve' must be true or false, and 'reason' a string")
            return approval_item(self.question_id, approved, reason)
        return answer_item(
            self.question_id, encode(values if self._is_object else values[VALUE_FIELD]).decode()
        )

    def ignored_fields(self, result: wire.ElicitResult) -> list[str]:
        is_passed_on = result.action == "accept" and self._is_object and not self.question.tool
        known = self._fields if result.action == "accept" else ()
        return (
            [] if is_passed_on else [f"content.{name}" for name in result.content or () if name not in known]
        )

    def _value(self, name: str, value: Any) -> Any:
        if name not in self._fields or not isinstance(value, str) or self._primitive(name):
            return value
        try:
            return msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError):
            return value  # the field may allow a string. If not, the check of the answer names it

    def _refusal(self, why: str) -> GatewayError:
        return GatewayError(
            f"The answer to '{self.question.name}' was refused: {why}.", code="invalid_answer"
        )

    def _is_nullable(self, name: str) -> bool:
        return _without_null(_resolved(self._fields[name], self._root)) is not None

    def _primitive(self, name: str) -> Schema | None:
        """None if a form has no such kind of field."""
        schema = _resolved(self._fields[name], self._root)
        schema = _resolved(_without_null(schema) or schema, self._root)
        kind = "string" if _choices(schema) else schema.get("type")
        if not isinstance(kind, str) or kind not in _KEYWORDS:
            return None
        field = {key: schema[key] for key in (*_LABELS, *_KEYWORDS[kind]) if schema.get(key) is not None}
        if field.get("format") not in _FORMATS:
            field.pop("format", None)
        if kind == "array":
            if not (choices := _choices(_resolved(schema.get("items"), self._root))):
                return None
            field["items"] = (
                {"type": "string", **choices} if "enum" in choices else {"anyOf": choices["oneOf"]}
            )
        return {"type": kind, **field, **_choices(schema)}

    def _as_json_text(self, name: str) -> Schema:
        schema = _resolved(self._fields[name], self._root)
        definitions = {key: self._root[key] for key in ("$defs", "definitions") if key in self._root}
        shown = encode(schema | definitions if b'"$ref"' in encode(schema) else schema).decode()
        description = f"{schema.get('description', '')} Write JSON that fits this schema: {shown}"
        return {"type": "string", "title": schema.get("title", name), "description": description.strip()}


def forms_in(output: list[Item]) -> dict[str, Form]:
    """The open questions of a response, by a key: a question's name if that is unique, else its id.

    The first shows what the agent has said before it, since MCP gives the user no other sight of that.
    """
    questions = [asked for item in output if (asked := question_in(item))]
    names = Counter(question.name for _, question in questions)
    said = "\n\n".join(item.text for item in output if questions and type(item) is Message).strip()
    forms: dict[str, Form] = {}
    for id, question in questions:
        # An approval's key cannot be guessed, so none is given before its call has been shown.
        key = id if question.tool or names[question.name] > 1 else question.name
        forms[key] = Form(id, question, "" if forms else said)
    return forms


def unused_responses(forms: dict[str, Form], responses: dict[str, wire.ElicitResult]) -> list[str]:
    """The paths in `inputResponses` that answer nothing."""
    paths = []
    for key, response in responses.items():
        paths += [f"{key}.{name}" for name in forms[key].ignored_fields(response)] if key in forms else [key]
    return [f"inputResponses.{path}" for path in paths]


def _resolved(schema: Any, root: Schema) -> Schema:
    """With the definition that it refers to merged in."""
    if not isinstance(schema, dict):
        return {}
    match str(schema.get("$ref")).split("/"):
        case ["#", group, name] if isinstance(target := root.get(group, {}).get(name), dict):
            return target | {key: value for key, value in schema.items() if key != "$ref"}
    return schema


def _without_null(schema: Schema) -> Schema | None:
    """None unless it is the schema of `T | None`."""
    match schema:
        case {"anyOf": [{"type": "null"}, dict(other)] | [dict(other), {"type": "null"}], **labels}:
            return other | labels
        case {"type": ["null", kind] | [kind, "null"]}:
            return schema | {"type": kind}
    return None


def _choices(schema: Schema) -> Schema:
    """The keyword that lists its strings, if it is a choice of strings."""
    values = [value for value in schema.get("enum", [schema.get("const")]) if value is not None]
    if values and all(isinstance(value, str) for value in values):
        return {"enum": values}
    titled = schema.get("oneOf") or schema.get("anyOf")
    return {"oneOf": titled} if _are_titled(titled) else {}


def _are_titled(options: Any) -> bool:
    return bool(options) and all(
        isinstance(option, dict) and isinstance(option.get("const"), str) and "title" in option
        for option in options
    )
