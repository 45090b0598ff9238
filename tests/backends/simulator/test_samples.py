import re
from random import Random

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.backends.simulator.budget import NoFit
from gateway.backends.simulator.grammars import sentence_of
from gateway.backends.simulator.samples import sample

PATTERNS = [
    r"^[A-Z]{2}-\d{4}$",
    r"^(?<user>[a-z_]+)@(one|two)\.(com|org)$",
    r"^#?[0-9a-fA-F]{6}$",
    r"^[^\s/]+(/[^\s/]+)*$",
    r"^\p{Lu}[\p{L}\p{N}]*$",
    r"^\S+\s\W\w+?$",
    r"needle",
]
FORMATS = ["date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri", "odd"]
small = st.integers(0, 4)


def between(kind, low, high, lows, spans):
    return st.builds(lambda start, span: {"type": kind, low: start, high: start + span}, lows, spans)


leaves = st.one_of(
    st.sampled_from(["string", "integer", "number", "boolean", "null", ["null", "string"]]).map(
        lambda t: {"type": t}
    ),
    st.sampled_from(PATTERNS).map(lambda pattern: {"type": "string", "pattern": pattern}),
    st.sampled_from(FORMATS).map(lambda name: {"type": "string", "format": name}),
    st.lists(st.text(max_size=3) | st.integers(-9, 9), min_size=1, unique=True).map(lambda v: {"enum": v}),
    st.sampled_from([{"const": None}, {"const": {"a": [1]}}, {}, {"$ref": "#/$defs/tree"}]),
    between("string", "minLength", "maxLength", st.integers(0, 300), small),
    between("integer", "minimum", "maximum", st.integers(-(10**12), 10**12), small),
    between("number", "exclusiveMinimum", "exclusiveMaximum", st.floats(-99, 99), st.floats(0.001, 5)),
    st.builds(
        lambda step, low: {"type": "number", "multipleOf": step, "minimum": low},
        st.sampled_from([0.01, 0.25, 3, 1000]),
        st.integers(-999, 999),
    ),
)


def compounds(parts):
    return st.one_of(
        st.builds(
            lambda properties, count: {
                "type": "object",
                "properties": properties,
                "required": list(properties)[:count],
                "additionalProperties": False,
            },
            st.dictionaries(st.text(max_size=4), parts, max_size=4),
            small,
        ),
        st.builds(
            lambda part, n: {"type": "array", "items": part, "minItems": n, "maxItems": n + 1}, parts, small
        ),
        st.lists(parts, min_size=1, max_size=3).map(
            lambda row: {"type": "array", "prefixItems": row, "items": False}
        ),
        st.lists(parts, min_size=1, max_size=3).map(lambda options: {"anyOf": [False, *options]}),
        parts.map(lambda part: {"allOf": [part, {"description": "more"}]}),
    )


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


TREE = record(left={"anyOf": [ref("tree"), {"type": "null"}]}, rest={"type": "array", "items": ref("tree")})


@settings(max_examples=250, derandomize=True, deadline=None)
@given(st.recursive(leaves, compounds, max_leaves=12), st.integers(0, 2**32))
def test_a_sample_fits_its_schema(schema, seed):
    schema = {**schema, "$defs": {"tree": TREE}}
    jsonschema_rs.validate(schema, sample(schema, Random(seed)), validate_formats=True)


@pytest.mark.parametrize(
    "schema",
    [
        record(children={"type": "array", "items": {"$ref": "#"}}),
        {
            **ref("sum"),
            "$defs": {
                "sum": {"oneOf": [record(a=ref("sum"), b=ref("sum"), c=ref("sum")), {"type": "integer"}]}
            },
        },
        {"$defs": {"a/b": {"$anchor": "it", "const": 1}}, **record(x={"$ref": "#it"}, y=ref("a~1b"))},
        {
            "allOf": [
                record(a={"type": "number"}),
                record(a={"type": "integer", "minimum": 70}, b={"const": 2}),
            ]
        },
        {"oneOf": [{"type": "integer", "multipleOf": 2}, {"type": "integer", "multipleOf": 3}]},
        {"not": {"type": "string"}},
        {
            **record(k={"enum": ["a", "b"]}),
            "if": record(k={"const": "a"}),
            "then": record(x={}),
            "else": record(y={}),
        },
        {"type": "array", "items": {"enum": list("abcdef")}, "minItems": 6, "uniqueItems": True},
        {"type": "array", "items": {"type": "integer"}, "minItems": 40, "uniqueItems": True},
        {"type": "array", "items": {"type": "integer"}, "contains": {"const": 77}},
        {"type": "object", "minProperties": 2, "additionalProperties": {"type": "boolean"}},
        {"minProperties": 1, "patternProperties": {"^x-": {"const": 1}}, "additionalProperties": False},
        {**record(a={}), "dependentRequired": {"a": ["b"]}},
        {"type": "string", "pattern": "^[a-z]+$", "minLength": 200, "maxLength": 200},
        {"type": "string", "pattern": "^id_", "minLength": 10},
        {"type": "string", "pattern": "^(a+)+$", "minLength": 30},
        {"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)[\w.]+@[a-z]+\.[a-z]{2,}$", "format": "email"},
        {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
        {"type": "integer", "exclusiveMaximum": -5, "multipleOf": 7},
        {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"const": 1}], "minItems": 1},
        record(**{f"field{n}": {"type": "string"} for n in range(3000)}),
    ],
)
def test_harder_schemas(schema):
    for seed in range(5):
        jsonschema_rs.validate(schema, sample(schema, Random(seed)), validate_formats=True)


def doubling(keyword, last):
    levels = {str(n): {keyword: [ref(n + 1), ref(n + 1)]} for n in range(60)}
    return {**ref(0), "$defs": {**levels, "60": last}}


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "schema",
    [
        record(next={"$ref": "#"}),
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "string", "minLength": 10**12},
        {"type": "array", "minItems": 10**12},
        {"type": "array", "minItems": 10**12, "uniqueItems": True, "items": {"const": 1}},
        {"type": "object", "minProperties": 10**12},
        {"type": "string", "pattern": "^((a{99}){99}){99}$"},
        {"type": "nonsense"},
        {"$ref": "other.json"},
        doubling("anyOf", False),
        doubling("allOf", {"type": "string", "not": {}}),
    ],
)
def test_hopeless_and_huge_schemas_end(schema):
    with pytest.raises(NoFit):
        sample(schema, Random(0))


PATCH = r"""
// a comment
start: "*** Begin" LF hunk+ "*** End" LF?
?hunk: add
     | "Delete: " name LF -> delete
add: "Add: " name LF ("+" /(.*)/ LF)~2 [add]
name: name "/" name | "a".."z" INT
%import common.LF
%import common.INT
"""


def test_a_lark_grammar_is_followed():
    sentences = {sentence_of({"syntax": "lark", "definition": PATCH}, Random(seed)) for seed in range(20)}
    assert {sentence[10:13] for sentence in sentences} == {"Add", "Del"}
    for sentence in sentences:
        assert re.fullmatch(r"\*{3} Begin\n(Delete: a\d+\n|Add: a\d+\n(\+.*\n){2})\*{3} End", sentence)


@pytest.mark.parametrize("definition", ["", "start: start", "no colon", 'start: "a"~999999999', "start: ?"])
def test_a_hopeless_grammar_ends(definition):
    with pytest.raises(NoFit):
        sentence_of({"syntax": "lark", "definition": definition}, Random(0))
