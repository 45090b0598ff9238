"""Any question becomes a form that MCP allows, and the filled form becomes the answer."""

import json
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Any, Literal

import jsonschema_rs
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from gateway.core.questions import Question, question_item
from gateway.models.mcp import ElicitResult
from gateway.protocols.mcp.forms import Form, forms_in
from gateway.runtime.durable.values import schema_of
from tests.mcp_server.support import CURRENT, check


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Address(BaseModel):
    city: str


class Order(BaseModel):
    size: Size
    count: int = Field(ge=1, description="How many.")
    note: str | None
    day: date | None = None
    extras: list[Size] = []
    address: Address


@dataclass
class Tree:
    children: list["Tree"]


def form_of(kind):
    form = Form("ask", Question("step", "name", "Well?", schema_of(kind)))
    check(CURRENT, "ElicitRequestFormParams", msgspec.to_builtins(form.params))
    return form


def answered(form, **content):
    jsonschema_rs.validate(form.params.requestedSchema, content)
    return json.loads(form.answer(ElicitResult(action="accept", content=content)).text)


def test_a_models_fields_become_primitives_and_the_rest_json_text():
    form = form_of(Order)
    schema = form.params.requestedSchema
    address = schema["properties"].pop("address")
    assert address["type"] == "string" and '"required":["city"]' in address["description"]
    sizes = {"type": "string", "enum": ["small", "large"]}
    assert schema == {
        "type": "object",
        "required": ["size", "count", "address"],
        "properties": {
            "size": sizes | {"title": "Size"},
            "count": {"type": "integer", "title": "Count", "description": "How many.", "minimum": 1},
            "note": {"type": "string", "title": "Note"},
            "day": {"type": "string", "title": "Day", "format": "date"},
            "extras": {"type": "array", "title": "Extras", "default": [], "items": sizes},
        },
    }
    answer = answered(form, size="small", count=2, address='{"city": "Oslo"}')
    assert answer == {"size": "small", "count": 2, "note": None, "address": {"city": "Oslo"}}


@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [
        (str, {"value": "12"}, "12"),
        (bool, {"value": False}, False),
        (int | None, {}, None),
        (Literal["a", "b"], {"value": "b"}, "b"),
        (Literal[1, 2], {"value": "2"}, 2),
        (Size, {"value": "large"}, "large"),
        (list[int], {"value": "[1, 2]"}, [1, 2]),
        (dict[str, int], {"value": '{"a": 1}'}, {"a": 1}),
        (Any, {"value": "plain words"}, "plain words"),
        (Tree, {"children": '[{"children": []}]'}, {"children": [{"children": []}]}),
        ({"type": "object", "properties": {"anything": True}}, {"anything": "1"}, {"anything": 1}),
    ],
)
def test_a_filled_form_is_the_answer(kind, content, expected):
    assert answered(form_of(kind), **content) == expected


# A type, a value of it, and whether a form has a field for it.
FIELDS = st.one_of(
    st.tuples(st.just(str), st.text(), st.just(True)),
    st.tuples(st.just(int), st.integers(-(2**40), 2**40), st.just(True)),
    st.tuples(st.just(bool | None), st.none() | st.booleans(), st.just(True)),
    st.tuples(st.just(list[Size]), st.lists(st.sampled_from(["small", "large"])), st.just(True)),
    st.tuples(st.just(list[str] | None), st.none() | st.lists(st.text()), st.just(False)),
    st.tuples(st.just(int | str), st.integers(0, 9) | st.text(), st.just(False)),
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(FIELDS, min_size=1, max_size=4))
def test_any_object_survives_its_form(fields):
    named = {f"field{number}": field for number, field in enumerate(fields)}
    form = form_of(msgspec.defstruct("Answer", [(name, kind) for name, (kind, _, _) in named.items()]))
    content = {
        name: value if is_primitive else json.dumps(value)
        for name, (_, value, is_primitive) in named.items()
        if value is not None
    }
    assert answered(form, **content) == {name: value for name, (_, value, _) in named.items()}


def test_questions_of_one_name_get_keys_of_their_own():
    questions = [Question(f"step {number}", name, "Well?", {}) for number, name in enumerate("aab")]
    ids, items = zip(*(question_item(q, "0" * 32, n, "mcp") for n, q in enumerate(questions)), strict=True)
    assert list(forms_in(list(items))) == [ids[0], ids[1], "b"]
