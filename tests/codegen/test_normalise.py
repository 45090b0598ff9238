import json
import sys
from types import ModuleType

import msgspec
import pytest

from codegen.dialect import ref
from codegen.normalise import normalise
from codegen.structs import render
from gateway.models.decode import InvalidRequest, convert, warm
from tests.vendor import shared

STRING = {"type": "string"}


def load(openapi, name):
    normal = normalise(openapi)
    module = sys.modules[name] = ModuleType(name)
    exec(render(normal), vars(module))
    warm(*(getattr(module, each) for each in [*normal.structs, *normal.aliases]))
    return module


def obj(required="", **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


@pytest.fixture(scope="module")
def awkward():
    """Plain OpenAPI with each construct that msgspec cannot take as it stands."""
    schemas = {
        "Base": obj("name", name=STRING, size={"type": "integer"}),
        "Request": {
            "allOf": [
                ref("Base"),
                obj(
                    size={"type": ["number", "null"], "maximum": 2, "default": 1},
                    open={"anyOf": [STRING, {"enum": ["known"]}]},
                    closed={"oneOf": [{"const": "a"}, {"enum": ["b"]}], "nullable": True},
                    prompt={"oneOf": [STRING, {"items": STRING}, {"items": {"items": {"type": "integer"}}}]},
                    items={"type": "array", "items": ref("item-2")},
                    filter=ref("Filter"),
                    voice={"oneOf": [obj("id", id=STRING), obj("url", url=STRING)]},
                    either={"oneOf": [obj(a=STRING), {"type": "object"}]},
                    labels={"type": "object", "unevaluatedProperties": STRING},
                    file=obj("kind", kind={"const": "pdf"}),
                    **{"async": {"type": "boolean"}, "dashed-name": STRING},
                ),
            ]
        },
        "item-2": {
            "oneOf": [
                obj("text", type={"const": "message"}, text=STRING),
                obj("type text id", type={"const": "message"}, text={"items": STRING}, id=STRING),
                obj("type", type={"const": "call"}),
            ]
        },
        "Filter": obj("type", type={"enum": ["and", "or"]}, of={"items": {"$recursiveRef": "#"}}),
    }
    body = {"content": {"application/json": {"schema": ref("Request")}}}
    openapi = {"paths": {"/x": {"post": {"requestBody": body}}}, "components": {"schemas": schemas}}
    yield load(openapi, "awkward")
    del sys.modules["awkward"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"size": 1.5, "open": "other", "closed": "b"},
        {"prompt": ["a"]},
        {"prompt": [[1]]},
        {
            "items": [
                {"type": "message", "text": ["a"], "id": "i"},
                {"type": "message", "text": "a"},
                {"type": "call"},
            ]
        },
        {"filter": {"type": "and", "of": [{"type": "or", "of": []}]}},
        {"voice": {"url": "u"}, "either": {"b": 1}, "labels": {"a": "b"}, "file": {"kind": "pdf"}},
        {"async": True, "dashed-name": "a"},
    ],
)
def test_what_the_document_allows_survives(awkward, fields):
    request, unknown = convert({"name": "n"} | fields, awkward.Request)
    assert (msgspec.to_builtins(request), unknown) == ({"name": "n"} | fields, {})


@pytest.mark.parametrize(
    "fields",
    [
        {"name": None},
        {"size": 3},
        {"closed": "c"},
        {"labels": {"a": 1}},
        {"items": [{"type": "message"}]},
        {"file": {}},
    ],
)
def test_rules_survive(awkward, fields):
    with pytest.raises(InvalidRequest, match=next(iter(fields))):
        convert({"name": "n"} | fields, awkward.Request)


def test_an_optional_tag_is_remembered(awkward):
    item, unknown = convert({"text": "a", "x": 1}, awkward.Item2)
    assert (msgspec.to_builtins(item), unknown) == ({"type": "message", "text": "a"}, {"x": 1})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "request_type", "sample"),
    [
        ("openai", "CreateResponse", "agents-04-tools-stream-turn3"),
        ("anthropic", "BetaCreateMessageParams", "anthropic-04-tools-objects-turn2"),
        ("openresponses", "CreateResponseBody", "openai-01-responses-plain"),
    ],
)
def test_a_whole_vendor_document_becomes_decodable(spec, request_type, sample):
    module = load(json.loads(shared(f"specs/{spec}.json").read_bytes()), f"vendor_{spec}")
    body = json.loads(shared(f"clients/{sample}.json").read_bytes())["body"]
    request, unknown = convert(body, getattr(module, request_type))
    assert (request.model, unknown) == (body["model"], {})
