import random
import socket

import pytest

from gateway.core.errors import GatewayError
from gateway.core.items import Tool, ToolResult
from gateway.core.turn import Format
from gateway.fields import judge
from gateway.fields.schemas import validator
from tests.fields.support import abilities, turn


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_outside_references_are_refused_and_never_fetched(keyword, tmp_path):
    (tmp_path / "s.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/s.json"
        for target in url, (tmp_path / "s.json").as_uri(), "s.json":
            schema = {"properties": {"a": {keyword: target}}}
            tools = [Tool("t", parameters=schema)]
            found = [ToolResult("c", tools=tools)]
            for fields in {"format": Format(schema)}, {"tools": tools}, {"input": found}:
                with pytest.raises(GatewayError, match="outside the schema"):
                    judge(turn(**fields), abilities("json_schema", "strict"))
        with pytest.raises(GatewayError, match="meta-schema"):
            validator({"$schema": url}, "tools")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_reference_in_prose_or_as_a_property_name_is_no_reference():
    schema = {"description": 'as in {"$ref":"https://a.test"}', "properties": {"$ref": {"type": "string"}}}
    assert validator(schema, "tools")('{"$ref": "a"}') is None


def nested(depth, wrap, value):
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "nothing"}, "nothing"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"pattern": "(?=a)b"}, "lookaround"),
        ({"pattern": "(a{1000}){1000}b"}, "too large"),
        ({"allOf": [{"pattern": rf"\p{{L}}{{15}}{n}"} for n in range(3000)]}, "characters of patterns"),
        ({"allOf": [{"$ref": "#"}] * 3000}, "references"),
        (nested(40, lambda s: {"anyOf": [s], "unevaluatedProperties": False}, {}), "unevaluated"),
    ],
)
def test_a_bad_or_costly_schema_is_refused_with_its_cause(schema, cause):
    with pytest.raises(GatewayError, match=cause) as caught:
        validator(schema, "tools", "t")
    assert (caught.value.status, caught.value.code) == (400, "invalid_json_schema")


def test_a_schema_that_is_only_passed_on_is_not_compiled():
    tools = [Tool("t", parameters={"pattern": "(?=a)b"})]
    assert judge(turn(tools=tools), abilities()).work.tools == tools


def test_checks_that_would_take_for_ever_come_to_an_end():
    assert validator({"pattern": "^(a+)+$"}, "p")('"' + "a" * 5000 + '!"')
    doubling = {f"a{n}": {"anyOf": [{"$ref": f"#/$defs/a{n + 1}"}] * 2} for n in range(60)}
    assert validator({"$defs": doubling | {"a60": {"type": "string"}}, "$ref": "#/$defs/a0"}, "p")("{}")
    noise = "".join(random.Random(0).choices("ab", k=200_000))
    assert "too long" in validator({"pattern": "[ab]*a[ab]{3000}c"}, "p")(f'"{noise}"')
    assert "not JSON" in validator({}, "p")("[" * 100_000)


def test_everyday_patterns_take_long_answers():
    date = r"^\d{4}-\d{2}-\d{2}T\d{2}:\d{2}$"
    uuid = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
    check = validator({"items": {"anyOf": [{"pattern": date}, {"pattern": uuid}]}}, "p")
    assert check("[" + ",".join(['"2030-01-02T03:04"'] * 10_000) + "]") is None
    assert check('["soon"]')
